"""The table of ops."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, overload

from mxstore.ops import elementwise, movement, products, reductions, views
from mxstore.ops.base import Factory
from mxstore.registry import Registration, Registry

Entry = TypeVar("Entry", bound=Callable[..., Any])

_factories: Registry[str, Factory] = Registry("op")


def enter(table: Registry[str, Any], op_type: str, entry: Any, replace: bool) -> Any:
    """Registers `entry` under an op type or, if it is None, returns a decorator that does."""
    if not isinstance(op_type, str) or not op_type:
        raise ValueError(f"an op type must be a non-empty str, got {op_type!r}")

    def add(entry: Any) -> Registration:
        if not callable(entry):
            raise TypeError(f"what is registered for {op_type!r} must be callable, got {entry!r}")
        return table.register(op_type, entry, replace=replace)

    def decorate(entry: Entry) -> Entry:
        add(entry)
        return entry

    return decorate if entry is None else add(entry)


@overload
def register(op_type: str, *, replace: bool = False) -> Callable[[Entry], Entry]: ...
@overload
def register(op_type: str, factory: Factory, *, replace: bool = False) -> Registration: ...
def register(op_type: str, factory: Factory | None = None, *, replace: bool = False) -> Any:
    """Registers what makes an op: a HostOp subclass, or any function that returns a HostOp.

    Without `factory` it is a decorator. With one, the result can head a `with` block that undoes
    the registration. Raises ValueError on a duplicate, unless `replace`.
    """
    return enter(_factories, op_type, factory, replace)


def get(op_type: str) -> Factory:
    """Returns an op's factory, or raises LookupError."""
    return _factories.get(op_type)


def unregister(op_type: str) -> None:
    """Removes an op, or raises LookupError."""
    _factories.unregister(op_type)


def registered() -> list[str]:
    """Returns the op types, in order of registration."""
    return [op_type for op_type, _ in _factories.items()]


for _table in (elementwise, reductions, products, views, movement):
    for _op_type, _kernel in _table.KERNELS.items():
        register(_op_type, _kernel)
