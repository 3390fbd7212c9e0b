"""Finds the tensors of a checkpoint in which a cast turned finite values into inf or NaN."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

import mxstore
from mxstore import Tensor
from mxstore.dtypes import native
from mxstore.formats.pieces import Progress
from mxstore.formats.sources import Request, Source

_PIECE = 1 << 17  # Elements: few enough to stay in the cache.


def overflowed(source: Source, cast: Mapping[str, Tensor], progress: Progress) -> list[str]:
    """Takes the host tensors that came from `source`, and returns names in the order of the file.

    A mask may have had its infinities all along, so a tensor with any is compared with the file's.
    """
    changed = [
        entry.name
        for entry in source.entries
        if entry.name in cast and native(entry.dtype) != cast[entry.name].dtype
    ]
    done, total = 0, sum(cast[name].nbytes for name in changed)
    names = []
    for name in changed:
        progress(done, total)
        count = _count_non_finite(cast[name])
        if count and count > _count_non_finite(_read_one(source, name)):
            names.append(name)
        done += cast[name].nbytes
    progress(done, total)
    return names


def _read_one(source: Source, name: str) -> Tensor:
    request = Request(mxstore.device("host"), None, mmap=True, only=name)
    return source.read(request, lambda done, total: None)[name]


def _count_non_finite(tensor: Tensor) -> int:
    values = tensor.numpy().ravel("K")
    # NumPy tests the narrow types one element at a time, which is slower than widening them.
    wide = np.empty(min(values.size, _PIECE), np.float32) if values.itemsize < 4 else None
    finite = np.empty(min(values.size, _PIECE), bool)
    count = 0
    for start in range(0, values.size, _PIECE):
        piece = values[start : start + _PIECE]
        if wide is not None:
            mxstore.copy(wide[: piece.size], piece)
            piece = wide[: piece.size]
        count += piece.size - int(np.count_nonzero(np.isfinite(piece, out=finite[: piece.size])))
    return count
