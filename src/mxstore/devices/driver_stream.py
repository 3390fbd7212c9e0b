"""A stream whose copies a device's driver runs, on a stream of its own."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from mxstore.devices.stream import Stream
from mxstore.devices.turns import driver_writes, start_unless_busy
from mxstore.memory.space import MemorySpace
from mxstore.memory.view import View
from mxstore.streams.jobs import Job, Work
from mxstore.system.forks import call_in_forked_child
from mxstore.system.native_threads import RLock

DriverEvent = TypeVar("DriverEvent")

# By its job's key, each unfinished copy that a driver has been given.
_started: dict[object, _DriverWork] = {}
_streams: weakref.WeakSet[DriverStream[Any]] = weakref.WeakSet()


class DriverStream(Stream, Generic[DriverEvent]):
    """The base class for a back end whose driver has streams and events.

    A copy goes to the driver on the calling thread, behind the driver's events of the copies that
    it must follow, so the host waits for none of them. Where it must follow work that no driver
    has, such as a launch or a pause, it is done in its turn as a synchronous copy would be.

    Args:
        device: The Device.
    """

    def __init__(self, device: MemorySpace) -> None:
        super().__init__(device)
        self._order = RLock()  # The driver must get the copies as they were queued.
        self._last_done: object = None  # The key of work that has run, but may not say so yet.
        _streams.add(self)

    def start_copy(self, dst: View, src: View) -> bool:
        """Gives a copy to the driver's stream, without waiting for it.

        Args:
            dst: What to write.
            src: What to read. It has the same shape, and may overlap `dst`.

        Returns:
            False, having done nothing, for devices, dtypes or strides that the driver cannot copy.
        """
        raise NotImplementedError(f"{type(self).__name__} must define start_copy")

    def record_event(self) -> DriverEvent:
        """Returns a new event of the driver's, which follows all that its stream has been given."""
        raise NotImplementedError(f"{type(self).__name__} must define record_event")

    def wait_event(self, event: DriverEvent) -> None:
        """Makes the driver's stream wait for an event, without blocking.

        Args:
            event: From `record_event`, on any stream of this platform.
        """
        raise NotImplementedError(f"{type(self).__name__} must define wait_event")

    def synchronize_event(self, event: DriverEvent) -> None:
        """Blocks until an event is done, and raises if its work failed.

        Args:
            event: From this stream's `record_event`. Several threads may wait for it.
        """
        raise NotImplementedError(f"{type(self).__name__} must define synchronize_event")

    def follow_driver(self) -> bool:
        """Makes what is queued from now on follow all that the driver's stream has been given.

        Call it when another library may have queued work there.

        Returns:
            Whether the driver's stream, in its turn, follows all that has been queued here.
        """
        marker = _DriverWork(self, None)
        with self._order:
            self.submit(marker, (), (), before=functools.partial(marker.start, lambda: True))
        return marker.key is not None

    def enqueue_copy(self, work: Work, dst: View, src: View, plain: bool) -> None:
        """Queues a copy, and gives it to the driver at once where that can be done.

        Args:
            work: Does the copy on the calling thread.
            dst: What the copy writes.
            src: What it reads.
            plain: Whether the copy has no scale and no offset, and no `wrap_copy` has wrapped it.
        """
        copy = _DriverWork(self, work)
        start = functools.partial(copy.start_copy, dst, src) if plain and dst.size else None
        with self._order:
            self.submit(copy, [src], [dst], before=start)


class _DriverWork(Work):
    """A copy, or with no `inner` a mere wait for the driver's stream."""

    def __init__(self, stream: DriverStream[Any], inner: Work | None) -> None:
        super().__init__(inner, name="the work on the driver's stream")
        self.stream = stream
        self.key: object = None  # Set once the driver has it.
        self.event: object = None
        self.awaits_driver = inner is None

    def start_copy(self, dst: View, src: View, job: Job) -> None:
        def start() -> None:
            self.start(functools.partial(self.stream.start_copy, dst, src), job)
            if self.key is not None:
                wait = functools.partial(self.stream.synchronize_event, self.event)
                driver_writes[self.key] = dst, wait

        start_unless_busy(dst, start)

    def start(self, begin: Callable[[], bool], job: Job) -> None:
        stream, earlier = self.stream, []
        for key in job.waits_for():
            other = _started.get(key)
            if other is None and (key == stream._last_done or key not in job.waits_for()):
                continue
            if other is None or other.stream.device.platform != stream.device.platform:
                return
            earlier.append(other)
        for other in earlier:
            if other.stream is not stream:
                stream.wait_event(other.event)
        self.awaits_driver = True  # If `begin` raises, the driver may still have the operands.
        self.awaits_driver = begin()
        if self.awaits_driver:
            self.event, self.key = stream.record_event(), job.key
            _started[self.key] = self

    def call(self) -> None:
        try:
            if self.awaits_driver:
                event = self.stream.record_event() if self.key is None else self.event
                self.stream.synchronize_event(event)
            if self.key is None:
                super().call()
        finally:
            self.stream._last_done = self.key
            _started.pop(self.key, None)
            driver_writes.pop(self.key, None)


def _forget_other_threads() -> None:
    _started.clear()
    for stream in _streams:
        stream._order = RLock()


call_in_forked_child(_forget_other_threads)
