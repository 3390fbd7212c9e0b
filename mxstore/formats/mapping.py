"""Tensors on the pages of a file."""

from __future__ import annotations

import ctypes
import errno
import mmap
import os

import numpy as np

from mxstore.errors import FormatError
from mxstore.formats.headers import Entry
from mxstore.tensors.convert import astensor
from mxstore.tensors.tensor import Tensor

# Writable but private, because PyTorch ignores a read-only flag, and its first write to a
# read-only page would kill the process. Unreserved, or a file larger than memory is refused.
_PROTECTION = mmap.PROT_READ | mmap.PROT_WRITE
_NORESERVE = getattr(mmap, "MAP_NORESERVE", 0x40 if "ppc" in os.uname().machine else 0x4000)
_FAILED = ctypes.c_void_p(-1).value

# Not mmap.mmap, which before Python 3.13 keeps a descriptor open for as long as it lives.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]


class _Pages:
    """A mapping, which lasts as long as the arrays that have it as their base."""

    def __init__(self, address: int, nbytes: int) -> None:
        self._range = address, nbytes
        self._unmap = _libc.munmap  # At exit, the module's globals may go first.
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (nbytes,),
            "data": (address, False),
        }

    def __del__(self) -> None:
        self._unmap(*self._range)


def map_entries(descriptor: int, entries: list[Entry]) -> dict[str, Tensor]:
    """Returns copy-on-write tensors for the entries that are aligned to their elements.

    They share one mapping. There are none if the file system cannot map files.
    """
    aligned = [
        entry for entry in entries if entry.nbytes and entry.offset % entry.dtype.itemsize == 0
    ]
    if not aligned:
        return {}
    end = max(entry.offset + entry.nbytes for entry in aligned)
    if os.fstat(descriptor).st_size < end:
        raise FormatError(f"truncated while it was being read: byte {end - 1:,} is gone")
    address = _libc.mmap(None, end, _PROTECTION, mmap.MAP_PRIVATE | _NORESERVE, descriptor, 0)
    if address == _FAILED:
        code = ctypes.get_errno()
        if code == errno.ENODEV:
            return {}
        raise OSError(code, f"{os.strerror(code)} (cannot map {end:,} bytes)")
    content = np.asarray(_Pages(address, end))
    tensors = {}
    for entry in aligned:
        elements = content[entry.offset : entry.offset + entry.nbytes].view(entry.dtype)
        array = elements.reshape(entry.shape, order="F" if entry.layout == "F" else "C")
        tensors[entry.name] = astensor(array)
    return tensors
