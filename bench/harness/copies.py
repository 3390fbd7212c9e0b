"""The contenders in a copy. Each one's result is checked against NumPy's before it is timed."""

from __future__ import annotations

import ctypes
import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cv2
import numpy as np
import torch

import mxstore as mxs
from bench.errors import BenchError
from bench.harness.settled import Settled
from bench.workloads.copies import Copy

MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
SCALE, OFFSET = (1 / (255 * DEVIATION)).reshape(3, 1, 1), (-MEAN / DEVIATION).reshape(3, 1, 1)
PERIOD = 1_000_003  # Of the source's values. A prime, so that no axis is in step with it.
OPENCV_PIXEL_SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)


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


def filled(shape: tuple[int, ...], dtype: str) -> np.ndarray:
    array = mxs.empty(shape, dtype).numpy()
    flat = array.reshape(-1)
    values = np.random.default_rng(0).standard_normal(min(PERIOD, flat.size), np.float32) * 20
    period = (values.astype(np.int32) if array.dtype.kind in "iu" else values).astype(array.dtype)
    for start in range(0, flat.size, PERIOD):
        flat[start : start + PERIOD] = period[: flat.size - start]
    return array


class Contest:
    """One copy's buffers, which all the arms share, and each arm's way to make it."""

    def __init__(self, case: Copy, workers: ThreadPoolExecutor) -> None:
        self.case = case
        self.workers = workers
        self.source = filled(case.shape, case.source)
        self.src = self.source[case.index].transpose(case.axes or range(len(case.shape)))
        self.dst = mxs.empty(self.src.shape, case.result or case.source).numpy()
        self.dst.view(np.uint8).fill(0)
        self.nbytes = (self.src.nbytes + self.dst.nbytes) // 2
        self.expected = self.src.astype(self.dst.dtype, order="C")
        if case.normalises:
            self.expected = self.expected * SCALE + OFFSET

    def timer(self, arm: str) -> Settled | None:
        """Returns None if the arm has no way to make this copy."""
        return getattr(self, f"time_{arm}")()

    def checked(self, *spellings: str, **namespace: Any) -> Settled:
        """The first spelling fills `self.dst`. Others are the same call on other memory."""
        self.dst.view(np.uint8).fill(0xA5)
        exec(spellings[0], dict(namespace))
        if not same_bytes(self.dst, self.expected):
            raise BenchError(f"`{spellings[0]}` and NumPy disagree on {self.case}")
        return Settled(spellings, namespace)

    def time_mxstore(self) -> Settled:
        extra = ", scale=scale, offset=offset" if self.case.normalises else ""
        names = {"dst": self.dst, "src": self.src, "scale": SCALE, "offset": OFFSET}
        return self.checked(f"copy(dst, src{extra})", copy=mxs.copy, **names)

    def time_numpy(self) -> Settled:
        statement = "copyto(dst, src, 'unsafe')" if self.case.result else "copyto(dst, src)"
        if self.case.normalises:
            statement += "; multiply(dst, scale, dst); add(dst, offset, dst)"
        names = {"dst": self.dst, "src": self.src, "scale": SCALE, "offset": OFFSET}
        functions = {"copyto": np.copyto, "multiply": np.multiply, "add": np.add}
        return Settled([statement], functions | names)

    def time_torch(self) -> Settled:
        names = {"scale": torch.from_numpy(SCALE), "offset": torch.from_numpy(OFFSET)}
        shared = as_torch(self.dst), as_torch(self.source)
        ways = []
        # Huge pages help some copies and hurt others, so PyTorch gets to try both kinds of memory.
        for prefix, (dst, source) in {
            "": shared,
            "own_": [each.clone() for each in shared],
        }.items():
            names[f"{prefix}dst"] = dst
            if any(stride < 0 for stride in self.src.strides):
                # PyTorch has no negative strides. Reversed channels are copied one by one.
                names[f"{prefix}src"] = source
                statement = "; ".join(
                    f"{prefix}dst[..., {channel}] = {prefix}src[..., {-1 - channel}]"
                    for channel in range(source.shape[-1])
                )
            else:
                names[f"{prefix}src"] = source[self.case.index].permute(
                    *(self.case.axes or range(source.ndim))
                )
                statement = f"{prefix}dst.copy_({prefix}src)"
            if self.case.normalises:
                statement += ".mul_(scale).add_(offset)"
            ways.append(statement)
        return self.checked(*ways, **names)

    def time_opencv(self) -> Settled | None:
        """`cv2.transpose` applies if the copy is one matrix transpose, of pixels that it knows."""
        shape, axes = self.case.shape, self.case.axes
        if axes is None or self.case.result or self.case.index != (...,):
            return None
        first = axes[0]
        end = axes.index(0) + first
        if axes != (*range(first, end), *range(first), *range(end, len(axes))) or first == 0:
            return None
        rows, columns = math.prod(shape[:first]), math.prod(shape[first:end])
        pixel = self.dst.nbytes // (rows * columns)
        if pixel not in OPENCV_PIXEL_SIZES:
            return None
        # It goes by a pixel's size alone.
        part = next(each for each in (np.int32, np.uint16, np.uint8) if pixel % each().nbytes == 0)
        src = self.source.reshape(-1).view(part).reshape(rows, columns, -1)
        dst = self.dst.reshape(-1).view(part).reshape(columns, rows, -1)
        return self.checked("transpose(src, dst)", transpose=cv2.transpose, dst=dst, src=src)

    def time_memcpy(self) -> Settled | None:
        if self.nbytes < 1 << 19:  # It would time ctypes.
            return None
        buffers = [
            each if each.nbytes >= self.nbytes else filled((self.nbytes,), "uint8")
            for each in (self.dst, self.source)
        ]
        dst, src = (each.ctypes.data for each in buffers)
        statements = [
            f"memcpy(workers, {threads}, {dst}, {src}, {self.nbytes})"
            for threads in {1, mxs.get_num_threads()}
        ]
        names = {"memcpy": memcpy, "workers": self.workers, "buffers": buffers}
        return Settled(statements, names)


def same_bytes(first: np.ndarray, second: np.ndarray) -> bool:
    return np.array_equal(*(each.reshape(-1).view(np.uint8) for each in (first, second)))
