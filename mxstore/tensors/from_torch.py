"""NumPy arrays on PyTorch tensors, including those that `numpy.from_dlpack` gets wrong."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxstore.dtypes import as_dtype, is_extension


def array_on_torch(torch: Any, tensor: Any, must_share: bool) -> NDArray[Any]:
    tensor = tensor.detach()
    # PyTorch negates and conjugates lazily, and DLPack would hand over the bytes as they lie.
    if tensor.is_neg() or tensor.is_conj():
        if must_share:
            raise ValueError(
                "cannot share the memory of a lazily negated or conjugated torch tensor: "
                "call resolve_neg() and resolve_conj() on it first"
            )
        tensor = tensor.resolve_neg().resolve_conj()
    dtype = as_dtype(tensor.dtype)
    if is_extension(dtype):
        same_width = getattr(torch, f"int{8 * dtype.itemsize}")
        return np.from_dlpack(tensor.view(same_width)).view(dtype)
    return np.from_dlpack(tensor)
