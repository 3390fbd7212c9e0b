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

VERSION = 1
MAX_KEPT_ALIGNMENT = 4096  # A borrowed block's alignment is only that of its address.


def reduce_tensor(tensor: Tensor, protocol: int) -> tuple[Any, ...]:
    layout = tensor.layout
    if layout is None or not tensor.device.is_host:
        layout = layout or tuple(reversed(range(tensor.ndim)))
        dense = tensor.to("host", layout=layout)
    else:
        dense = tensor
    data = _payload(dense.numpy().transpose(layout[::-1]), protocol)
    place = tensor.device.name
    return restore_tensor, (
        VERSION,
        data,
        place,
        tensor.readonly,
        tensor.dtype,
        tensor.shape,
        layout,
    )


def reduce_storage(storage: Storage, protocol: int) -> tuple[Any, ...]:
    content = astensor(storage)
    data = _payload((content if content.device.is_host else content.to("host")).numpy(), protocol)
    return restore_storage, (VERSION, data, storage.device.name, content.readonly, _kept(storage))


def restore_tensor(version: int, *fields: Any) -> Tensor:
    _require_known(version)
    data, place, readonly, dtype, shape, layout = fields
    strides, nbytes = dense_strides(shape, dtype.itemsize, layout)
    content = _bytes_in(data, readonly)
    if content.nbytes != nbytes:
        raise FormatError(
            f"a pickled {dtype}{list(shape)} takes {nbytes} bytes, but its buffer has "
            f"{content.nbytes}: are the out-of-band buffers in order?"
        )
    array = np.ndarray(shape, dtype, content, 0, strides)
    usable = array.flags.aligned and (readonly or array.flags.writeable)
    return astensor(array).to(_find(place), copy=None if usable else True)


def restore_storage(version: int, *fields: Any) -> Storage:
    _require_known(version)
    data, place, readonly, alignment = fields
    content, device = astensor(_bytes_in(data, readonly)), _find(place)
    if device is content.device and content.ptr % alignment == 0 and content.readonly == readonly:
        return content.storage
    return _filled(content, device, alignment)


def copy_storage(storage: Storage) -> Storage:
    return _filled(astensor(storage), storage.device, _kept(storage))


def _kept(storage: Storage) -> int:
    if storage.allocator is None:
        return min(storage.alignment, MAX_KEPT_ALIGNMENT)
    return storage.alignment


def _filled(content: Tensor, device: Device, alignment: int) -> Storage:
    storage = alloc(content.nbytes, device, alignment=alignment)
    copy_tensor(astensor(storage), content)
    return storage


def _payload(array: NDArray[Any], protocol: int) -> pickle.PickleBuffer | bytes:
    # As bytes, because the buffer protocol has no code for bfloat16 or float8.
    content = array.reshape(-1).view(np.uint8)
    return pickle.PickleBuffer(content.data) if protocol >= 5 else content.tobytes()


def _bytes_in(data: Any, readonly: bool) -> NDArray[np.uint8]:
    content = np.frombuffer(data, np.uint8)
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
