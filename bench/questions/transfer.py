"""How close to memory speed is a transposing transfer to a device?"""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from statistics import median

import torch

import mxstore as mxs
from bench.errors import BenchError
from bench.harness.copies import Contest, same_bytes
from bench.harness.figures import at_least, ratio
from bench.harness.options import Options
from bench.harness.rounds import interleave
from bench.harness.settled import Settled
from bench.harness.tables import print_heading, print_table
from bench.workloads.copies import SWAP, Copy

MATRIX = Copy("float32", (4096, 4096), SWAP)
ARMS = ["mxstore", "torch", "numpy", "memcpy"]
CASES = {"transposed": "copy(dst, src)", "transposed-to": "tensor.to('interpreter', layout='C')"}
TARGET = 2.5


def mxstore_timer(statement: str, contest: Contest) -> Settled:
    dst = mxs.zeros(contest.dst.shape, contest.dst.dtype, "interpreter")
    names = {"copy": mxs.copy, "dst": dst, "src": contest.src, "tensor": mxs.astensor(contest.src)}
    made = eval(statement, dict(names))
    arrived = (dst if made is None else made).to("host").numpy()
    if not arrived.flags.c_contiguous or not same_bytes(arrived, contest.expected):
        raise BenchError(f"`{statement}` and NumPy disagree")
    return Settled([statement], names)


def run(options: Options) -> None:
    threads = mxs.get_num_threads()
    torch.set_num_threads(threads)
    print_heading(
        "transfer",
        "A transposed 4096x4096 float32 array into a C-ordered tensor on the interpreter device: "
        "`mxs.copy`, or `Tensor.to`, which also allocates, in the row transposed-to. The peers "
        f"always copy into a live host buffer. mxstore, PyTorch and memcpy may use {threads} "
        "threads; NumPy has one.",
    )
    arms = options.select_arms(ARMS, always=["mxstore"])
    rows = []
    with ThreadPoolExecutor(threads) as workers:
        contest = Contest(MATRIX, workers)
        peers = {arm: contest.timer(arm) for arm in arms[1:]}
        for name in options.select_cases(CASES):
            timers = {"mxstore": mxstore_timer(CASES[name], contest), **peers}
            seconds = interleave({name: timers}, options.rounds)[name]
            row: dict[str, object] = {"copy": name}
            for arm in arms:
                row[f"{arm} GB/s"] = f"{contest.nbytes / median(seconds[arm]) / 1e9:.1f}"
            leads = {peer: ratio(seconds[peer], seconds["mxstore"]) for peer in peers}
            row |= {f"over {peer}": lead for peer, lead in leads.items()}
            if "torch" in leads:
                row["target over torch"] = at_least(TARGET, leads["torch"].value)
            rows.append(row)
    print_table(rows)
