"""`mxstore.transfer`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from mxstore.devices.device import Device
from mxstore.devices.device import device as find_device
from mxstore.devices.streams import Stream, check_stream
from mxstore.dtypes import as_float_dtype, is_floating, is_numeric
from mxstore.tensors.convert import astensor
from mxstore.tensors.tensor import Tensor
from mxstore.transfers.trees import flatten, unflatten

_ARRAY_TYPES = (Tensor, np.ndarray)


def transfer(
    tree: Any, device: Device | str, *, float_dtype: Any = None, stream: Stream | None = None
) -> Any:
    """Returns `tree` with each numeric array in it as a Tensor on `device`.

    The tree is an array, or nested tuples, lists, dicts and dataclasses. Containers keep their
    types, other leaves pass through, and an array that appears twice moves once. `float_dtype`
    casts the floating-point arrays only. An array that needs no change is not copied. Given a
    `stream`, the copies are queued and the call returns at once. Raises TypeError if `tree` itself
    only converts to an array, as a DataFrame does.

    >>> batch = {"ids": np.arange(3), "x": np.ones(3), "name": "first"}
    >>> moved = transfer(batch, "interpreter", float_dtype="bfloat16")
    >>> moved["ids"], moved["x"]
    (<Tensor int64[3] on interpreter:0>, <Tensor bfloat16[3] on interpreter:0>)
    """
    target = find_device(device)
    floats = None if float_dtype is None else as_float_dtype(float_dtype)
    if floats is None and type(tree) in _ARRAY_TYPES and tree.dtype.kind in "biufc":
        return astensor(tree).to(target, stream=stream)
    check_stream(stream)
    return map_arrays(
        lambda tensor: tensor.to(target, dtype=cast_for(tensor, floats), stream=stream), tree
    )


def map_arrays(move: Callable[[Tensor], Tensor], tree: Any) -> Any:
    """Returns `tree` with `move` applied once to each distinct numeric array in it."""
    leaves, structure = flatten(tree, records=True)
    if structure is None and _only_converts(tree):
        raise TypeError(
            f"cannot move this {type(tree).__name__}, which is neither an array nor a container "
            "of arrays: convert it first, with mxstore.astensor(x) or x.to_numpy()"
        )
    moved: dict[int, Tensor] = {}
    try:
        for leaf in leaves:
            if id(leaf) not in moved and _is_array(leaf):
                moved[id(leaf)] = move(astensor(leaf))
        return unflatten(structure, (moved.get(id(leaf), leaf) for leaf in leaves))
    finally:
        moved.clear()  # A traceback would keep them alive.


def cast_for(tensor: Tensor, floats: np.dtype[Any] | None) -> np.dtype[Any] | None:
    return floats if floats is not None and is_floating(tensor.dtype) else None


def _is_array(leaf: object) -> bool:
    if isinstance(leaf, (np.ndarray, np.generic)):
        return is_numeric(leaf.dtype)
    return hasattr(type(leaf), "__dlpack__")


def _only_converts(leaf: object) -> bool:
    return (
        not isinstance(leaf, (np.ndarray, np.generic))
        and not _is_array(leaf)
        and hasattr(type(leaf), "__array__")
    )
