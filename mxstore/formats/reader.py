"""Reads the data of a file's entries into new tensors."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from mxstore.allocators.base import Allocator
from mxstore.devices.device import Device
from mxstore.devices.streams import Stream
from mxstore.formats.headers import Entry
from mxstore.formats.pieces import STAGED_BYTES, Progress, bytes_of, pieces
from mxstore.formats.reading import read_into
from mxstore.tensors.storage import alloc
from mxstore.tensors.tensor import Tensor, empty
from mxstore.transfers.copy import copy

RING_BYTES = 4 * STAGED_BYTES
PAGE = 4096


def read_entries(
    descriptor: int,
    entries: list[Entry],
    device: Device,
    dtype_for: Callable[[Entry], np.dtype[Any]],
    progress: Progress,
) -> dict[str, Tensor]:
    """Returns a tensor for each entry, in their order, each in a block of its own."""
    tensors = {}
    done, total = 0, sum(entry.nbytes for entry in entries)
    progress(done, total)
    with _ring_for(device, total) as ring:
        for entry in sorted(entries, key=lambda entry: entry.offset):
            dtype = dtype_for(entry)
            tensors[entry.name] = empty(entry.shape, dtype, device, layout=entry.layout)
            # A cast would compete with the next read for the workers.
            stream = ring.stream if ring and dtype == entry.dtype else None
            offset = entry.offset
            for piece, image in pieces(tensors[entry.name], entry, ring.take if ring else None):
                read_into(descriptor, bytes_of(image), offset)
                if image is not piece:
                    copy(piece, image, stream=stream)
                offset += image.nbytes
                done += image.nbytes
                progress(done, total)
                del piece, image  # Or this entry's scratch memory would overlap the next one's.
    return {entry.name: tensors[entry.name] for entry in entries}


class _Ring:
    """Memory that a GPU fetches from by itself, while the next piece is read in behind.

    Nothing here waits for room: exporting an image waits for the copy that last read it.
    """

    def __init__(self, stream: Stream, pinned: Allocator, nbytes: int) -> None:
        self.stream = stream
        self._storage = alloc(nbytes, allocator=pinned)
        self._next = 0

    def take(self, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Tensor:
        nbytes = math.prod(shape) * dtype.itemsize
        start = self._next if self._next + nbytes <= self._storage.nbytes else 0
        self._next = start + nbytes + -nbytes % PAGE
        return self._storage.view(dtype, shape, offset=start)


@contextlib.contextmanager
def _ring_for(device: Device, total: int) -> Iterator[_Ring | None]:
    pinned = getattr(device, "_staging", None)
    if pinned is None:
        yield None
        return
    ring = _Ring(device.stream(), pinned, min(total, RING_BYTES))
    try:
        yield ring
    finally:
        ring.stream.synchronize()
