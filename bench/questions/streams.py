"""What do transfers cost beyond their copying, and how much of a link's time can be hidden?"""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterable
from functools import partial
from statistics import median
from typing import Any

import jax
import numpy as np
import torch

import mxstore as mxs
from bench.errors import BenchError
from bench.harness.figures import at_least, duration, ratio
from bench.harness.options import Options
from bench.harness.rounds import interleave
from bench.harness.tables import print_heading, print_table
from bench.harness.timing import Fastest

ARMS = ["mxstore", "torch", "jax"]
TREE_LEAVES = 1000
LARGE_BYTES = 64 << 20
BATCH_BYTES = 4 << 20
BATCHES = 50
SLEEP_SECONDS = 0.01

# Each statement leaves its data in `out`.
SMALL = {
    "Tensor.to": "out = tensor.to(device)",
    "mxs.copy of a Tensor": "copy(slot, tensor); out = slot",
    "mxs.copy of an ndarray": "copy(slot, array); out = slot",
    "mxs.transfer of an ndarray": "out = transfer(array, device)",
}
LARGE = {
    "mxs.copy, host to host": "copy(host_slot, array); out = host_slot",
    "mxs.copy": "copy(slot, array); out = slot",
    "mxs.copy on a stream": "copy(slot, array, stream=stream); stream.synchronize(); out = slot",
    "mxs.transfer": "out = transfer(array, device)",
    "mxs.transfer on a stream": (
        "out = transfer(array, device, stream=stream); stream.synchronize()"
    ),
    "mxs.copy, back to the host": "copy(host_slot, resident); out = host_slot",
}


def values(nbytes: int) -> np.ndarray:
    array = mxs.empty(nbytes // 4, "float32").numpy()
    np.random.default_rng(0).random(dtype=np.float32, out=array)
    return array


def checked_timer(statement: str, array: np.ndarray, shared: dict[str, Any]) -> Fastest:
    """Times `statement`, once it has been seen to deliver the array."""
    for slot in ("slot", "host_slot"):
        mxs.copy(shared[slot], np.float32(0))
    trial = dict(shared)
    exec(statement, trial)
    if not np.array_equal(trial["out"].to("host").numpy(), array):
        raise BenchError(f"`{statement}` did not deliver its data")
    return Fastest([statement], shared)


def namespace(array: np.ndarray) -> dict[str, Any]:
    device = mxs.InterpreterDevice()
    return {
        "array": array,
        "tensor": mxs.astensor(array),
        "resident": mxs.transfer(array, device),
        "slot": mxs.empty(array.shape, array.dtype, device),
        "host_slot": mxs.empty(array.shape, array.dtype),
        "device": device,
        "stream": device.stream(),
        "copy": mxs.copy,
        "transfer": mxs.transfer,
    }


def small(peers: list[str], rounds: int) -> None:
    array = values(64).copy()
    shared = namespace(array)
    timers = {call: checked_timer(statement, array, shared) for call, statement in SMALL.items()}
    if "torch" in peers:
        names = {"clone": torch.clone, "tensor": torch.tensor(array)}
        timers["torch"] = Fastest(["out = clone(tensor)", "out = tensor.clone()"], names)
    if "jax" in peers:
        names = {"put": jax.device_put, "array": array}
        timers["jax"] = Fastest(["out = put(array).block_until_ready()"], names)
    seconds = interleave({"small": timers}, rounds)["small"]
    print("\n64 bytes, synchronously, against `torch.clone` and `jax.device_put`:")
    rows = []
    for call in SMALL:
        leads = {peer: ratio(seconds[peer], seconds[call]) for peer in peers}
        row: dict[str, object] = {"call": call, "mxstore": duration(seconds[call])}
        row |= {peer: duration(seconds[peer]) for peer in peers}
        row |= {f"over {peer}": lead for peer, lead in leads.items()}
        if "torch" in leads:
            row["target over torch"] = at_least(1, leads["torch"].value)
        rows.append(row)
    print_table(rows)


def tree(peers: list[str], rounds: int) -> None:
    rows = values(64 * TREE_LEAVES).reshape(TREE_LEAVES, -1)
    arrays = {f"leaf{index}": leaf.copy() for index, leaf in enumerate(rows)}
    names = {"mxs": mxs, "jax": jax, "tree": arrays, "device": mxs.InterpreterDevice()}
    moved = mxs.transfer(arrays, names["device"])
    if not all(np.array_equal(moved[key].to("host").numpy(), arrays[key]) for key in arrays):
        raise BenchError("mxs.transfer did not deliver the tree")
    timers = {"mxstore": Fastest(["mxs.transfer(tree, device)"], names)}
    if "jax" in peers:
        # Not waiting for the result can only favour JAX.
        timers["jax"] = Fastest(["jax.device_put(tree)"], names)
    seconds = interleave({"tree": timers}, rounds)["tree"]
    print(f"\nA dict of {TREE_LEAVES:,} arrays of 64 bytes, against `jax.device_put`:")
    row: dict[str, object] = {arm: duration(samples) for arm, samples in seconds.items()}
    if "jax" in peers:
        lead = ratio(seconds["jax"], seconds["mxstore"])
        row |= {"over jax": lead, "target": at_least(10, lead.value)}
    print_table([row])


def large(peers: list[str], rounds: int) -> None:
    array = values(LARGE_BYTES)
    shared = namespace(array)
    timers = {call: checked_timer(statement, array, shared) for call, statement in LARGE.items()}
    seconds = interleave({"large": timers}, rounds)["large"]
    print(f"\n{LARGE_BYTES >> 20} MiB, with the wait for the stream included:")
    baseline = next(iter(LARGE))
    rows = []
    for call, samples in seconds.items():
        row: dict[str, object] = {
            "call": call,
            "GB/s": f"{array.nbytes / median(samples) / 1e9:.1f}",
        }
        if call != baseline:
            share = ratio(seconds[baseline], samples)
            row |= {"of host to host": share, "target": at_least(0.95, share.value)}
        rows.append(row)
    print_table(rows)


def epoch(batches: Callable[[], Iterable[object]], compute: Callable[[], object]) -> float:
    started = time.perf_counter()
    for _ in batches():
        compute()
    return time.perf_counter() - started


def hiding(kind: str, compute: Callable[[], object], rounds: int) -> dict[str, object]:
    batch = values(BATCH_BYTES)
    batches = partial(itertools.repeat, batch, BATCHES)
    link_seconds = median(epoch(batches, compute) for _ in range(3))
    device = mxs.InterpreterDevice(bandwidth=int(BATCHES * BATCH_BYTES / link_seconds))
    loops = {
        "compute alone": batches,
        "transfer, then compute": lambda: (mxs.transfer(each, device) for each in batches()),
        "prefetch": lambda: mxs.prefetch(batches(), device),
    }
    timers = {name: partial(epoch, loop, compute) for name, loop in loops.items()}
    seconds = interleave({kind: timers}, rounds)[kind]
    hidden = [
        100 * (1 - (overlapped - alone) / link_seconds)
        for overlapped, alone in zip(seconds["prefetch"], seconds["compute alone"], strict=True)
    ]
    return {
        "compute": kind,
        "link": duration([link_seconds]),
        **{name: duration(samples) for name, samples in seconds.items()},
        "hidden": f"{median(hidden):.1f}% ({min(hidden):.1f}-{max(hidden):.1f})",
        "target": at_least(90, median(hidden), "%"),
    }


def prefetch(peers: list[str], rounds: int) -> None:
    angles = values(8 << 20).astype(np.float64)
    computes = {
        "sleep, as for an accelerator": partial(time.sleep, SLEEP_SECONDS),
        "numpy.sin, on one core": partial(np.sin, angles, np.empty_like(angles)),
    }
    rows = [hiding(kind, compute, rounds) for kind, compute in computes.items()]
    print(
        f"\n{BATCHES} batches of {BATCH_BYTES >> 20} MiB over a link set to take as long as "
        "the compute. All that `prefetch` adds to the compute alone counts as not hidden, the wait "
        "for the first batch included:"
    )
    print_table(rows)


CASES = {"small": small, "tree": tree, "large": large, "prefetch": prefetch}


def run(options: Options) -> None:
    print_heading(
        "streams",
        "Transfers from the host to an interpreter device, which has no link model except in the "
        "last table. The peers work on the CPU.",
    )
    peers = options.select_arms(ARMS, always=["mxstore"])[1:]
    for name in options.select_cases(CASES):
        CASES[name](peers, options.rounds)
