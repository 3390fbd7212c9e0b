"""`mxstore.transfer`."""

from __future__ import annotations

from typing import Any

import numpy as np

from mxstore.devices.device import Device
from mxstore.devices.device import device as find_device
from mxstore.dtypes import as_float_dtype, is_floating, is_numeric
from mxstore.tensors.convert import astensor
from mxstore.tensors.tensor import Tensor
from mxstore.transfers.trees import flatten, unflatten


def transfer(tree: Any, device: Device | str, *, float_dtype: Any = None) -> Any:
    """Returns `tree` with each numeric array in it as a Tensor on `device`.

    The tree is an array, or nested tuples, lists and dicts. Containers keep their types, other
    leaves pass through, and an array that appears twice moves once. `float_dtype` casts the
    floating-point arrays only. An array that needs no change is not copied.

    >>> batch = {"ids": np.arange(3), "x": np.ones(3), "name": "first"}
    >>> moved = transfer(batch, "interpreter", float_dtype="bfloat16")
    >>> moved["ids"], moved["x"]
    (<Tensor int64[3] on interpreter:0>, <Tensor bfloat16[3] on interpreter:0>)
    """
    target = find_device(device)
    floats = None if float_dtype is None else as_float_dtype(float_dtype)
    leaves, structure = flatten(tree)
    moved: dict[int, Tensor] = {}
    try:
        for leaf in leaves:
            if id(leaf) not in moved and _is_array(leaf):
                moved[id(leaf)] = _move(astensor(leaf), target, floats)
        return unflatten(structure, (moved.get(id(leaf), leaf) for leaf in leaves))
    finally:
        moved.clear()  # A traceback would keep them alive.


def _move(tensor: Tensor, device: Device, floats: np.dtype[Any] | None) -> Tensor:
    return tensor.to(device, dtype=floats if is_floating(tensor.dtype) else None)


def _is_array(leaf: object) -> bool:
    if isinstance(leaf, np.ndarray | np.generic):
        return is_numeric(leaf.dtype)
    return isinstance(leaf, Tensor) or hasattr(type(leaf), "__dlpack__")
