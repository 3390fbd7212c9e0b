"""The transfer manager that serves any device, and the host's."""

from __future__ import annotations

import struct

import numpy as np

from mxstore.devices.managers import register
from mxstore.kernels.engine import PreparedCopy, check_copy, copy_array, prepare_copy
from mxstore.platforms.shaped_transfers import TransferManager
from mxstore.tensors.convert import astensor
from mxstore.tensors.layouts import reach
from mxstore.tensors.storage import alloc
from mxstore.tensors.tensor import Tensor, array_on

HOST_POINTER_SIZE = struct.calcsize("P")


class GenericTransferManager(TransferManager):
    """Runs the copy engine where it can address both sides, and else stages through the host."""

    def copy(self, dst: Tensor, src: Tensor) -> None:
        if dst.device.addressable and src.device.addressable:
            copy_array(array_on(dst), array_on(src))
            return
        check_copy(array_on(dst), array_on(src))
        if dst.size:
            _copy_staged(dst, src)

    def prepare_copy(self, dst: Tensor, src: Tensor) -> PreparedCopy | None:
        is_own = type(self).copy is GenericTransferManager.copy
        if is_own and dst.device.addressable and src.device.addressable:
            return prepare_copy(array_on(dst), array_on(src))
        return None


def _copy_staged(dst: Tensor, src: Tensor) -> None:
    if not src.device.addressable:
        if dst.device.is_host and _same_bytes(dst, src):
            src.device.copy_bytes(dst.ptr, src.ptr, src.nbytes, to_device=False)
            return
        src = _mirror(src, download=True)
    if dst.device.addressable:
        copy_array(array_on(dst), array_on(src))
    elif src.device.is_host and _same_bytes(dst, src):
        dst.device.copy_bytes(dst.ptr, src.ptr, src.nbytes, to_device=True)
    else:
        # A contiguous copy also writes the gaps, so they must first be read.
        staged = _mirror(dst, download=dst.layout is None)
        copy_array(array_on(staged), array_on(src))
        before, nbytes = _reach(dst)
        dst.device.copy_bytes(dst.ptr - before, staged.ptr - before, nbytes, to_device=True)


def _same_bytes(dst: Tensor, src: Tensor) -> bool:
    return dst.dtype == src.dtype and dst.layout is not None and dst.layout == src.layout


def _mirror(tensor: Tensor, *, download: bool) -> Tensor:
    """A host tensor with the same strides."""
    before, nbytes = _reach(tensor)
    storage = alloc(nbytes)
    if download:
        tensor.device.copy_bytes(storage.ptr, tensor.ptr - before, nbytes, to_device=False)
    memory = np.asarray(storage)
    return astensor(np.ndarray(tensor.shape, tensor.dtype, memory, before, tensor.strides))


def _reach(tensor: Tensor) -> tuple[int, int]:
    return reach(tensor.shape, tensor.strides, tensor.dtype.itemsize)


register("host", lambda: GenericTransferManager("host", HOST_POINTER_SIZE))
