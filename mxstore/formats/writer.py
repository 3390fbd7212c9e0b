"""Writes tensors out as the data of a file's entries."""

from __future__ import annotations

from collections.abc import Mapping
from typing import IO

from mxstore.formats.failures import releasing_on_error
from mxstore.formats.headers import Entry
from mxstore.formats.pieces import Progress, bytes_of, pieces
from mxstore.tensors.tensor import Tensor
from mxstore.transfers.copy import copy


def write_entries(
    file: IO[bytes], entries: list[Entry], tensors: Mapping[str, Tensor], progress: Progress
) -> None:
    """Writes each entry's tensor right after the one before."""
    with releasing_on_error():
        _write(file, entries, tensors, progress)


def _write(
    file: IO[bytes], entries: list[Entry], tensors: Mapping[str, Tensor], progress: Progress
) -> None:
    done, total = 0, sum(entry.nbytes for entry in entries)
    progress(done, total)
    for entry in entries:
        for piece, image in pieces(tensors[entry.name], entry):
            if image is not piece:
                copy(image, piece)
            file.write(bytes_of(image))
            done += image.nbytes
            progress(done, total)
            del piece, image  # Or this entry's scratch memory would overlap the next one's.
