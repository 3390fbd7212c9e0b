"""Records transfers: totals for each stack and direction, and the largest one by one."""

from __future__ import annotations

import heapq
import threading

from mxstore.profiler.recorder import Recorder
from mxstore.profiler.recording import Route, TransferRow
from mxstore.tensors.tensor import Tensor

KEPT = 4096


class TransferLog:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._lock = threading.RLock()
        self._routes: dict[tuple[int, str, str], tuple[int, int, int]] = {}
        self._largest: list[tuple[int, int, TransferRow]] = []  # A heap; the latest go first.

    def observe(self, dst: Tensor, src: Tensor, start: int, end: int) -> None:
        if dst.device.is_host and src.device.is_host:
            return
        route = (self._recorder.current_stack(), src.device.name, dst.device.name)
        nbytes = (src if dst.device.is_host else dst).nbytes  # As it is on the device.
        row = TransferRow(
            *route,
            nbytes,
            max(0, start - self._recorder.origin),
            end - start,
            threading.get_native_id(),
        )
        with self._lock:
            count, total, duration = self._routes.get(route, (0, 0, 0))
            self._routes[route] = (count + 1, total + nbytes, duration + row.duration)
            keep = heapq.heappush if len(self._largest) < KEPT else heapq.heappushpop
            keep(self._largest, (nbytes, -start, row))

    def rows(self) -> tuple[list[TransferRow], list[Route]]:
        with self._lock:
            largest, routes = self._largest.copy(), self._routes.copy()
        return (
            sorted((row for _, _, row in largest), key=lambda row: row.start),
            [Route(*route, *totals) for route, totals in routes.items()],
        )
