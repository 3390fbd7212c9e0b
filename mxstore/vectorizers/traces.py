"""Runs a function on tracers, with its arguments and results matched to their batch axes."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mxstore.dtypes import is_numeric
from mxstore.ops.base import Spec
from mxstore.transfers.trees import Branch, flatten, unflatten
from mxstore.vectorizers.capture import as_data, is_array, same_bits
from mxstore.vectorizers.graph import (
    Node,
    Scope,
    Value,
    ancestry,
    leaf,
    placeholder,
    readable,
    sample,
    structure,
)
from mxstore.vectorizers.protocols import equip_tracer
from mxstore.vectorizers.tracer import Tracer, lift

equip_tracer()


class Argument(NamedTuple):
    """A leaf of the arguments."""

    label: str
    item: Any  # If it is batched: an array, a Tensor or a Tracer, with the batch on axis 0.
    batched: bool


class Arguments:
    def __init__(
        self, fn: Callable[..., Any], in_axes: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        per_argument = isinstance(in_axes, (tuple, list))
        if per_argument and len(in_axes) != len(args):
            raise ValueError(
                f"in_axes has {len(in_axes)} entries, but there are {len(args)} arguments"
            )
        _, self.tree = flatten((args, kwargs))
        axes = in_axes if per_argument else [in_axes] * len(args)
        # As in JAX, keyword arguments have their batch on axis 0.
        named = [
            *zip(_names(fn, len(args)), args, axes, strict=True),
            *((name, item, 0) for name, item in kwargs.items()),
        ]
        self.leaves = [_argument(*found) for each in named for found in _match("in_axes", *each)]
        sizes = {each.label: each.item.shape[0] for each in self.leaves if each.batched}
        if not sizes:
            raise ValueError("no argument is batched: in_axes must give an axis for at least one")
        if len(set(sizes.values())) > 1:
            listed = ", ".join(f"{label} has {size}" for label, size in sizes.items())
            raise ValueError(f"the batch sizes differ: {listed}")
        self.size: int = next(iter(sizes.values()))


def _names(fn: Callable[..., Any], count: int) -> list[str]:
    code = getattr(fn, "__code__", None)
    known = code.co_varnames[inspect.ismethod(fn) : code.co_argcount] if code else ()
    return [known[at] if at < len(known) else f"argument {at}" for at in range(count)]


def _match(role: str, label: str, tree: Any, axes: Any) -> Iterator[tuple[str, Any, int | None]]:
    """Each leaf with its label and axis. An int or None in `axes` covers all that is under it."""
    nested = isinstance(axes, (tuple, list, Mapping))
    if not isinstance(tree, (tuple, list, Mapping)):
        if nested:
            raise ValueError(f"{role} has {axes!r} for {label}, which is not a container")
        yield label, tree, None if axes is None else operator.index(axes)
        return
    keys = _keys(tree)
    if nested and set(_keys(axes)) != set(keys):
        raise ValueError(f"{role} has {axes!r} for {label}, whose entries are {keys}")
    for key in keys:
        yield from _match(role, f"{label}[{key!r}]", tree[key], axes[key] if nested else axes)


def _keys(container: Any) -> list[Any]:
    return list(container if isinstance(container, Mapping) else range(len(container)))


def _argument(label: str, item: Any, axis: int | None) -> Argument:
    if axis is None or item is None:
        numeric = is_array(item) and (not isinstance(item, np.ndarray) or is_numeric(item.dtype))
        return Argument(label, as_data(item) if numeric else item, False)
    if not is_array(item) and not isinstance(item, Tracer):
        raise ValueError(
            f"{label} is a {type(item).__name__}, which has no axis {axis}: "
            "pass an array, or set its entry of in_axes to None"
        )
    data: Any = item if isinstance(item, Tracer) else as_data(item)
    if not -data.ndim <= axis < data.ndim:
        raise ValueError(f"{label} has shape {data.shape}, and so no axis {axis}")
    if axis := axis % data.ndim:
        data = data.transpose(axis, *(other for other in range(data.ndim) if other != axis))
    return Argument(label, data, True)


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
    returned = [_result(*each, varying) for each in _match("out_axes", "result", output, out_axes)]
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
