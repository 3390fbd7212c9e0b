"""Takes nested tuples, lists and dicts apart, and puts them together again."""

from __future__ import annotations

import copy
from collections import UserDict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

MAX_DEPTH = 100


class Branch(NamedTuple):
    container: Any
    children: list[Branch | None]  # None stands for a leaf.


def flatten(tree: Any) -> tuple[list[Any], Branch | None]:
    """Returns the leaves and the structure. Raises ValueError if it is cyclic or too deep."""
    leaves: list[Any] = []
    return leaves, _flatten(tree, leaves, set())


def unflatten(structure: Branch | None, leaves: Iterator[Any]) -> Any:
    """Returns containers of the same types around other leaves."""
    if structure is None:
        return next(leaves)
    return _rebuild(structure.container, [unflatten(child, leaves) for child in structure.children])


def _flatten(node: Any, leaves: list[Any], ancestors: set[int]) -> Branch | None:
    if not isinstance(node, (tuple, list, Mapping)):
        leaves.append(node)
        return None
    if id(node) in ancestors:
        raise ValueError(f"the tree is cyclic: a {type(node).__name__} contains itself")
    if len(ancestors) >= MAX_DEPTH:
        raise ValueError(f"the tree is more than {MAX_DEPTH} containers deep")
    ancestors.add(id(node))
    children = node.values() if isinstance(node, Mapping) else node
    branch = Branch(node, [_flatten(child, leaves, ancestors) for child in children])
    ancestors.remove(id(node))
    return branch


def _rebuild(node: Any, children: list[Any]) -> Any:
    if isinstance(node, tuple):
        return node._make(children) if hasattr(node, "_make") else type(node)(children)
    if not isinstance(node, (list, dict, UserDict)):
        return dict(zip(node, children, strict=True))
    # A copy keeps what a subclass holds besides its items, such as a state_dict's metadata.
    rebuilt: Any = copy.copy(node)
    keys = range(len(node)) if isinstance(node, list) else node
    for key, child in zip(keys, children, strict=True):
        rebuilt[key] = child
    return rebuilt
