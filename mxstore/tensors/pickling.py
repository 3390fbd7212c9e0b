"""Pickles of tensors and storage.

Stored pickles name `restore_tensor` and `restore_storage` in this module, so those two can never
move, and each must go on reading every version that it ever wrote.
"""

from __future__ import annotations

import pickle
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxstore.devices.device import Device
from mxstore.devices.device import device as find_device
from mxstore.errors import DeviceError, FormatError
from mxstore.tensors.convert import astensor
from mxstore.tensors.layouts import dense_strides
from mxstore.tensors.storage import Storage, alloc
from mxstore.tensors.tensor import Tensor, copy_tensor
from mxstore.tracebacks import release_frames

VERSION = 1
MAX_KEPT_ALIGNMENT = 4096  # A borrowed block's alignment is only that of its address.


def reduce_tensor(tensor: Tensor, protocol: int) -> tuple[Any, ...]:
    layout = tensor.layout or tuple(reversed(range(tensor.ndim)))
    in_place = tensor.device.is_host and tensor.layout is not None
    dense = tensor if in_place else tensor.to("host", layout=layout)
    data = _payload(dense.numpy().transpose(layout[::-1]), protocol)
    fields = (data, tensor.device.name, tensor.readonly, tensor.dtype, tensor.shape, layout)
    return restore_tensor, (VERSION, *fields)


def reduce_storage(storage: Storage, protocol: int) -> tuple[Any, ...]:
    content = astensor(storage)
    data = _payload((content if storage.device.is_host else content.to("host")).numpy(), protocol)
    fields = (data, storage.device.name, content.readonly, storage.nbytes, _kept(storage))
    return restore_storage, (VERSION, *fields)


def restore_tensor(version: int, *fields: Any) -> Tensor:
    _require_known(version)
    data, place, readonly, dtype, shape, layout = fields
    strides, nbytes = dense_strides(shape, dtype.itemsize, layout)
    content = _bytes_in(data, nbytes, readonly, f"{dtype}{list(shape)}")
    # A misaligned buffer is shared too: Dask's arrive behind a header of any length.
    tensor = astensor(np.ndarray(shape, dtype, content, 0, strides))
    return tensor.to(_find(place), copy=None if tensor.readonly == readonly else True)


def restore_storage(version: int, *fields: Any) -> Storage:
    _require_known(version)
    data, place, readonly, nbytes, alignment = fields
    content, device = astensor(_bytes_in(data, nbytes, readonly, "storage")), _find(place)
    shared = content.storage
    if device is shared.device and shared.alignment >= alignment and content.readonly == readonly:
        return shared
    filled = _filled(content, device, alignment)
    if readonly:  # Only borrowed memory can be, and that is on the host.
        return astensor(_bytes_in(filled, nbytes, readonly, "storage")).storage
    return filled


def copy_storage(storage: Storage) -> Storage:
    return _filled(astensor(storage), storage.device, _kept(storage))


def _kept(storage: Storage) -> int:
    if storage.allocator is None:
        return min(storage.alignment, MAX_KEPT_ALIGNMENT)
    return storage.alignment


def _filled(content: Tensor, device: Device, alignment: int) -> Storage:
    storage = alloc(content.nbytes, device, alignment=alignment)
    try:
        copy_tensor(astensor(storage), content)
    except BaseException as error:
        release_frames(error)
        storage.free()
        raise
    return storage


def _payload(array: NDArray[Any], protocol: int) -> pickle.PickleBuffer | bytes:
    # As bytes, because the buffer protocol has no code for bfloat16 or float8.
    content = array.reshape(-1).view(np.uint8)
    return pickle.PickleBuffer(content.data) if protocol >= 5 else content.tobytes()


def _bytes_in(data: Any, nbytes: int, readonly: bool, what: str) -> NDArray[np.uint8]:
    content = np.frombuffer(data, np.uint8)
    if content.nbytes != nbytes:
        raise FormatError(
            f"a pickled {what} takes {nbytes} bytes, but its buffer has {content.nbytes}: "
            "are the out-of-band buffers in order?"
        )
    if readonly:
        content.flags.writeable = False
    return content


def _require_known(version: int) -> None:
    if version != VERSION:
        raise FormatError(
            f"this pickle is of format {version}, and this mxstore reads format {VERSION}: "
            "upgrade mxstore"
        )


def _find(place: str) -> Device:
    """The contents matter more than where they were."""
    try:
        return find_device(place)
    except (LookupError, DeviceError) as error:
        warnings.warn(f"unpickling onto the host in place of {place}: {error}", stacklevel=3)
        return find_device("host")
