"""Targets: the files that `mxstore.load` reads, against their reference readers."""

from __future__ import annotations

import functools
import io
import json
import re
import tracemalloc
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import safetensors
from loaded_arrays import contents

import mxstore as mxs
from fuzz.mutations import in_fields, in_header, in_json, in_tokens
from fuzz.refusals import check_message
from fuzz.targets import Target
from mxstore.formats.safetensors import DTYPE_NAMES

Arrays = dict[str, Any]

MOST_BYTES = 32 << 20  # 16 KiB may honestly inflate to half of this.
INDEX = "model.safetensors.index.json"
ARRAYS = {
    "weight": np.arange(6, dtype="f4").reshape(2, 3),
    "größe": np.asfortranarray(np.arange(6, dtype=">i2").reshape(3, 2)),
    "scalar": np.array(True),
    "empty": np.empty((0, 2), "c8"),
}
# Why a file that the reference reads may be refused all the same.
STRICTER_THAN_SAFETENSORS = "duplicate name|is impossible|packed into parts|lacks a dtype"
STRICTER_THAN_NPY = "tensors hold|untyped bytes|several arrays|the shape of|truncated: the array"
# NumPy may take many seconds over these, and then repair them.
NOT_FOR_NUMPY = "not a Python literal"


def load(path: Path, *, refusal: Any = mxs.FormatError) -> Arrays | Exception:
    """Read and mapped alike, within MOST_BYTES, and with nothing kept after an error."""
    outcomes: list[Arrays | Exception] = []
    for mmap in (False, True):
        mxs.reset_peak()
        before = mxs.stats().bytes_in_use
        tracemalloc.start()
        try:
            outcomes.append(mxs.load(path, mmap=mmap))
        except refusal as error:
            if not isinstance(error, OSError):  # That has the whole path.
                check_message(error)
            assert mxs.stats().bytes_in_use <= before
            return error
        finally:
            _, traced = tracemalloc.get_traced_memory()
            tracemalloc.stop()
            assert traced + mxs.stats().peak_bytes_in_use - before < MOST_BYTES
    assert contents(outcomes[0]) == contents(outcomes[1])
    return outcomes[0]


def written(path: Path, data: bytes) -> Path:
    path.unlink(missing_ok=True)  # It may still be mapped.
    path.write_bytes(data)
    return path


def saved(path: Path, tensors: Any, **options: Any) -> bytes:
    path.unlink(missing_ok=True)  # Replacing a file would wait for the disk.
    mxs.save(path, tensors, **options)
    return path.read_bytes()


def by_safetensors(data: bytes) -> Arrays:
    return {
        name: np.frombuffer(field["data"], DTYPE_NAMES[field["dtype"]]).reshape(field["shape"])
        for name, field in safetensors.deserialize(data)
    }


def by_numpy(data: bytes) -> Arrays:
    loaded = np.load(io.BytesIO(data))
    arrays = {"input": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    return {
        name: array.astype(array.dtype.newbyteorder("="))
        for name, array in arrays.items()
        if isinstance(array, np.ndarray)
    }


def succeeds(read: Callable[[], object]) -> bool:
    try:
        read()
    except Exception:
        return False
    return True


def quietly(check: Callable[[bytes, Path], bool]) -> Callable[[bytes, Path], bool]:
    """NumPy warns of headers from Python 2, and Python of odd escapes in them."""

    def checked(data: bytes, folder: Path) -> bool:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return check(data, folder)

    return checked


def safetensors_seeds(folder: Path) -> list[bytes]:
    narrow = {"x": np.ones(2, ml_dtypes.bfloat16), "y": np.ones(3, ml_dtypes.float8_e5m2)}
    path = folder / "seed.safetensors"
    return [saved(path, ARRAYS, metadata={"step": "7"}), saved(path, narrow), saved(path, {})]


def check_safetensors(data: bytes, folder: Path) -> bool:
    path = written(folder / "input", data)
    tensors = load(path)
    is_sound = succeeds(lambda: safetensors.deserialize(data))
    if isinstance(tensors, Exception):
        assert not is_sound or re.search(STRICTER_THAN_SAFETENSORS, str(tensors)), tensors
        return False
    if is_sound:
        assert contents(tensors) == contents(by_safetensors(data))
    again, metadata = folder / "again.safetensors", mxs.load_metadata(path)
    assert contents(by_safetensors(saved(again, tensors, metadata=metadata))) == contents(tensors)
    assert mxs.load_metadata(again) == metadata
    return True


def npy_seeds(folder: Path) -> list[bytes]:
    seeds = [saved(folder / "seed.npy", array) for array in ARRAYS.values()]
    for version in [(1, 0), (2, 0), (3, 0)]:
        file = io.BytesIO()
        np.lib.format.write_array(file, ARRAYS["größe"], version)
        seeds.append(file.getvalue())
    return seeds


def check_npy(data: bytes, folder: Path) -> bool:
    tensors = load(written(folder / "input", data))
    if isinstance(tensors, Exception):
        if not re.search(f"{STRICTER_THAN_NPY}|{NOT_FOR_NUMPY}", str(tensors)):
            assert not succeeds(lambda: np.lib.format.read_array(io.BytesIO(data))), tensors
        return False
    if not data.startswith(np.lib.format.MAGIC_PREFIX):
        return False
    if data[6] < 3 or succeeds(lambda: by_numpy(data)):  # NumPy is stricter with version 3.
        assert contents(tensors) == contents(by_numpy(data))
    assert contents(by_numpy(saved(folder / "again.npy", tensors))) == contents(tensors)
    return True


def npz_seeds(folder: Path) -> list[bytes]:
    seeds = [saved(folder / "seed.npz", ARRAYS, metadata={"step": "7"})]
    for write in (np.savez, np.savez_compressed):
        file = io.BytesIO()
        write(file, a=ARRAYS["größe"], b=np.zeros(20))
        seeds.append(file.getvalue())
    return [*seeds, saved(folder / "seed.npz", {})]


def check_npz(data: bytes, folder: Path) -> bool:
    path = written(folder / "input", data)
    tensors = load(path)
    if isinstance(tensors, Exception) or not data.startswith(b"PK"):
        return False
    if succeeds(lambda: by_numpy(data)):
        assert contents(tensors) == contents(by_numpy(data))
    again, metadata = folder / "again.npz", mxs.load_metadata(path)
    assert contents(by_numpy(saved(again, tensors, metadata=metadata))) == contents(tensors)
    assert mxs.load_metadata(again) == metadata
    return True


def check_npz_member(data: bytes, folder: Path) -> bool:
    """The input is put in an archive with the right checksums, once stored and once deflated."""
    verdicts = []
    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        file = io.BytesIO()
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr(zipfile.ZipInfo("input.npy"), data, method)
        verdicts.append(check_npz(file.getvalue(), folder))
    assert verdicts[0] == verdicts[1]
    return verdicts[0]


def index_seeds(folder: Path) -> list[bytes]:
    seed = saved(folder / INDEX, ARRAYS, metadata={"step": "7"}, max_shard_size=24)
    return [seed, seed.decode().encode("utf-16")]


def check_index(data: bytes, folder: Path) -> bool:
    path = written(folder / "input", data)
    tensors = load(path, refusal=(mxs.FormatError, OSError))  # A shard may be missing.
    if isinstance(tensors, Exception) or not succeeds(lambda: json.loads(data)):
        return False
    assert list(tensors) == list(json.loads(data)["weight_map"])
    for name, found in contents(tensors).items():
        assert found == _native_contents()[name]
    assert all(isinstance(value, str) for value in mxs.load_metadata(path).values())
    return True


@functools.cache
def _native_contents() -> Any:
    return contents({name: x.astype(x.dtype.newbyteorder("=")) for name, x in ARRAYS.items()})


TARGETS = {
    "safetensors": Target(safetensors_seeds, quietly(check_safetensors), in_header(in_json, 0, 8)),
    "npy": Target(npy_seeds, quietly(check_npy), in_header(in_tokens, 8, 2)),
    "npz": Target(npz_seeds, quietly(check_npz), in_fields),
    "npz-member": Target(npy_seeds, quietly(check_npz_member), in_header(in_tokens, 8, 2)),
    "index": Target(index_seeds, quietly(check_index), in_json),
}
