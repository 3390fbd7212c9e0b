"""`mxstore.vectorize`."""

from __future__ import annotations

import contextlib
import functools
import sys
import types
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from mxstore.devices.device import Device
from mxstore.devices.device import device as find_device
from mxstore.ops.base import Spec
from mxstore.ops.running import common_device, in_order
from mxstore.tensors.tensor import Tensor, array_on, empty
from mxstore.tracebacks import release_frames
from mxstore.transfers.trees import flatten
from mxstore.vectorizers.axes import Arguments
from mxstore.vectorizers.batching import batch, rule_for
from mxstore.vectorizers.capture import capture
from mxstore.vectorizers.executor import execute
from mxstore.vectorizers.explain import explain
from mxstore.vectorizers.graph import Value, ancestry, tracing
from mxstore.vectorizers.keys import structure
from mxstore.vectorizers.loops import Loop
from mxstore.vectorizers.plans import leaves_of, plan_for
from mxstore.vectorizers.tracer import Tracer, record
from mxstore.vectorizers.traces import Trace, trace

_CHECKED_PROGRAMS = 64


def vectorize(
    fn: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0, *, strict: bool = False
) -> Vectorized:
    """Makes a function for a batch out of `fn`, a NumPy function for one example.

    The result is that of calling `fn` on each example and stacking what it returns. `in_axes` and
    `out_axes` say where the batch axis is, as in `jax.vmap`: an int, None for no batch axis, or
    containers of those. NumPy arrays give NumPy arrays, and tensors give tensors on their device.

    An op with no batching rule runs in a loop, with one RuntimeWarning; `strict` makes that a
    LookupError. What cannot be traced, such as a branch on an example's values, raises TypeError,
    and a random draw raises ValueError.

    >>> centre = vectorize(lambda row: row - row.mean())
    >>> centre(np.array([[1.0, 3.0], [10.0, 20.0]])).tolist()
    [[-1.0, 1.0], [-5.0, 5.0]]
    """
    if not callable(fn):
        raise TypeError(f"vectorize needs a function, not {fn!r}")
    for role, axes in (("in_axes", in_axes), ("out_axes", out_axes)):
        for axis in flatten(axes)[0]:
            if isinstance(axis, bool) or not isinstance(axis, (int, np.integer, type(None))):
                raise TypeError(f"{role} holds ints and None, not {axis!r}")
    if isinstance(in_axes, Mapping):
        raise TypeError("in_axes is an int, None, or a tuple with an entry for each argument")
    return Vectorized(fn, in_axes, out_axes, strict)


class Vectorized:
    """What `vectorize` returns."""

    def __init__(self, fn: Callable[..., Any], in_axes: Any, out_axes: Any, strict: bool) -> None:
        functools.update_wrapper(self, fn, updated=())
        self._fn = fn
        self._name: str = getattr(fn, "__name__", type(fn).__name__)
        self._in_axes = in_axes
        self._out_axes = out_axes
        self._strict = strict
        self._warned: set[str] = set()
        self._checked: deque[int] = deque(maxlen=_CHECKED_PROGRAMS)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickle finds a function by its name, which a decorator has given to this object. To pickle
        # this by that name instead would stop cloudpickle from sending a function of __main__.
        name = getattr(self, "__qualname__", "")
        found: object = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        if found is self:
            self._fn.__qualname__ = f"{name}.__wrapped__"
        return Vectorized, (self._fn, self._in_axes, self._out_axes, self._strict)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._run(Arguments(self._fn, self._in_axes, args, kwargs))
        except BaseException as error:
            del args, kwargs
            release_frames(error)
            raise

    def _run(self, arguments: Arguments) -> Any:
        with self._traced(arguments) as traced:
            self._report_loops(traced, stacklevel=4)
            nested = _is_nested(traced, arguments)
            if nested:
                values = _inline(traced)
            else:
                device = _device_of(traced, arguments)
                plan = plan_for(traced)
        if nested:
            return traced.rebuild([Tracer(value) for value in values])

        as_tensors = not device.is_host or any(
            isinstance(each.item, Tensor) for each in arguments.leaves
        )
        outputs: list[Any] = [
            empty(*spec, device) if as_tensors else np.empty(*spec) for spec in _specs(traced)
        ]
        leaves, examples = leaves_of(traced)
        constants = [value.node.data for value in leaves]
        batches = [traced.sources[value].node.data for value in examples]
        reads = [x for x in (*constants, *batches) if isinstance(x, (Tensor, np.ndarray))]
        targets = [
            np.moveaxis(_array(output), axis, 0) if axis else _array(output)
            for output, (_, axis) in zip(outputs, traced.results, strict=True)
        ]
        returned = traced.rebuild(outputs)
        del traced, leaves, examples  # The plan is all that runs, so the graph's memory can go.
        with in_order(self._name, device, reads):
            inputs = list(map(_array, constants)), list(map(_array, batches))
            execute(plan, device, arguments.size, *inputs, targets)
        return returned

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """Returns the program that a call with these arguments would run, and its planned bytes."""
        arguments = Arguments(self._fn, self._in_axes, args, kwargs)
        with self._traced(arguments) as traced:
            self._report_loops(traced, stacklevel=3)
            if _is_nested(traced, arguments):
                raise TypeError("explain works on arrays: call it on the outermost function")
            title = f"{self._name} on {_device_of(traced, arguments).name}"
            return explain(title, traced, plan_for(traced), _specs(traced))

    def __repr__(self) -> str:
        return f"<vectorized {self._name}>"

    @contextlib.contextmanager
    def _traced(self, arguments: Arguments) -> Iterator[Trace]:
        """Traces the function, and a second time if the program is new, to see that it is alike."""
        with tracing() as scopes:
            traced = trace(self._fn, arguments, self._out_axes, scopes)
            program = hash(structure(traced.nodes, traced.values, identities=False))
            if program not in self._checked:
                with tracing() as others:
                    again = trace(self._fn, arguments, self._out_axes, others)
                if not traced.agrees_with(again):
                    raise ValueError(
                        f"{self._name} did something different when it was traced again, as a "
                        "random draw or a counter does, and the whole batch would share one "
                        "outcome: draw for the batch outside, and pass that as an argument"
                    )
                self._checked.append(program)
            yield traced

    def _report_loops(self, traced: Trace, *, stacklevel: int) -> None:
        for node in traced.nodes:
            if traced.varying not in node.scopes or node.factory is None or rule_for(node):
                continue
            problem = f"{node.op_type}, as {self._name} uses it, has no batching rule"
            if self._strict:
                raise LookupError(f"{problem}, and strict=True allows no loop")
            # An inner vectorize has already warned of its loops.
            if node.op_type not in self._warned and not isinstance(node.factory, Loop):
                warnings.warn(f"{problem}, so it runs in a loop", RuntimeWarning, stacklevel)
                self._warned.add(node.op_type)


def _is_nested(traced: Trace, arguments: Arguments) -> bool:
    own = {traced.varying, traced.fixed}
    return any(isinstance(each.item, Tracer) for each in arguments.leaves) or any(
        value.node.scopes - own for value in traced.values
    )


def _inline(traced: Trace) -> list[Value]:
    """The batched program, as part of the function that is being traced around this one."""
    # The outer function goes on, and may change the arrays that it passed.
    given = {
        Value(node): capture(node.data)
        for node in ancestry([*traced.values, *traced.sources.values()])
        if node.factory is None and traced.fixed in node.scopes
    }
    given |= {example: given.get(source, source) for example, source in traced.sources.items()}
    results = []
    batched = batch(traced.values, traced.varying, traced.size, given)
    for value, (example, axis) in zip(batched, traced.results, strict=True):
        x = Tracer(value)
        if axis is not None and traced.varying not in example.node.scopes:
            x = record("broadcast_to", {"x": x}, {"shape": (traced.size, *x.shape)})["out"]
        if axis:
            x = record("moveaxis", {"x": x}, {"source": 0, "destination": axis})["out"]
        results.append(x.value)
    return results


def _device_of(traced: Trace, arguments: Arguments) -> Device:
    """Where the batch is. What has no batch axis may be there or on the host."""
    host = find_device("host")
    devices = {
        label: item.device if isinstance(item, Tensor) else host
        for label, item, batched in arguments.leaves
        if batched
    }
    for node in traced.nodes:
        if isinstance(node.data, Tensor) and not node.data.device.is_host:
            label = node.op_type if node.scopes else f"a captured {node.data!r}"
            devices[label] = node.data.device
    return common_device(devices, host)


def _specs(traced: Trace) -> Sequence[Spec]:
    specs = []
    for value, axis in traced.results:
        shape, dtype = value.spec
        specs.append(
            Spec(shape if axis is None else (*shape[:axis], traced.size, *shape[axis:]), dtype)
        )
    return specs


def _array(data: Any) -> Any:
    return array_on(data) if isinstance(data, Tensor) else data
