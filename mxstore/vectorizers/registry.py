"""The table of batching rules."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, overload

from mxstore.ops.registry import Entry, enter
from mxstore.registry import Registration, Registry
from mxstore.vectorizers.rules import RULES, Rule

_rules: Registry[str, Rule] = Registry("vectorizer")


@overload
def register(op_type: str, *, replace: bool = False) -> Callable[[Entry], Entry]: ...
@overload
def register(op_type: str, rule: Rule, *, replace: bool = False) -> Registration: ...
def register(op_type: str, rule: Rule | None = None, *, replace: bool = False) -> Any:
    """Registers `rule(inputs, stacked, attrs)`, which does an op's work for a whole batch.

    `inputs` are traced values, and those named in `stacked` have the batch on axis 0. The rule
    calls NumPy or `mxstore.ops.run` on them, and returns the op's outputs by name, each with the
    batch on axis 0. Without `rule` it is a decorator. Raises ValueError on a duplicate, unless
    `replace`.
    """
    return enter(_rules, op_type, rule, replace)


def get(op_type: str) -> Rule:
    """Returns an op's rule, or raises LookupError."""
    return _rules.get(op_type)


def unregister(op_type: str) -> None:
    """Removes an op's rule, or raises LookupError."""
    _rules.unregister(op_type)


def registered() -> list[str]:
    """Returns the op types that have a rule, in order of registration."""
    return [op_type for op_type, _ in _rules.items()]


for _op_type, _rule in RULES.items():
    register(_op_type, _rule)
