"""Reads the data of a file's entries into new tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from mxstore.devices.device import Device
from mxstore.formats.headers import Entry
from mxstore.formats.pieces import Progress, bytes_of, pieces
from mxstore.formats.reading import read_into
from mxstore.tensors.tensor import Tensor, empty
from mxstore.transfers.copy import copy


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
    for entry in sorted(entries, key=lambda entry: entry.offset):
        tensors[entry.name] = empty(entry.shape, dtype_for(entry), device, layout=entry.layout)
        offset = entry.offset
        for piece, image in pieces(tensors[entry.name], entry):
            read_into(descriptor, bytes_of(image), offset)
            if image is not piece:
                copy(piece, image)
            offset += image.nbytes
            done += image.nbytes
            progress(done, total)
            del piece, image  # Or this entry's scratch memory would overlap the next one's.
    return {entry.name: tensors[entry.name] for entry in entries}
