"""`mxstore.load`, `save` and `load_metadata`."""

from __future__ import annotations

import contextlib
import functools
import os
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

from mxstore.devices.device import Device
from mxstore.devices.device import device as find_device
from mxstore.dtypes import as_float_dtype
from mxstore.formats import folders, index, npy, safetensors, shards
from mxstore.formats.atomic import PathLike, replacing
from mxstore.formats.failures import releasing_on_error
from mxstore.formats.headers import Entry
from mxstore.formats.pieces import Progress
from mxstore.formats.shard_writer import DEFAULT_SHARD_BYTES, write_shards
from mxstore.formats.sources import Request, Source, format_of, opened, read_plain
from mxstore.formats.writer import write_entries
from mxstore.sizes import Size, parse_size
from mxstore.tensors.convert import astensor
from mxstore.tensors.tensor import Tensor

# Programs would take a file of such a name for another format.
_FOREIGN_EXTENSIONS = {
    *(".pt", ".pth", ".ckpt", ".pkl", ".pickle", ".joblib", ".onnx", ".gguf", ".ggml", ".h5"),
    *(".hdf5", ".keras", ".pb", ".tflite", ".msgpack", ".mat", ".parquet", ".zarr"),
}


def load(
    path: PathLike, device: Device | str = "host", *, float_dtype: Any = None, mmap: bool = False
) -> dict[str, Tensor]:
    """Returns the tensors of a safetensors, .npz or .npy file by name; an .npy's is its stem.

    `path` may also be the index of a sharded checkpoint, or a model's folder. `float_dtype` casts
    the floating-point tensors only. They reach `device` piece by piece, so the file is never whole
    on the host. With `mmap`, host tensors that can be used as they lie in the file are mapped,
    copy-on-write, and the others are read. Raises FormatError if the content is damaged or of
    another format, OSError if it cannot be read, and OutOfMemoryError.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(f"{folder}/bias.npy", [0.5, 1.5])
    ...     load(f"{folder}/bias.npy", "interpreter", float_dtype="bfloat16")
    {'bias': <Tensor bfloat16[2] on interpreter:0>}
    """
    return read_tensors(path, device, float_dtype=float_dtype, mmap=mmap)


def save(
    path: PathLike,
    tensors: object,
    *,
    metadata: Mapping[str, str] | None = None,
    max_shard_size: Size | None = None,
) -> None:
    """Writes a dict of tensors or arrays, on any devices, as safetensors.

    A path that ends in .npz or .npy gets that format, and .npy takes one array or a dict of one.
    One that ends in .index.json gets the index of shards that are written beside it, each with at
    most `max_shard_size` bytes of tensors (by default "5GB") or with one that is larger. What was
    there is replaced at once or not at all. Raises TypeError or ValueError, before anything is
    written, for what the format cannot hold, and OSError. Warns of another format's extension,
    such as .pt.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(f"{folder}/model.safetensors", {"bias": [0.5, 1.5]}, metadata={"step": "7"})
    ...     load_metadata(f"{folder}/model.safetensors")
    {'step': '7'}
    """
    write_tensors(path, tensors, metadata=metadata, max_shard_size=max_shard_size)


def load_metadata(path: PathLike) -> dict[str, str]:
    """Returns the metadata that a file was saved with, or {}, without reading its tensors.

    Raises FormatError and OSError as `load` does.
    """
    with open_checkpoint(path) as source:
        return source.metadata


def read_tensors(
    path: PathLike,
    device: Device | str = "host",
    *,
    float_dtype: Any = None,
    mmap: bool = False,
    progress: Progress | None = None,
) -> dict[str, Tensor]:
    """`load`, calling `progress(done_bytes, total_bytes)` on this thread, from 0 to the total."""
    target = find_device(device)
    floats = None if float_dtype is None else as_float_dtype(float_dtype)
    with open_checkpoint(path) as source, releasing_on_error():
        return source.read(Request(target, floats, mmap), progress or _ignore)


def write_tensors(
    path: PathLike,
    tensors: object,
    *,
    metadata: Mapping[str, str] | None = None,
    max_shard_size: Size | None = None,
    progress: Progress | None = None,
) -> None:
    """`save`, calling `progress(done_bytes, total_bytes)` on this thread, from 0 to the total."""
    name = os.fsdecode(path)
    stem, extension = _split(name)
    if extension == ".npy" and not isinstance(tensors, Mapping):
        tensors = {stem: tensors}
    named, notes, progress = _as_tensors(tensors), _as_metadata(metadata), progress or _ignore
    if name.lower().endswith(index.SUFFIX):
        limit = DEFAULT_SHARD_BYTES if max_shard_size is None else parse_size(max_shard_size)
        write_shards(name, named, notes, limit, progress)
    elif max_shard_size is not None:
        raise ValueError(
            f"a shard size needs a path that ends in {index.SUFFIX}, such as {folders.INDEX}"
        )
    elif extension == ".npz":
        from mxstore.formats.npz_writer import write_npz  # Late, as zipfile is slow to import.

        write_npz(name, named, notes, progress)
    else:
        header, entries = _make_header(extension, named, notes)
        with replacing(name) as file:
            file.write(header)
            write_entries(file, entries, named, progress)
    if extension in _FOREIGN_EXTENSIONS:
        warnings.warn(
            f"{name!r} holds safetensors, which programs that read {extension} files may not open",
            stacklevel=3,
        )
    if rival := folders.rival_of(name):
        warnings.warn(
            f"{rival} lies beside {name!r}, and a program that is given the folder "
            "may load that checkpoint instead: move or delete it",
            stacklevel=3,
        )


@contextlib.contextmanager
def open_checkpoint(path: PathLike) -> Iterator[Source]:
    """Checks the headers, and reads no tensor. Raises FormatError and OSError as `load` does."""
    name = _main_file(path)
    with opened(name) as file:
        yield _examine(file, name)


def files_of(path: PathLike) -> set[str]:
    """The real paths of a checkpoint's file and of any shards that it names."""
    name = _main_file(path)
    shards = (os.path.join(os.path.dirname(name), shard) for shard in index.shards_named_by(name))
    return {os.path.realpath(file) for file in (name, *shards)}


def _main_file(path: PathLike) -> str:
    name = os.fsdecode(path)
    return folders.checkpoint_in(name) if os.path.isdir(name) else name


def _examine(file: BinaryIO, name: str) -> Source:
    kind, file_size = format_of(file), os.fstat(file.fileno()).st_size
    if kind == "index":
        return shards.examine(file, name)
    if kind == "npz":
        from mxstore.formats import npz  # Late, as zipfile is slow to import.

        return npz.examine(file)
    if kind == "npy":
        header = npy.read_header(file, file_size, _split(name)[0])
    else:
        header = safetensors.read_header(file, file_size)
    read = functools.partial(read_plain, file.fileno(), header.entries)
    return Source(header.entries, header.metadata, read)


def _make_header(
    extension: str, tensors: dict[str, Tensor], metadata: Mapping[str, str]
) -> tuple[bytes, list[Entry]]:
    if extension != ".npy":
        return safetensors.make_header(tensors, metadata)
    if len(tensors) != 1:
        raise ValueError(
            f"an .npy file holds one array, not {len(tensors)}: use .safetensors or .npz"
        )
    if metadata:
        raise ValueError("an .npy file cannot hold metadata: use .safetensors")
    [(name, tensor)] = tensors.items()
    return npy.make_header(name, tensor)


def _as_tensors(arrays: object) -> dict[str, Tensor]:
    if not isinstance(arrays, Mapping):
        raise TypeError(
            f"this format takes a dict of names to tensors, not {type(arrays).__name__}: "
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


def _split(name: str) -> tuple[str, str]:
    stem, extension = os.path.splitext(os.path.basename(name))
    return stem, extension.lower()


def _ignore(done: int, total: int) -> None:
    pass
