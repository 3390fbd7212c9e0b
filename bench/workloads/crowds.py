"""Very many small things at once: blocks, the leaves of a tree, the tensors of a checkpoint."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import mxstore as mxs

Work = Callable[[], object]

BLOCKS = 1_000_000
LEAVES = 100_000
SIZES = {"64B": 64, "4KiB": 4096}
FAN_OUT = 10


class Crowd(NamedTuple):
    count: int
    prepare: Callable[[int], contextlib.AbstractContextManager[Work]]


def hold(make: Work, count: int) -> None:
    live: list[object] = [make() for _ in range(count)]
    for first in (1, 0):  # The odd ones leave as many holes as there can be.
        for index in range(first, count, 2):
            live[index] = None


@contextlib.contextmanager
def blocks(device: str, nbytes: int, count: int) -> Iterator[Work]:
    yield partial(hold, partial(mxs.alloc, nbytes, device), count)


@contextlib.contextmanager
def arrays(nbytes: int, count: int) -> Iterator[Work]:
    mxs.install(torch=False)
    yield partial(hold, partial(np.empty, nbytes, np.uint8), count)
    mxs.uninstall()


def flat(count: int) -> dict[str, Any]:
    return {f"layer{number}": np.full(16, number, np.float32) for number in range(count)}


def nested(count: int) -> list[Any]:
    level: list[Any] = list(flat(count).values())
    while len(level) > FAN_OUT:
        level = [level[start : start + FAN_OUT] for start in range(0, len(level), FAN_OUT)]
    return level


@contextlib.contextmanager
def tree(build: Callable[[int], Any], count: int) -> Iterator[Work]:
    yield partial(mxs.transfer, build(count), "interpreter")


@contextlib.contextmanager
def queued_tree(build: Callable[[int], Any], count: int) -> Iterator[Work]:
    leaves, stream = build(count), mxs.device("interpreter").stream()

    def work() -> object:
        with stream.paused():  # So that every copy is pending at once.
            moved = mxs.transfer(leaves, "interpreter", stream=stream)
        stream.synchronize()
        return moved

    yield work


@contextlib.contextmanager
def python_tree(count: int) -> Iterator[Work]:
    def copied(node: Any) -> Any:
        return [copied(child) for child in node] if isinstance(node, list) else node.copy()

    yield partial(copied, nested(count))


@contextlib.contextmanager
def saving(name: str, count: int) -> Iterator[Work]:
    with tempfile.TemporaryDirectory() as folder:
        yield partial(mxs.save, f"{folder}/{name}", flat(count))


@contextlib.contextmanager
def loading(name: str, count: int, *, mmap: bool = False) -> Iterator[Work]:
    with tempfile.TemporaryDirectory() as folder:
        mxs.save(f"{folder}/{name}", flat(count))
        yield partial(mxs.load, f"{folder}/{name}", mmap=mmap)


CROWDS = {
    **{
        f"{device}-{size}": Crowd(BLOCKS, partial(blocks, device, nbytes))
        for device in ("host", "interpreter")
        for size, nbytes in SIZES.items()
    },
    **{f"numpy-{size}": Crowd(BLOCKS, partial(arrays, nbytes)) for size, nbytes in SIZES.items()},
    "flat-tree": Crowd(LEAVES, partial(tree, flat)),
    "nested-tree": Crowd(LEAVES, partial(tree, nested)),
    "flat-tree-stream": Crowd(LEAVES, partial(queued_tree, flat)),
    "nested-tree-stream": Crowd(LEAVES, partial(queued_tree, nested)),
    "python-tree": Crowd(LEAVES, python_tree),
    "save-safetensors": Crowd(LEAVES, partial(saving, "model.safetensors")),
    "load-safetensors": Crowd(LEAVES, partial(loading, "model.safetensors")),
    "map-safetensors": Crowd(LEAVES, partial(loading, "model.safetensors", mmap=True)),
    "save-npz": Crowd(LEAVES, partial(saving, "model.npz")),
    "load-npz": Crowd(LEAVES, partial(loading, "model.npz")),
}
