"""The `scale` and `offset` of `mxstore.copy`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxstore.devices.managers import TransferManager
from mxstore.kernels.engine import PreparedCopy, copy_array, prepare_copy
from mxstore.tensors.convert import astensor
from mxstore.tensors.tensor import Tensor, array_on, empty

_DOUBLES = (np.float64, np.longdouble, np.complex128, np.clongdouble)


class _ScaledCopy(TransferManager):
    """Stands in for a platform's manager, which only has to move bytes that the engine cannot."""

    def __init__(self, affine: tuple[NDArray[Any], NDArray[Any]], manager: TransferManager) -> None:
        super().__init__(manager.platform, manager.pointer_size)
        self._affine = affine
        self._manager = manager

    def copy(self, dst: Tensor, src: Tensor) -> None:
        source, result = (
            each if each.device.addressable else empty(each.shape, each.dtype)
            for each in (src, dst)
        )
        if source is not src:
            self._manager.copy(source, src)
        copy_array(array_on(result), array_on(source), self._affine)
        if result is not dst:
            self._manager.copy(dst, result)

    def prepare_copy(self, dst: Tensor, src: Tensor) -> PreparedCopy | None:
        if dst.device.addressable and src.device.addressable:
            return prepare_copy(array_on(dst), array_on(src), self._affine)
        return None


def scaling(
    dst: Tensor, src: Tensor, scale: object, offset: object
) -> Callable[[TransferManager], TransferManager]:
    """Checks `scale` and `offset`, takes their values now, and returns a manager's adaptor."""
    work = _work_dtype(dst.dtype, src.dtype)
    # Adding -0.0 changes nothing, not even the sign of a zero.
    nothing = complex(-0.0, -0.0) if work.kind == "c" else -0.0
    affine = (
        _values("scale", 1.0 if scale is None else scale, work, dst.shape),
        _values("offset", nothing if offset is None else offset, work, dst.shape),
    )
    return functools.partial(_ScaledCopy, affine)


def _work_dtype(*dtypes: np.dtype[Any]) -> np.dtype[Any]:
    is_double = any(dtype.type in _DOUBLES for dtype in dtypes)
    if any("complex" in dtype.type.__name__ or dtype.kind == "c" for dtype in dtypes):
        return np.dtype(np.complex128 if is_double else np.complex64)
    return np.dtype(np.float64 if is_double else np.float32)


def _values(role: str, given: object, work: np.dtype[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    try:
        if isinstance(given, (int, float)):
            values = np.asarray(float(given))
        else:
            values = astensor(given).to("host").numpy()
    except TypeError as error:
        raise TypeError(f"{role} must be a number or an array of numbers: {error}") from None
    if values.dtype.kind == "c" and work.kind != "c":
        raise TypeError(f"{role} is complex, but neither side of the copy is")
    try:
        return np.broadcast_to(values.astype(work), shape)
    except ValueError:
        raise ValueError(
            f"{role} of shape {values.shape} does not broadcast to the destination's {shape}"
        ) from None
