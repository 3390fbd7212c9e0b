"""`mxstore.load`, `save` and `load_metadata`."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

from mxstore.devices.device import Device
from mxstore.devices.device import device as find_device
from mxstore.dtypes import as_float_dtype
from mxstore.errors import FormatError
from mxstore.formats import npy, safetensors
from mxstore.formats.atomic import PathLike, replacing
from mxstore.formats.detect import HEAD_BYTES, detect
from mxstore.formats.headers import Entry, Header
from mxstore.formats.pieces import Progress
from mxstore.formats.reader import read_entries
from mxstore.formats.writer import write_entries
from mxstore.tensors.convert import astensor
from mxstore.tensors.tensor import Tensor


def load(
    path: PathLike, device: Device | str = "host", *, float_dtype: Any = None
) -> dict[str, Tensor]:
    """Returns the tensors of a safetensors or .npy file by name; an .npy's is the file's stem.

    `float_dtype` casts the floating-point tensors only. They reach `device` piece by piece, so the
    file is never whole on the host. Raises FormatError if the content is damaged or of another
    format, OSError if it cannot be read, and OutOfMemoryError.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(f"{folder}/bias.npy", [0.5, 1.5])
    ...     load(f"{folder}/bias.npy", "interpreter", float_dtype="bfloat16")
    {'bias': <Tensor bfloat16[2] on interpreter:0>}
    """
    return read_tensors(path, device, float_dtype=float_dtype)


def save(path: PathLike, tensors: object, *, metadata: Mapping[str, str] | None = None) -> None:
    """Writes a dict of tensors or arrays, on any devices, as safetensors.

    A path that ends in .npy gets that format, and takes one array or a dict of one. The file is
    replaced at once or not at all. Raises TypeError or ValueError, before anything is written, for
    what the format cannot hold, and OSError.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(f"{folder}/model.safetensors", {"bias": [0.5, 1.5]}, metadata={"step": "7"})
    ...     load_metadata(f"{folder}/model.safetensors")
    {'step': '7'}
    """
    write_tensors(path, tensors, metadata=metadata)


def load_metadata(path: PathLike) -> dict[str, str]:
    """Returns the metadata that a file was saved with, or {}, without reading its tensors.

    Raises FormatError and OSError as `load` does.
    """
    with _opened(path) as (_, header):
        return header.metadata


def read_tensors(
    path: PathLike,
    device: Device | str = "host",
    *,
    float_dtype: Any = None,
    progress: Progress | None = None,
) -> dict[str, Tensor]:
    """`load`, calling `progress(done_bytes, total_bytes)` on this thread, from 0 to the total."""
    target = find_device(device)
    floats = None if float_dtype is None else as_float_dtype(float_dtype)
    with _opened(path) as (file, header), _releasing_on_error():
        return read_entries(file.fileno(), header.entries, target, floats, progress or _ignore)


def write_tensors(
    path: PathLike,
    tensors: object,
    *,
    metadata: Mapping[str, str] | None = None,
    progress: Progress | None = None,
) -> None:
    """`save`, calling `progress(done_bytes, total_bytes)` on this thread, from 0 to the total."""
    stem, extension = _split(os.fsdecode(path))
    if extension == ".npz":
        raise ValueError("cannot write .npz files: use .safetensors, or .npy for one array")
    if extension == ".npy" and not isinstance(tensors, Mapping):
        tensors = {stem: tensors}
    named = _as_tensors(tensors)
    header, entries = _make_header(extension, named, _as_metadata(metadata))
    with replacing(path) as file, _releasing_on_error():
        file.write(header)
        write_entries(file, entries, named, progress or _ignore)


@contextlib.contextmanager
def _opened(path: PathLike) -> Iterator[tuple[BinaryIO, Header]]:
    """Yields the file and its header, and puts the file's name into any error about it."""
    name = os.fsdecode(path)
    try:
        mode = os.stat(name).st_mode  # Before opening, which on a pipe would wait for a writer.
        if not stat.S_ISREG(mode) and not stat.S_ISDIR(mode):
            raise OSError(errno.ESPIPE, "Not a regular file (copy its content into one)")
        with open(name, "rb") as file:
            yield file, _read_header(file, name)
    except FormatError as error:
        error.args = (f"{name}: {error}",)
        raise
    except OSError as error:
        if error.errno is not None and error.filename is None:
            error.filename = name
        raise


def _read_header(file: BinaryIO, name: str) -> Header:
    file_size = os.fstat(file.fileno()).st_size
    kind = detect(file.read(HEAD_BYTES))
    file.seek(0)
    if kind == "npy":
        return npy.read_header(file, file_size, _split(name)[0])
    return safetensors.read_header(file, file_size)


def _make_header(
    extension: str, tensors: dict[str, Tensor], metadata: Mapping[str, str]
) -> tuple[bytes, list[Entry]]:
    if extension != ".npy":
        return safetensors.make_header(tensors, metadata)
    if len(tensors) != 1:
        raise ValueError(f"an .npy file holds one array, not {len(tensors)}: use .safetensors")
    if metadata:
        raise ValueError("an .npy file cannot hold metadata: use .safetensors")
    [(name, tensor)] = tensors.items()
    return npy.make_header(name, tensor)


def _as_tensors(arrays: object) -> dict[str, Tensor]:
    if not isinstance(arrays, Mapping):
        raise TypeError(
            f"safetensors takes a dict of names to tensors, not {type(arrays).__name__}: "
            "pass {'name': tensor}, or save one array as .npy"
        )
    tensors = {}
    for name, array in arrays.items():
        if not isinstance(name, str):
            raise TypeError(f"a tensor's name must be a string, not {name!r}")
        try:
            tensors[name] = astensor(array)
        except (TypeError, ValueError, BufferError, RuntimeError) as error:
            raise TypeError(f"cannot save {name!r} ({type(array).__name__}): {error}") from error
    return tensors


def _as_metadata(metadata: object) -> Mapping[str, str]:
    if metadata is None:
        return {}
    if not isinstance(metadata, Mapping):
        raise TypeError(f"metadata must be a dict of strings, not {type(metadata).__name__}")
    for key, value in metadata.items():
        if not isinstance(key, str) or not isinstance(value, str):
            raise TypeError(f"metadata maps strings to strings, not {key!r} to {value!r:.80}")
    return metadata


@contextlib.contextmanager
def _releasing_on_error() -> Iterator[None]:
    """Empties the frames below, whose tensors would live as long as anyone keeps the exception."""
    try:
        yield
    except BaseException as error:
        import traceback

        traceback.clear_frames(error.__traceback__)
        raise


def _split(name: str) -> tuple[str, str]:
    stem, extension = os.path.splitext(os.path.basename(name))
    return stem, extension.lower()


def _ignore(done: int, total: int) -> None:
    pass
