"""Cuts a tensor into pieces that follow each other in a file, and stages those that need it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from mxstore.formats.headers import Entry
from mxstore.tensors.layouts import cut, has_layout
from mxstore.tensors.storage import alloc
from mxstore.tensors.tensor import Tensor

# Takes the bytes of tensor data that are done and their total, counted as they lie in the file.
Progress: TypeAlias = Callable[[int, int], object]

STAGED_BYTES = 8 << 20
DIRECT_BYTES = 64 << 20  # Cut only so that progress shows and Ctrl-C is heard.


def pieces(tensor: Tensor, entry: Entry) -> Iterator[tuple[Tensor, Tensor]]:
    """Yields views that cover `tensor` in the order of the file, each with its image.

    The image is a host tensor laid out as the file has the piece: the piece itself if that will
    do, and else scratch memory that the next image reuses.
    """
    if entry.nbytes == 0:
        return
    itemsize = entry.dtype.itemsize
    ordered = tensor.T if entry.layout == "F" else tensor
    if (
        tensor.device.is_host
        and tensor.dtype == entry.dtype
        and has_layout(tensor.shape, tensor.strides, itemsize, entry.layout)
    ):
        for index in cut(ordered.shape, DIRECT_BYTES // itemsize):
            piece = ordered[index]
            yield piece, piece
    else:
        scratch = alloc(min(entry.nbytes, STAGED_BYTES))
        for index in cut(ordered.shape, STAGED_BYTES // itemsize):
            piece = ordered[index]
            yield piece, scratch.view(entry.dtype, piece.shape)


def bytes_of(image: Tensor) -> memoryview:
    # Through NumPy, because the buffer protocol has no code for bfloat16 or float8.
    return image.numpy().reshape(-1).view(np.uint8).data
