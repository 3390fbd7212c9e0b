"""Runs a function on tracers, and keeps the program that it made."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mxstore.dtypes import is_numeric
from mxstore.ops.base import Spec
from mxstore.transfers.trees import Branch, flatten, unflatten
from mxstore.vectorizers.axes import Arguments, with_axes
from mxstore.vectorizers.capture import is_array, same_bits
from mxstore.vectorizers.graph import (
    Node,
    Scope,
    Value,
    ancestry,
    leaf,
    placeholder,
    readable,
    sample,
)
from mxstore.vectorizers.keys import structure
from mxstore.vectorizers.protocols import equip_tracer
from mxstore.vectorizers.tracer import Tracer, lift

equip_tracer()


class Result(NamedTuple):
    value: Value
    axis: int | None  # Counted from the front.


@dataclass
class Trace:
    varying: Scope
    fixed: Scope
    size: int
    sources: dict[Value, Value]  # The whole batch, for each placeholder.
    results: list[Result]
    returned: list[Any]  # The leaves of what was returned, with a Result for each array.
    tree: Branch | None

    @functools.cached_property
    def values(self) -> list[Value]:
        return [result.value for result in self.results]

    @functools.cached_property
    def nodes(self) -> list[Node]:
        return ancestry(self.values)

    @functools.cached_property
    def key(self) -> Hashable:
        return structure(self.nodes, self.values), tuple(result.axis for result in self.results)

    def rebuild(self, arrays: Sequence[Any]) -> Any:
        """What the function returned, with `arrays` for its results."""
        rest = iter(arrays)
        leaves = (next(rest) if isinstance(each, Result) else each for each in self.returned)
        return unflatten(self.tree, leaves)

    def agrees_with(self, other: Trace) -> bool:
        """Whether both compute the same from the same arguments."""
        return _comparable(self) == _comparable(other) and all(
            same_bits(readable(mine.data), readable(theirs.data))
            for mine, theirs in zip(self.nodes, other.nodes, strict=True)
            if mine.data is not None and not mine.scopes
        )


def _comparable(trace: Trace) -> Any:
    # A function or an op that is made afresh on each call is no sign of a random draw.
    return structure(trace.nodes, trace.values, identities=False)


def trace(
    fn: Callable[..., Any], arguments: Arguments, out_axes: Any, scopes: tuple[Scope, Scope]
) -> Trace:
    varying, fixed = scopes
    sources = {}
    given = []
    for label, item, batched in arguments.leaves:
        if batched:
            source = item.value if isinstance(item, Tracer) else leaf(item, label, fixed)
            spec = Spec(item.shape[1:], item.dtype)
            value = placeholder(label, spec, varying, functools.partial(_first, source))
            sources[value] = source
            item = Tracer(value, argument=f"the argument {label}")
        elif is_array(item) and is_numeric(item.dtype):
            item = Tracer(leaf(item, label, fixed), argument=f"the argument {label}")
            item.scalar = False
        given.append(item)
    args, kwargs = unflatten(arguments.tree, iter(given))
    output = fn(*args, **kwargs)
    _, tree = flatten(output)
    returned = [
        _result(*each, varying) for each in with_axes("out_axes", "result", output, out_axes)
    ]
    results = [each for each in returned if isinstance(each, Result)]
    return Trace(varying, fixed, arguments.size, sources, results, returned, tree)


def _first(source: Value) -> Any:
    shape, dtype = source.spec
    if shape[0]:
        return sample(source)[0, ...]
    # An empty batch has no example, so this is one that most of NumPy accepts, linalg included.
    stand_in = np.eye(shape[-2], shape[-1]) if len(shape) > 2 else 1
    return np.broadcast_to(stand_in, shape[1:]).astype(dtype)


def _result(label: str, item: Any, axis: int | None, varying: Scope) -> Any:
    if item is None or (axis is None and not is_array(item) and not isinstance(item, Tracer)):
        return item
    try:
        value = lift(item)
    except TypeError as error:
        raise TypeError(f"cannot stack {label}: {error}") from None
    if axis is None:
        if varying in value.node.scopes:
            raise ValueError(f"out_axes is None for {label}, but it differs between examples")
        return Result(value, None)
    ndim = value.spec.ndim + 1
    if not -ndim <= axis < ndim:
        raise ValueError(f"out_axes is {axis} for {label}, which has {ndim} axes with the batch")
    return Result(value, axis % ndim)
