"""The part of the generic transfer manager that moves whole values, tuples and all."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from mxstore.devices import managers
from mxstore.devices.device import Device
from mxstore.devices.device import device as find_device
from mxstore.devices.streams import check_stream
from mxstore.errors import DeviceError
from mxstore.platforms.array_format import ArrayFormat, write_bytes
from mxstore.platforms.shape import Shape, as_xla_shape
from mxstore.platforms.shaped_buffer import ShapedBuffer, buffer_on
from mxstore.platforms.values import read_value
from mxstore.tensors.storage import alloc
from mxstore.tensors.tensor import Tensor

if TYPE_CHECKING:
    from mxstore.devices.streams import Stream


class TransferManager(managers.TransferManager):
    """Moves data to, from and within the devices of one platform. Subclasses define `copy`."""

    def byte_size(self, shape: Shape | str) -> int:
        """Returns the bytes of the allocation at the root of `shape`: for a tuple, only its table.

        >>> from mxstore.platforms import transfer_manager
        >>> transfer_manager("interpreter").byte_size("s32[<=10,3]")
        128
        """
        shape = as_xla_shape(shape)
        if shape.is_tuple:
            return self.pointer_size * len(shape.children)
        return ArrayFormat(shape).nbytes

    def to_device(
        self,
        value: Any,
        device: Device | str,
        *,
        shape: Shape | str | None = None,
        stream: Stream | None = None,
    ) -> ShapedBuffer:
        """Copies an array or a number, or nested tuples or lists of them, to `device`.

        `shape` gives layouts and bounds; without it, arrays are static and row-major. With a
        `stream`, the copies are queued. Raises ValueError if the value does not fit the shape, and
        OutOfMemoryError; nothing stays allocated after an error.

        >>> from mxstore.platforms import transfer_manager
        >>> manager = transfer_manager("interpreter")
        >>> buffer = manager.to_device((np.arange(2), 7), "interpreter", shape="(s64[<=8], u8[])")
        >>> manager.from_device(buffer)
        (array([0, 1]), array(7, dtype=uint8))
        """
        target = self._own(find_device(device))
        if stream is not None:
            check_stream(stream, target)
        try:
            return self._upload(value, target, shape, stream)
        except BaseException as error:
            # The traceback would keep the nodes alive for as long as anyone keeps the exception.
            traceback.clear_frames(error.__traceback__)
            raise

    def from_device(self, buffer: ShapedBuffer) -> Any:
        """Returns the value as new C-ordered NumPy arrays in tuples, without any padding.

        Raises ValueError if any part of the buffer was freed.
        """
        if not isinstance(buffer, ShapedBuffer):
            raise TypeError(f"from_device takes a ShapedBuffer, not {type(buffer).__name__}")
        self._own(buffer.device)
        try:
            return _download(buffer)
        except BaseException as error:
            traceback.clear_frames(error.__traceback__)  # Its views would outlast `buffer.free()`.
            raise

    def _own(self, device: Device) -> Device:
        if device.platform != self.platform:
            raise DeviceError(
                f"this manager serves {self.platform}, not {device}: "
                f"use transfer_manager({device.platform!r})"
            )
        return device

    def _upload(
        self, value: Any, device: Device, shape: Shape | str | None, stream: Stream | None
    ) -> ShapedBuffer:
        found, arrays = read_value(value, None if shape is None else as_xla_shape(shape))
        # All nodes come first: queued copies would hold on to those of a value that did not fit.
        buffer = self._allocate(found, device)
        self._fill(buffer, iter(arrays), stream)
        return buffer

    def _allocate(self, shape: Shape, device: Device) -> ShapedBuffer:
        children = []
        for child_shape in shape.children:
            children.append(self._allocate(child_shape, device))
            address = children[-1].storage.ptr
            if address.bit_length() > 8 * self.pointer_size:
                raise DeviceError(
                    f"the address {address:#x} on {device} does not fit in a tuple's table: "
                    f"the manager's pointer_size is {self.pointer_size}"
                )
        storage = alloc(self.byte_size(shape), device, zero=any(shape.bounded))
        return buffer_on(storage, shape, tuple(children))

    def _fill(self, buffer: ShapedBuffer, arrays: Iterator[Tensor], stream: Stream | None) -> None:
        if not buffer.shape.is_tuple:
            ArrayFormat(buffer.shape).write(buffer.storage, next(arrays), stream)
            return
        table = bytearray()
        for child in buffer.children:
            self._fill(child, arrays, stream)
            table += child.storage.ptr.to_bytes(self.pointer_size, sys.byteorder)
        write_bytes(buffer.storage, 0, np.frombuffer(table, np.uint8), stream)


def _download(buffer: ShapedBuffer) -> Any:
    if not buffer.shape.is_tuple:
        return ArrayFormat(buffer.shape).read(buffer.storage)
    _ = buffer.storage.ptr  # Raises if the table was freed.
    return tuple(map(_download, buffer.children))
