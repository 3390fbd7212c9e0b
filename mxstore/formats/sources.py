"""The steps of a load that all formats share."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from mxstore.devices.device import Device
from mxstore.devices.device import device as find_device
from mxstore.dtypes import is_floating, native
from mxstore.formats.detect import HEAD_BYTES, detect
from mxstore.formats.failures import concerning
from mxstore.formats.headers import Entry
from mxstore.formats.mapping import map_entries
from mxstore.formats.pieces import Progress
from mxstore.formats.reader import read_entries
from mxstore.system.files import read_at
from mxstore.tensors.tensor import Tensor


class Request(NamedTuple):
    """How the caller wants the tensors."""

    device: Device
    float_dtype: np.dtype[Any] | None
    mmap: bool
    only: str | None = None  # The name of the one tensor that is wanted.

    def wants(self, name: str) -> bool:
        return self.only is None or name == self.only

    def dtype_for(self, entry: Entry) -> np.dtype[Any]:
        if self.float_dtype is not None and is_floating(entry.dtype):
            return self.float_dtype
        return native(entry.dtype)

    def mapped(self, descriptor: int, entries: Iterable[Entry]) -> dict[str, Tensor]:
        """Maps those of the entries that are wanted as they lie in the file."""
        if not self.mmap or self.device is not find_device("host"):
            return {}
        return map_entries(
            descriptor, [entry for entry in entries if entry.dtype == self.dtype_for(entry)]
        )


class Source(NamedTuple):
    """A checkpoint whose headers are sound. It can be read while its file is open."""

    entries: list[Entry]
    metadata: dict[str, str]
    read: Callable[[Request, Progress], dict[str, Tensor]]


@contextlib.contextmanager
def opened(name: str) -> Iterator[BinaryIO]:
    """Yields the file, and puts its name into any error about it."""
    try:
        mode = os.stat(name).st_mode  # Before opening, which on a pipe would wait for a writer.
        if not stat.S_ISREG(mode) and not stat.S_ISDIR(mode):
            raise OSError(errno.ESPIPE, "Not a regular file (copy its content into one)")
        with concerning(name), open(name, "rb") as file:
            yield file
    except OSError as error:
        if error.errno is not None and error.filename is None:
            error.filename = name
        raise


def format_of(file: BinaryIO) -> str:
    return detect(read_at(file.fileno(), HEAD_BYTES, 0))


def read_plain(
    descriptor: int, entries: list[Entry], request: Request, progress: Progress
) -> dict[str, Tensor]:
    """Returns a tensor for each wanted entry, in their order, from a file without checksums."""
    entries = [entry for entry in entries if request.wants(entry.name)]
    tensors = request.mapped(descriptor, entries)
    rest = [entry for entry in entries if entry.name not in tensors]
    total = total_bytes(entries)
    progress = continuing(progress, total - total_bytes(rest), total)
    tensors |= read_entries(descriptor, rest, request.device, request.dtype_for, progress)
    return {entry.name: tensors[entry.name] for entry in entries}


def total_bytes(entries: Iterable[Entry]) -> int:
    return sum(entry.nbytes for entry in entries)


def continuing(progress: Progress, before: int, total: int) -> Progress:
    """The progress of one part of the work, which begins when `before` bytes are done."""
    return lambda done, _: progress(before + done, total)
