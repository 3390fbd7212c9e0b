"""How close to memory speed are copies to a device that change layout or dtype?"""

from __future__ import annotations

import ctypes
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import median
from typing import Any

import ml_dtypes
import numpy as np
import torch

import mxstore as mxs
from bench.errors import BenchError
from bench.harness.figures import at_least, ratio
from bench.harness.options import Options
from bench.harness.rounds import interleave
from bench.harness.tables import print_heading, print_table
from bench.harness.timing import Fastest

SHAPE = (4096, 4096)
ARMS = ["mxstore", "torch", "numpy", "memcpy"]
DTYPES = {"float32": np.float32, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16}


@dataclass(frozen=True)
class Copy:
    source: str = "float32"
    result: str = "float32"
    transposed: bool = False
    allocates: bool = False
    target: float | None = None

    @property
    def nbytes(self) -> int:
        """The mean of the bytes read and the bytes written."""
        itemsizes = sum(np.dtype(DTYPES[name]).itemsize for name in (self.source, self.result))
        return SHAPE[0] * SHAPE[1] * itemsizes // 2


CASES = {
    "transposed": Copy(transposed=True, target=2.5),
    "transposed-to": Copy(transposed=True, allocates=True, target=2.5),
    "contiguous": Copy(),
    "to-float16": Copy(result="float16"),
    "to-bfloat16": Copy(result="bfloat16"),
    "from-float16": Copy(source="float16"),
    "from-bfloat16": Copy(source="bfloat16"),
}


def aligned(dtype: str) -> np.ndarray:
    return mxs.empty(SHAPE, DTYPES[dtype]).numpy()


def as_torch(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(array.view(np.uint8)).view(getattr(torch, array.dtype.name))


def memcpy(workers: ThreadPoolExecutor, threads: int, dst: int, src: int, nbytes: int) -> None:
    share = nbytes // threads
    others = [
        workers.submit(ctypes.memmove, dst + index * share, src + index * share, share)
        for index in range(threads - 1)
    ]
    done = share * (threads - 1)
    ctypes.memmove(dst + done, src + done, nbytes - done)
    for other in others:
        other.result()


def mxstore_timer(case: Copy, source: np.ndarray) -> Fastest:
    src = source.T if case.transposed else source
    if case.allocates:
        statement = "tensor.to('interpreter', layout='C')"
        namespace: dict[str, Any] = {"tensor": mxs.astensor(src)}
        dst = eval(statement, namespace)
    else:
        statement = "copy(dst, src)"
        dst = mxs.zeros(SHAPE, DTYPES[case.result], "interpreter")
        namespace = {"copy": mxs.copy, "dst": dst, "src": src}
        eval(statement, namespace)
    arrived = dst.to("host").numpy()
    expected = src.astype(DTYPES[case.result], order="C")
    if not arrived.flags.c_contiguous or arrived.tobytes() != expected.tobytes():
        raise BenchError(f"`{statement}` and NumPy disagree on {case}")
    return Fastest([statement], namespace)


def timer(arm: str, case: Copy, source: np.ndarray, workers: ThreadPoolExecutor) -> Fastest:
    view = ".T" if case.transposed else ""
    if arm == "mxstore":
        return mxstore_timer(case, source)
    if arm == "numpy":
        namespace: dict[str, Any] = {"np": np, "dst": aligned(case.result), "src": source}
        return Fastest([f"np.copyto(dst, src{view}, 'unsafe')"], namespace)
    if arm == "torch":
        # Huge pages help some copies and hurt others, so PyTorch gets to try both kinds of memory.
        dst, src = as_torch(aligned(case.result)), as_torch(source)
        namespace = {"dst": dst, "src": src, "own_dst": dst.clone(), "own_src": src.clone()}
        return Fastest([f"dst.copy_(src{view})", f"own_dst.copy_(own_src{view})"], namespace)
    namespace = {"memcpy": memcpy, "workers": workers, "dst": aligned("float32")}
    namespace["src"] = aligned("float32")
    namespace["src"].fill(1)
    return Fastest(
        [
            f"memcpy(workers, {threads}, dst.ctypes.data, src.ctypes.data, {case.nbytes})"
            for threads in {1, mxs.get_num_threads()}
        ],
        namespace,
    )


def run(options: Options) -> None:
    threads = mxs.get_num_threads()
    torch.set_num_threads(threads)
    print_heading(
        "transfer",
        "A 4096x4096 array into a C-ordered tensor on the interpreter device: `mxs.copy`, or "
        "`Tensor.to`, which also allocates, in the row transposed-to. The peers always copy into "
        f"a live host buffer. mxstore, PyTorch and memcpy may use {threads} threads; NumPy has "
        "one. GB/s counts the mean of the bytes read and written, and memcpy moves that many.",
    )
    arms = options.select_arms(ARMS, always=["mxstore"])
    values = np.random.default_rng(0).standard_normal(SHAPE, dtype=np.float32)
    sources = {dtype: aligned(dtype) for dtype in DTYPES}
    for source in sources.values():
        source[...] = values
    rows = []
    with ThreadPoolExecutor(threads) as workers:
        for name in options.select_cases(CASES):
            case = CASES[name]
            timers = {arm: timer(arm, case, sources[case.source], workers) for arm in arms}
            seconds = interleave({name: timers}, options.rounds)[name]
            row: dict[str, object] = {"copy": name}
            for arm in arms:
                row[f"{arm} GB/s"] = f"{case.nbytes / median(seconds[arm]) / 1e9:.1f}"
            leads = {peer: ratio(seconds[peer], seconds["mxstore"]) for peer in arms[1:]}
            row |= {f"over {peer}": lead for peer, lead in leads.items()}
            if case.target and "torch" in leads:
                row["target over torch"] = at_least(case.target, leads["torch"].value)
            rows.append(row)
    print_table(rows)
