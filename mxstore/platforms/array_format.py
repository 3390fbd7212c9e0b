"""How one array lies in its allocation, and how it gets in and out.

The elements come first, in the shape's layout and padded to the bounds. If any dimension is
bounded, the size of every dimension follows at once, each as an int32.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mxstore.errors import DeviceError
from mxstore.platforms.elements import element_bits
from mxstore.platforms.packing import pack, unpack
from mxstore.platforms.shape import Shape, fits
from mxstore.tensors.convert import astensor
from mxstore.tensors.storage import Storage
from mxstore.tensors.tensor import Tensor, copy_tensor

if TYPE_CHECKING:
    from mxstore.devices.streams import Stream

SIZE_DTYPE = np.dtype(np.int32)


class ArrayFormat:
    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.dtype: np.dtype[Any] = np.dtype(shape.dtype)
        self.bits = element_bits(self.dtype)
        self.count = math.prod(shape.dimensions)
        self.data_bytes = -(-self.count * self.bits // 8)
        self.size_bytes = SIZE_DTYPE.itemsize * len(shape.dimensions) if any(shape.bounded) else 0
        self.nbytes = self.data_bytes + self.size_bytes

    def write(self, storage: Storage, source: Tensor, stream: Stream | None) -> None:
        """Leaves padding as it is, unless the elements are packed."""
        if self.bits < 8:
            flat = np.zeros(self.count, self.dtype)
            copy_tensor(self._arrange(astensor(flat), source.shape), source)
            write_bytes(storage, 0, pack(flat.view(np.uint8), self.bits), stream)
        else:
            elements = self._arrange(storage.view(self.dtype, self.count), source.shape)
            copy_tensor(elements, source, stream)
        if self.size_bytes:
            sizes = np.array(source.shape, SIZE_DTYPE).view(np.uint8)
            write_bytes(storage, self.data_bytes, sizes, stream)

    def read(self, storage: Storage) -> NDArray[Any]:
        """Returns a new C-ordered array, without the padding."""
        sizes = self._read_sizes(storage)
        if self.bits < 8:
            packed = _read_bytes(storage, 0, self.data_bytes)
            flat = astensor(unpack(packed, self.bits, self.count).view(self.dtype))
        else:
            flat = storage.view(self.dtype, self.count)
        return self._arrange(flat, sizes).to("host", layout="C", copy=True).numpy()

    def _read_sizes(self, storage: Storage) -> Sequence[int]:
        if not self.size_bytes:
            return self.shape.dimensions
        stored = _read_bytes(storage, self.data_bytes, self.size_bytes)
        sizes: list[int] = stored.view(SIZE_DTYPE).tolist()
        if not fits(sizes, self.shape):
            raise DeviceError(
                f"the sizes {sizes} that follow the data on {storage.device} do not fit the shape "
                f"{self.shape}: something wrote over them"
            )
        return sizes

    def _arrange(self, flat: Tensor, sizes: Sequence[int]) -> Tensor:
        """A view of the first `sizes` along each axis, given all elements in the device's order."""
        major_first = self.shape.layout[::-1]
        stored = flat.reshape([self.shape.dimensions[axis] for axis in major_first])
        whole = stored.transpose([major_first.index(axis) for axis in range(len(sizes))])
        return whole[tuple(map(slice, sizes))]


def write_bytes(
    storage: Storage, offset: int, data: NDArray[np.uint8], stream: Stream | None
) -> None:
    copy_tensor(storage.view(np.uint8, data.size, offset=offset), astensor(data), stream)


def _read_bytes(storage: Storage, offset: int, nbytes: int) -> NDArray[np.uint8]:
    return storage.view(np.uint8, nbytes, offset=offset).to("host").numpy()
