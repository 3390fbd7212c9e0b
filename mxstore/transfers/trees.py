"""Takes nested tuples, lists, dicts and dataclasses apart, and puts them together again."""

from __future__ import annotations

import contextlib
import copy
from collections import UserDict
from collections.abc import Iterable, Iterator, Mapping
from types import MemberDescriptorType
from typing import Any, NamedTuple

MAX_DEPTH = 100
# A few lists that each hold the one before twice would otherwise unfold into billions.
MAX_REPEATS = 10_000_000

_MAPPINGS = (dict, Mapping)  # A dict is quicker to recognize as itself.
_CONTAINERS = (tuple, list, *_MAPPINGS)


class Branch(NamedTuple):
    container: Any
    children: list[Branch | None]  # None stands for a leaf.


def flatten(tree: Any, *, records: bool = False) -> tuple[list[Any], Branch | None]:
    """Returns the leaves and the structure. With `records`, dataclass instances are containers.

    Raises ValueError if it is cyclic or too deep, or repeats too much by sharing containers.
    """
    if not isinstance(tree, _CONTAINERS) and not (records and _is_record(tree)):
        return [tree], None
    walk = _Walk(records)
    return walk.leaves, walk.visit(tree).branch


def unflatten(structure: Branch | None, leaves: Iterator[Any]) -> Any:
    """Returns containers of the same types around other leaves."""
    if structure is None:
        return next(leaves)
    return _rebuild(structure.container, [unflatten(child, leaves) for child in structure.children])


class _Visit(NamedTuple):
    branch: Branch  # It keeps the container alive, and so its id unique.
    start: int  # Its stretch of the leaves.
    stop: int
    parts: int  # The leaves and containers below it.
    height: int


class _Walk:
    """Reads each container once, so that what it unfolds into is known before it is built."""

    def __init__(self, records: bool) -> None:
        self.leaves: list[Any] = []
        self._records = records
        self._leaf_types: set[type] = set()  # Asking about each leaf is slow.
        self._ancestors: set[int] = set()
        self._visits: dict[int, _Visit] = {}
        self._repeats = 0

    def visit(self, node: Any) -> _Visit:
        if id(node) in self._ancestors:
            raise ValueError(f"the tree is cyclic: a {type(node).__name__} contains itself")
        earlier = self._visits.get(id(node))
        if len(self._ancestors) + (earlier.height if earlier else 1) > MAX_DEPTH:
            raise ValueError(f"the tree is more than {MAX_DEPTH} containers deep")
        if earlier is None:
            return self._read(node)
        self._repeats += earlier.parts
        if self._repeats > MAX_REPEATS:
            raise ValueError(
                f"the tree holds the same containers so often that it repeats more than "
                f"{MAX_REPEATS:,} parts: pass each of them once"
            )
        self.leaves += self.leaves[earlier.start : earlier.stop]
        return earlier

    def _read(self, node: Any) -> _Visit:
        self._ancestors.add(id(node))
        start, parts, height = len(self.leaves), 0, 0
        children: list[Branch | None] = []
        for child in _children(node):
            if type(child) not in self._leaf_types and self._is_container(child):
                below = self.visit(child)
                children.append(below.branch)
                parts, height = parts + below.parts, max(height, below.height)
            else:
                children.append(None)
                self.leaves.append(child)
        self._ancestors.remove(id(node))
        visit = self._visits[id(node)] = _Visit(
            Branch(node, children), start, len(self.leaves), parts + len(children), height + 1
        )
        return visit

    def _is_container(self, node: Any) -> bool:
        if isinstance(node, _CONTAINERS) or (self._records and _is_record(node)):
            return True
        self._leaf_types.add(type(node))
        return False


def _is_record(node: Any) -> bool:
    """An array is a leaf, and so is what may not be copied, such as the member of an enum."""
    kind: Any = type(node)
    return (
        kind.__new__ is object.__new__
        and hasattr(kind, "__dataclass_fields__")
        and not hasattr(kind, "__dlpack__")
    )


def _children(node: Any) -> Iterable[Any]:
    if isinstance(node, (tuple, list)):
        return node
    return (node if isinstance(node, _MAPPINGS) else _fields(node)).values()


def _fields(record: Any) -> dict[str, Any]:
    import dataclasses  # Late, as it is slow to import, and whoever has a record has done so.

    # A field with init=False may not have been set.
    return {field.name: getattr(record, field.name, None) for field in dataclasses.fields(record)}


def _rebuild_record(record: Any, children: list[Any]) -> Any:
    """Runs neither __init__, whose checks may expect arrays, nor __copy__, which may not copy."""
    pairs = zip(_fields(record).items(), children, strict=True)
    changes = {name: child for (name, old), child in pairs if child is not old}
    if not changes:
        return record
    rebuilt = object.__new__(type(record))
    if hasattr(record, "__dict__"):
        vars(rebuilt).update(vars(record))
    for base in type(record).__mro__:
        for slot in vars(base).values():
            if isinstance(slot, MemberDescriptorType):
                with contextlib.suppress(AttributeError):  # It is empty.
                    slot.__set__(rebuilt, slot.__get__(record))
    for name, child in changes.items():
        object.__setattr__(rebuilt, name, child)
    return rebuilt


def _rebuild(node: Any, children: list[Any]) -> Any:
    if isinstance(node, tuple):
        return node._make(children) if hasattr(node, "_make") else type(node)(children)
    if not isinstance(node, (list, dict, UserDict)):
        if not isinstance(node, Mapping):
            return _rebuild_record(node, children)
        return dict(zip(node, children, strict=True))
    # A copy keeps what a subclass holds besides its items, such as a state_dict's metadata.
    rebuilt: Any = copy.copy(node)
    keys = range(len(node)) if isinstance(node, list) else node
    for key, child in zip(keys, children, strict=True):
        rebuilt[key] = child
    return rebuilt
