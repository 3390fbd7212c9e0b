"""The header of a NumPy .npy file."""

from __future__ import annotations

import io
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy_format

from mxstore.dtypes import is_extension, is_numeric, native
from mxstore.errors import FormatError
from mxstore.formats.headers import Entry, Header, checked_shape, require_bytes
from mxstore.tensors.tensor import Tensor

MAGIC = npy_format.MAGIC_PREFIX
MAX_HEADER_BYTES = 10_000  # NumPy's own limit.

# For each version, the bytes of the header's length and its parser. NumPy has no public one for
# 3.0, which differs from 2.0 only in how it encodes field names, and tensors have no fields.
_VERSIONS = {
    (1, 0): (2, npy_format.read_array_header_1_0),
    (2, 0): (4, npy_format.read_array_header_2_0),
    (3, 0): (4, npy_format.read_array_header_2_0),
}


def read_header(file: BinaryIO, file_size: int, name: str) -> Header:
    """Describes the array as `name`. Raises FormatError unless it is whole and holds numbers."""
    entry = read_entry(file, file_size, name)
    require_bytes("the array", entry.offset + entry.nbytes, file_size)
    file.seek(entry.offset + entry.nbytes)
    if file.read(len(MAGIC)) == MAGIC:
        raise FormatError(
            "it holds several arrays, one after another: "
            "open it, and call numpy.load on the open file once for each"
        )
    return Header([entry], {})


def read_entry(file: BinaryIO, file_size: int, name: str) -> Entry:
    """Like `read_header`, for a file of which only the header need be there."""
    shape, fortran_order, dtype = _parse(file, file_size)
    _require_numbers(dtype)
    layout = "F" if fortran_order else "C"
    return Entry(name, dtype, checked_shape(name, shape, dtype), file.tell(), layout)


def make_header(name: str, tensor: Tensor) -> tuple[bytes, list[Entry]]:
    """Returns the header and its one entry. Raises TypeError if .npy cannot hold the dtype."""
    if is_extension(tensor.dtype):
        raise TypeError(
            f".npy cannot hold {tensor.dtype.name}, the dtype of {name!r}: "
            "cast it to a NumPy dtype, or use .safetensors"
        )
    dtype = native(tensor.dtype)
    fortran_order = tensor.ndim > 1 and tensor.layout == tuple(range(tensor.ndim))
    fields = {"descr": dtype.str, "fortran_order": fortran_order, "shape": tensor.shape}
    header = io.BytesIO()
    npy_format.write_array_header_1_0(header, fields)
    entry = Entry(name, dtype, tensor.shape, header.tell(), "F" if fortran_order else "C")
    return header.getvalue(), [entry]


def _parse(file: BinaryIO, file_size: int) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    require_bytes("the version number", npy_format.MAGIC_LEN, file_size)
    major, minor = npy_format.read_magic(file)
    if (major, minor) not in _VERSIONS:
        raise FormatError(f".npy version {major}.{minor} is unknown: 1.0, 2.0 and 3.0 can be read")
    length_bytes, parse = _VERSIONS[major, minor]
    prefix = file.read(length_bytes)
    length = int.from_bytes(prefix, "little")
    if length > MAX_HEADER_BYTES:  # NumPy would read it all before it checks.
        raise FormatError(
            f"oversized header: it claims {length:,} bytes, and NumPy allows {MAX_HEADER_BYTES:,}"
        )
    require_bytes("the header", npy_format.MAGIC_LEN + length_bytes + length, file_size)
    header = io.BytesIO(prefix + file.read(length))
    try:
        return parse(header)
    except Exception as error:  # NumPy lets the errors of Python's tokenizer and parser through.
        raise FormatError(f"the .npy header is damaged: {error!s:.200}") from None


def _require_numbers(dtype: np.dtype[Any]) -> None:
    if dtype.hasobject:
        raise FormatError("it holds pickled Python objects, and loading those could run any code")
    if dtype.kind == "V" and dtype.names is None:
        raise FormatError(
            f"its elements are untyped bytes ({dtype}), which is how NumPy saves bfloat16 and "
            "float8: use numpy.load(path).view(dtype)"
        )
    if not is_numeric(dtype):
        raise FormatError(f"its dtype is {dtype}, and tensors hold booleans and numbers")
