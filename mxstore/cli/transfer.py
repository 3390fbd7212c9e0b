"""`mxstore transfer`: a checkpoint goes to a device and back."""

from __future__ import annotations

import argparse
import functools
import os
import tempfile
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import mxstore
from mxstore import Device, Tensor
from mxstore.cli.arguments import UsageError, checked_by
from mxstore.cli.output import say, show_table
from mxstore.cli.overflow import overflowed
from mxstore.cli.progress import progress_bar
from mxstore.dtypes import as_float_dtype
from mxstore.formats.atomic import check_writable
from mxstore.formats.files import files_of, open_checkpoint, read_tensors, write_tensors
from mxstore.formats.pieces import Progress
from mxstore.formats.sources import Request
from mxstore.profiler.reports.terminal import print_report
from mxstore.sizes import format_size, parse_size
from mxstore.wording import counted

_NAMES_SHOWN = 10


class _Stage(NamedTuple):
    title: str
    nbytes: int
    seconds: float


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        metavar="FILE",
        help="a safetensors, .npy or .npz file, an index of shards, or a model's folder",
    )
    parser.add_argument(
        "--to",
        metavar="DEVICE",
        type=checked_by(mxstore.device),
        default="interpreter",
        help="where the tensors go: interpreter, host or shared (default: %(default)s)",
    )
    parser.add_argument(
        "--dtype",
        metavar="FLOAT_DTYPE",
        type=checked_by(as_float_dtype),
        help="cast the floating-point tensors to this type, such as bfloat16",
    )
    parser.add_argument(
        "--out",
        metavar="FILE",
        help="write the tensors that come back here: as .npy or .npz, as shards if the name ends "
        "in .index.json, or else as safetensors",
    )
    parser.add_argument(
        "--max-shard-size",
        metavar="SIZE",
        type=checked_by(parse_size),
        help="the most that one shard of --out holds (default: 5GB)",
    )


def execute(options: argparse.Namespace) -> None:
    if options.max_shard_size is not None and options.out is None:
        raise UsageError("--max-shard-size needs --out, with a name that ends in .index.json")
    with mxstore.profile() as profile:
        round_trip(options.file, options.to, options.dtype, options.out, options.max_shard_size)
    show_profile(profile)


def show_profile(profile: mxstore.Profile) -> None:
    say("")
    print_report([profile.recording])


def round_trip(
    path: str,
    device: Device,
    dtype: np.dtype[Any] | None,
    out: str | None,
    max_shard_size: int | None = None,
) -> None:
    """Reads `path`, moves it to `device` and back, writes `out` if given, and prints a report."""
    host = mxstore.device("host")
    with open_checkpoint(path) as source:
        metadata, request = source.metadata, Request(host, dtype, mmap=False)
        dtypes = {entry.name: request.dtype_for(entry) for entry in source.entries}
    if out is not None:
        _check_output(out, dtypes, metadata, max_shard_size)
    tensors: dict[str, Tensor] = {}
    # With nowhere to go, the cast comes as the file is read, so that no tensor is there twice.
    read_as = dtype if device is host else None
    stages = [
        _run_stage(
            "read",
            lambda bar: tensors.update(read_tensors(path, float_dtype=read_as, progress=bar)),
        )
    ]
    if device is not host:
        stages.append(_run_stage(f"to {device}", lambda bar: _move(tensors, device, dtype, bar)))
        stages.append(_run_stage("to host", lambda bar: _move(tensors, host, None, bar)))
    spoiled: list[str] = []
    if dtype is not None:
        with open_checkpoint(path) as source:
            stages.append(
                _run_stage("check", lambda bar: spoiled.extend(overflowed(source, tensors, bar)))
            )
    if spoiled and out is not None and files_of(out) & files_of(path):
        raise ValueError(
            f"not replacing {out}, which is the input: {_describe_overflow(spoiled, dtype)}. "
            "Choose a dtype with a wider range, or another --out"
        )
    with warnings.catch_warnings(record=True) as cautions:
        if out is not None:
            write = functools.partial(
                write_tensors, out, tensors, metadata=metadata, max_shard_size=max_shard_size
            )
            stages.append(_run_stage("write", lambda bar: write(progress=bar)))
    count = counted(len(tensors), "tensor")
    say(f"{path}: {count}" + ("" if dtype is None else f", floating point cast to {dtype}"))
    if out is not None:
        say(f"Wrote {out}")
    if spoiled:
        say(f"Warning: {_describe_overflow(spoiled, dtype)}")
    for caution in cautions:
        say(f"Warning: {caution.message}")
    tensors.clear()
    _show_stages(stages)
    _show_devices([host] if device is host else [host, device])


def _describe_overflow(names: list[str], dtype: np.dtype[Any] | None) -> str:
    listed = ", ".join(map(repr, names[:_NAMES_SHOWN]))
    if len(names) > _NAMES_SHOWN:
        listed += f" and {len(names) - _NAMES_SHOWN:,} more"
    return f"the cast to {dtype} turns finite values into inf or NaN in {listed}"


def _check_output(
    out: str, dtypes: dict[str, np.dtype[Any]], metadata: dict[str, str], max_shard_size: int | None
) -> None:
    """Fails now if the path is unwritable, or its format cannot hold the tensors or metadata."""
    check_writable(out)
    sample = {name: mxstore.empty(0, dtype) for name, dtype in dtypes.items()}
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The real write gives them.
        trial = os.path.join(folder, os.path.basename(out))
        write_tensors(trial, sample, metadata=metadata, max_shard_size=max_shard_size)


def _move(
    tensors: dict[str, Tensor], device: Device, dtype: np.dtype[Any] | None, progress: Progress
) -> None:
    """Replaces the tensors one by one, so that each is freed as soon as it has moved."""
    done, total = 0, sum(tensor.nbytes for tensor in tensors.values())
    for name in tensors:
        progress(done, total)
        done += tensors[name].nbytes
        tensors[name] = mxstore.transfer(tensors[name], device, float_dtype=dtype)
    progress(done, total)


def _run_stage(title: str, work: Callable[[Progress], None]) -> _Stage:
    nbytes = 0
    with progress_bar(title) as draw:

        def progress(done: int, total: int) -> None:
            nonlocal nbytes
            nbytes = done
            draw(done, total)

        start = time.perf_counter()
        work(progress)
        return _Stage(title, nbytes, time.perf_counter() - start)


def _show_stages(stages: list[_Stage]) -> None:
    show_table(
        ["Stage", "Size", "Time", "Throughput"],
        [
            [title, format_size(nbytes), f"{seconds * 1e3:,.1f} ms", _rate(nbytes, seconds)]
            for title, nbytes, seconds in stages
        ],
    )


def _rate(nbytes: int, seconds: float) -> str:
    return f"{format_size(round(nbytes / seconds))}/s" if nbytes and seconds else "-"


def _show_devices(devices: list[Device]) -> None:
    rows = []
    for device in devices:
        stats = mxstore.stats(device)
        sizes = (
            stats.peak_bytes_in_use,
            stats.largest_alloc_size,
            stats.bytes_in_use,
            stats.bytes_reserved,
        )
        rows.append([str(device), f"{stats.num_allocs:,}", *map(format_size, sizes)])
    show_table(["Device", "Allocations", "Peak", "Largest", "In use", "Reserved"], rows)
