"""`mxstore.copy`."""

from __future__ import annotations

from mxstore.devices.managers import move
from mxstore.tensors.convert import astensor
from mxstore.tensors.tensor import broadcast


def copy(dst: object, src: object) -> None:
    """Fills `dst` from `src`, whatever their devices, strides and dtypes.

    The result is that of `numpy.copyto(dst, src, casting="unsafe")`: `src` is broadcast, and may
    overlap `dst`. Before writing anything, raises ValueError if the shapes do not match or `dst`
    is read-only, and TypeError if either does not hold numbers.

    >>> import numpy as np
    >>> out = np.empty((3, 2), np.float16)
    >>> copy(out, np.arange(6, dtype=np.float32).reshape(2, 3).T)
    >>> out[0].tolist()
    [0.0, 3.0]
    """
    target, source = astensor(dst, copy=False), astensor(src)
    if source.shape != target.shape:
        extra = (1,) * (source.ndim - target.ndim)  # NumPy drops leading axes of length 1.
        try:
            source = broadcast(source, extra + target.shape).reshape(target.shape)
        except ValueError:
            raise ValueError(
                f"cannot copy shape {source.shape} into shape {target.shape}"
            ) from None
    move(target, source)
