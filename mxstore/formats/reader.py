"""Reads the data of a file's entries into new tensors."""

from __future__ import annotations

import contextlib
import os
import threading
from typing import Any

import numpy as np

from mxstore.devices.device import Device
from mxstore.dtypes import is_floating
from mxstore.errors import FormatError
from mxstore.formats.headers import Entry, native
from mxstore.formats.pieces import Progress, bytes_of, pieces
from mxstore.kernels.workers import get_num_threads
from mxstore.tensors.tensor import Tensor, empty
from mxstore.transfers.copy import copy

MIN_BYTES_PER_THREAD = 1 << 20
MAX_THREADS = 8


def read_entries(
    descriptor: int,
    entries: list[Entry],
    device: Device,
    float_dtype: np.dtype[Any] | None,
    progress: Progress,
) -> dict[str, Tensor]:
    """Returns a tensor for each entry, in their order, each in a block of its own."""
    tensors = {}
    done, total = 0, sum(entry.nbytes for entry in entries)
    progress(done, total)
    for entry in sorted(entries, key=lambda entry: entry.offset):
        dtype = native(entry.dtype)
        if float_dtype is not None and is_floating(dtype):
            dtype = float_dtype
        tensors[entry.name] = empty(entry.shape, dtype, device, layout=entry.layout)
        offset = entry.offset
        for piece, image in pieces(tensors[entry.name], entry):
            _read_in_parallel(descriptor, bytes_of(image), offset)
            if image is not piece:
                copy(piece, image)
            offset += image.nbytes
            done += image.nbytes
            progress(done, total)
            del piece, image  # Or this entry's scratch memory would overlap the next one's.
    return {entry.name: tensors[entry.name] for entry in entries}


def _read_in_parallel(descriptor: int, memory: memoryview, offset: int) -> None:
    # Not concurrent.futures, which refuses all work once the main thread has finished.
    count = max(min(len(memory) // MIN_BYTES_PER_THREAD, get_num_threads(), MAX_THREADS), 1)
    share = -(-len(memory) // count)
    unread = {offset + at: memory[at : at + share] for at in range(share, len(memory), share)}

    threads = []
    try:
        with contextlib.suppress(RuntimeError):  # No more threads can be started.
            for start in list(unread):
                thread = threading.Thread(target=_read_share, args=(descriptor, unread, start))
                thread.start()
                threads.append(thread)
        _read_fully(descriptor, memory[:share], offset)
    finally:
        for thread in threads:
            thread.join()
    for start, part in unread.items():  # A share that failed is tried again, to raise here.
        _read_fully(descriptor, part, start)


def _read_share(descriptor: int, unread: dict[int, memoryview], offset: int) -> None:
    with contextlib.suppress(OSError, FormatError):
        _read_fully(descriptor, unread[offset], offset)
        del unread[offset]


def _read_fully(descriptor: int, memory: memoryview, offset: int) -> None:
    while memory:
        count = os.preadv(descriptor, [memory], offset)
        if count == 0:
            raise FormatError(f"truncated while it was being read: byte {offset:,} is gone")
        memory, offset = memory[count:], offset + count
