"""How do transfers to a GPU, and its allocator, compare with PyTorch's on the same card?"""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from safetensors.numpy import save_file
from safetensors.torch import load_file

import mxstore as mxs
from bench.errors import BenchError
from bench.harness.figures import at_least, duration, ratio
from bench.harness.options import Options
from bench.harness.rounds import interleave
from bench.harness.tables import print_heading, print_table
from bench.harness.timing import Fastest

SIDE = 8192  # 256 MiB of float32.
REPEATS = 7
ARMS = ["mxstore", "torch", "link"]
# For each: mxstore's statement, PyTorch's, and the target over PyTorch.
COPIES = {
    "upload": ("ours.to('cuda')", "theirs.to('cuda')", 1.5),
    "upload-transposed-bfloat16": (
        "ours.T.to('cuda', dtype='bfloat16', layout='C')",
        "theirs.T.to('cuda').to(torch.bfloat16, memory_format=torch.contiguous_format)",
        None,
    ),
    "download": ("ours_there.to('host')", "theirs_there.cpu()", None),
    "transpose-on-gpu": ("ours_there.T.to(layout='C')", "theirs_there.T.contiguous()", None),
    "upload-1KiB": ("ours_small.to('cuda')", "theirs_small.to('cuda')", None),
}
LINKS = {"upload": "theirs_there.copy_(pinned)", "download": "pinned.copy_(theirs_there)"}
LINK_TARGET = 0.8
# Layers and width. The weights are random, in GPT-2's shapes.
CHECKPOINTS = {"load-distilgpt2": (6, 768), "load-gpt2-large": (36, 1280)}
ALLOCATIONS = {"empty-1KiB": 1 << 10, "empty-1MiB": 1 << 20, "empty-256MiB": 256 << 20}
CASES = [*COPIES, *CHECKPOINTS, *ALLOCATIONS]


def timer(statement: str, names: dict[str, Any]) -> Callable[[], float]:
    """The median of a few runs, each until the GPU is idle, with the result freed outside it."""
    code = compile(statement, statement, "eval")

    def once() -> float:
        started = time.perf_counter()
        result = eval(code, names)
        torch.cuda.synchronize()
        elapsed = time.perf_counter() - started
        del result
        return elapsed

    once()
    return lambda: median(once() for _ in range(REPEATS))


def require_same(name: str, ours: mxs.Tensor, theirs: torch.Tensor) -> None:
    if not torch.equal(ours.torch(), theirs):
        raise BenchError(f"mxstore and PyTorch disagree on {name}")


def write_checkpoint(path: Path, layers: int, width: int) -> None:
    shapes = {"wte": (50257, width), "wpe": (1024, width)}
    parts = {"attention": (1, 3), "projection": (1, 1), "up": (1, 4), "down": (4, 1)}
    for layer in range(layers):
        for part, (rows, columns) in parts.items():
            shapes[f"h.{layer}.{part}.weight"] = (rows * width, columns * width)
            shapes[f"h.{layer}.{part}.bias"] = (columns * width,)
        shapes |= {f"h.{layer}.norm.{index}": (width,) for index in range(4)}
    rng = np.random.default_rng(0)
    save_file({name: rng.random(shape, np.float32) for name, shape in shapes.items()}, path)


def compare(
    name: str, timers: dict[str, Callable[[], float]], target: float | None, rounds: int
) -> dict[str, object]:
    seconds = interleave({name: timers}, rounds)[name]
    lead = ratio(seconds["torch"], seconds["mxstore"])
    row: dict[str, object] = {"work": name}
    row |= {arm: duration(seconds[arm]) for arm in ("mxstore", "torch")}
    row |= {"over torch": lead, "target": at_least(target, lead.value) if target else ""}
    if "link" in seconds:
        row["pinned link"] = f"{4 * SIDE * SIDE / median(seconds['link']) / 1e9:.1f} GB/s"
        row["of the link"] = share = ratio(seconds["link"], seconds["mxstore"])
        row["link target"] = at_least(LINK_TARGET, share.value) if target else ""
    return row


def copy_rows(options: Options) -> list[dict[str, object]]:
    theirs = torch.rand(SIDE, SIDE)
    names = {"theirs": theirs, "theirs_there": theirs.cuda(), "theirs_small": theirs[0, :256]}
    names |= {"ours": mxs.astensor(theirs), "ours_small": mxs.astensor(theirs[0, :256])}
    names |= {"ours_there": mxs.transfer(theirs, "cuda"), "pinned": theirs.pin_memory()}
    names["torch"] = torch
    rows = []
    for name in options.select_cases(COPIES):
        ours, peers, target = COPIES[name]
        timers = {"mxstore": timer(ours, names), "torch": timer(peers, names)}
        if name in LINKS:
            timers["link"] = timer(LINKS[name], names)
        rows.append(compare(name, timers, target, options.rounds))
        require_same(name, eval(ours, names), eval(peers, names))
    return rows


def checkpoint_row(name: str, options: Options) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.safetensors")
        write_checkpoint(path, *CHECKPOINTS[name])
        names = {"load": mxs.load, "load_file": load_file, "path": path}
        timers = {
            "mxstore": timer("load(path, 'cuda')", names),
            "torch": timer("load_file(path, device='cuda')", names),
        }
        row = compare(name, timers, 1.5, options.rounds)
        loaded = mxs.load(path, "cuda")
        for key, expected in load_file(path, device="cuda").items():
            require_same(key, loaded[key], expected)
    return row


def allocation_row(name: str, options: Options) -> dict[str, object]:
    names = {"mxs": mxs, "torch": torch, "length": ALLOCATIONS[name] // 4, "f4": np.dtype("f4")}
    timers = {
        "mxstore": Fastest(["mxs.empty(length, f4, 'cuda')"], names),
        "torch": Fastest(["torch.empty(length, device='cuda')"], names),
    }
    return compare(name, dict(timers), 1, options.rounds)


def run(options: Options) -> None:
    if not torch.cuda.is_available():
        print_heading("cuda", "Not run: this PyTorch sees no GPU.")
        return
    print_heading(
        "cuda",
        f"{mxs.device('cuda').model}. Copies are of 256 MiB of pageable memory, on up to "
        f"{mxs.get_num_threads()} threads. Files are in the page cache, and both allocators are "
        "warm. The link is PyTorch's copy of pinned memory.",
    )
    rows = copy_rows(options)
    rows += [checkpoint_row(name, options) for name in options.select_cases(CHECKPOINTS)]
    rows += [allocation_row(name, options) for name in options.select_cases(ALLOCATIONS)]
    print_table(rows)
