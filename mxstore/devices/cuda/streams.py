"""A stream that is also one of CUDA's."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from mxstore.devices import ordering
from mxstore.devices.cuda.driver import Context, DriverError, Handle
from mxstore.devices.cuda.lanes import run_on
from mxstore.devices.device import Device
from mxstore.devices.streams import Event, Stream


class CudaStream(Stream):
    """Its copies run on a CUDA stream of its own, onto which other libraries may queue too.

    A copy needs the host for as long as it lasts, so the stream's thread feeds it to CUDA in its
    turn. Holding the CUDA stream back until then, by a wait on a value, could deadlock: the driver
    does not see such a wait when it shares hardware queues or synchronizes by itself.
    """

    def __init__(self, device: Device, context: Context) -> None:
        super().__init__(device)
        self._native = Handle.stream(context)
        self._is_shared = False

    @property
    def handle(self) -> int:
        """The CUstream, which lasts as long as this object. It first waits for queued copies."""
        super().record().synchronize()
        self._is_shared = True
        return int(self._native.value)

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle

    def record(self) -> Event:
        """Returns an event that is done when everything queued so far, by any library, is."""
        self._follow_others()
        return super().record()

    def launch(
        self, fn: Callable[..., object], *, reads: Sequence[Any] = (), writes: Sequence[Any] = ()
    ) -> None:
        self._follow_others()
        super().launch(fn, reads=reads, writes=writes)

    def _carry(self, copy: Callable[[], object]) -> Callable[[], object]:
        return functools.partial(run_on, self._native, copy)

    def _follow_others(self) -> None:
        if not self._is_shared or self._is_idle():
            return
        context = self._native.context
        event = Handle.event(context)
        context.call("cuEventRecord", event.value, self._native.value)
        task = self._new_task("other libraries' work")
        task.work = lambda: context.call("cuEventSynchronize", event.value)
        ordering.submit(self._queue, task)

    def _is_idle(self) -> bool:
        try:
            self._native.context.call("cuStreamQuery", self._native.value)
        except DriverError:  # Not ready, or a failure that the wait will report.
            return False
        return True
