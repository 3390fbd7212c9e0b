"""Copies that go through host memory, for a device that the copy engine cannot address."""

from __future__ import annotations

from mxstore.base.layouts import dense_strides, reach
from mxstore.devices.device import device
from mxstore.devices.registry import Affine, Copy
from mxstore.devices.turns import await_driver_writes
from mxstore.kernels.engine import check_copy, copy_array
from mxstore.memory.extents import same_bytes
from mxstore.memory.view import View, allocate_view, array_on


def copy_staged(dst: View, src: View) -> None:
    """It needs nothing of either device but `copy_bytes`."""
    check_copy(array_on(dst), array_on(src))
    if not dst.size:
        return
    if not src.device.addressable:
        if dst.device.is_host and same_bytes(dst, src):
            _move(dst, src, to_device=False)
            return
        src = _download(src)
    if dst.device.addressable:
        copy_array(array_on(dst), array_on(src))
    else:
        _upload(dst, src)


def copy_scaled(dst: View, src: View, affine: Affine, copy: Copy = copy_staged) -> None:
    """The arithmetic is done on the host, and `copy` moves what the engine cannot address."""
    source, result = (
        each if each.device.addressable else _buffer_for(each, same_strides=False)
        for each in (src, dst)
    )
    if source is not src:
        copy(source, src)
    copy_array(array_on(result), array_on(source), affine)
    if result is not dst:
        copy(dst, result)


def _upload(dst: View, src: View) -> None:
    if src.device.is_host and same_bytes(dst, src):
        _move(dst, src, to_device=True)
        return
    if dst.layout is None:  # A contiguous copy also writes the gaps, so they must first be read.
        await_driver_writes(dst)
        staged = _download(dst)
    else:
        staged = _buffer_for(dst, same_strides=True)
    copy_array(array_on(staged), array_on(src))
    _move(dst, staged, to_device=True)


def _buffer_for(view: View, *, same_strides: bool) -> View:
    dense, _ = dense_strides(view.shape, view.dtype.itemsize, "C")
    strides = view.strides if same_strides else dense
    return allocate_view(view.device.staging or device("host"), view.dtype, view.shape, strides)


def _download(view: View) -> View:
    buffer = _buffer_for(view, same_strides=True)
    _move(buffer, view, to_device=False)
    return buffer


def _move(dst: View, src: View, *, to_device: bool) -> None:
    """Copies all that lies between the elements of views that are laid out alike."""
    before, nbytes = reach(dst.shape, dst.strides, dst.dtype.itemsize)
    (dst if to_device else src).device.copy_bytes(
        dst.ptr - before, src.ptr - before, nbytes, to_device=to_device
    )
