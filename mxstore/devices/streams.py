"""Streams and events."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

from mxstore.devices import ordering
from mxstore.devices.device import Device
from mxstore.devices.device import device as find_device
from mxstore.devices.observers import Activity, announce
from mxstore.devices.operands import Operand, guard_sources, operand_of
from mxstore.devices.queues import Task
from mxstore.errors import DeviceError

_NOT_THE_USERS = (os.path.join(os.path.dirname(os.path.dirname(__file__)), ""), contextlib.__file__)
_numbers = itertools.count(1)


class Event:
    """A point in a stream. Make one with `Stream.record`."""

    def __init__(self, task: Task | None) -> None:
        self._task = task

    def done(self) -> bool:
        """Whether everything that was queued before it has finished. It never blocks."""
        return self._task is None or ordering.is_done(self._task)

    def synchronize(self) -> None:
        """Waits until it is done. Raises DeviceError if any of that work failed."""
        if self._task is not None:
            ordering.wait([self._task])

    def __repr__(self) -> str:
        return "<Event>" if self._task is None else f"<Event after {self._task.label}>"


class Stream:
    """A first-in, first-out queue of work on a device. Make one with `Device.stream`.

    Work that is queued finishes even if the stream is dropped.
    """

    def __init__(self, device: Device | str) -> None:
        self._device = device = find_device(device)
        self._queue = ordering.new_queue(f"stream {next(_numbers)} of {device.name}", device)

    def __del__(self) -> None:
        if hasattr(self, "_queue"):
            self._queue.drop()

    @property
    def device(self) -> Device:
        return self._device

    def launch(
        self, fn: Callable[..., object], *, reads: Sequence[Any] = (), writes: Sequence[Any] = ()
    ) -> None:
        """Queues `fn(*reads, *writes)`, with each operand as a NumPy array; `reads` are read-only.

        An operand is a tensor or a storage on this device or the host, or a NumPy array. What
        `fn` raises surfaces at the next wait, as the cause of a DeviceError.

        >>> import numpy as np, mxstore as mxs
        >>> stream = mxs.device("interpreter").stream()
        >>> x = mxs.transfer(np.arange(3.0), stream.device, stream=stream)
        >>> y = mxs.empty(3, "float64", stream.device)
        >>> stream.launch(np.square, reads=[x], writes=[y])
        >>> y.to("host").numpy().tolist()
        [0.0, 1.0, 4.0]
        """
        if not callable(fn):
            raise TypeError(f"launch needs something to call, not {fn!r}")
        sources, targets = self._operands("reads", reads), self._operands("writes", writes)
        for source in sources:
            source.array.flags.writeable = False
        if not all(target.array.flags.writeable for target in targets):
            raise ValueError("an operand in `writes` is read-only")
        name = str(getattr(fn, "__name__", type(fn).__name__))
        task = self._new_task(f"the launch of {name}")
        # Views, so that nothing that `fn` does to its arguments changes what is tracked.
        task.work = functools.partial(fn, *(each.array.view() for each in (*sources, *targets)))
        if self._device.check:
            task.work = guard_sources(task.work, sources, targets, task.label)
        place = self._device.name
        task.on_done = announce(Activity(name, self._queue.name, place, place, 0))
        ordering.submit(self._queue, task, sources, targets)

    def record(self) -> Event:
        """Returns an event that is done when everything queued so far is."""
        return Event(self._queue.last)

    def wait(self, event: Event) -> None:
        """Makes what is queued from now on wait for `event`, of any device. It returns at once."""
        if not isinstance(event, Event):
            raise TypeError(f"a stream waits for an Event, from record(), not for {event!r}")
        if event._task is not None:
            ordering.submit(self._queue, self._new_task("a wait"), after=event._task)

    def synchronize(self) -> None:
        """Waits for everything queued so far. Raises DeviceError if any of it failed."""
        self.record().synchronize()

    def paused(self) -> contextlib.AbstractContextManager[None]:
        """In a `with` block, holds back the work that is queued inside it.

        If this thread waits for that work meanwhile, it gets a DeviceError rather than hang.
        """
        return ordering.Pause(self._queue, f"at {_users_line()}")

    def __repr__(self) -> str:
        return f"<Stream: {self._queue.name}>"

    def _new_task(self, what: str) -> Task:
        return Task(f"{what} (queued on {self._queue.name} at {_users_line()})")

    def _operands(self, role: str, values: Sequence[Any]) -> list[Operand]:
        if not isinstance(values, (tuple, list)):
            raise TypeError(f"`{role}` is a list or tuple of operands, not {type(values).__name__}")
        operands = [operand_of(value) for value in values]
        for _, device in operands:
            check_stream(self, device)
            if not device.addressable:
                raise DeviceError(f"NumPy cannot address the memory of {device.name}")
        return operands


def check_stream(stream: object, *devices: Device) -> None:
    """Raises unless `stream` is None or may run work on these devices: the host suits any."""
    if stream is None:
        return
    if not isinstance(stream, Stream):
        raise TypeError(f"stream must be a Stream, from device.stream(), not {stream!r}")
    others = [device for device in devices if not device.is_host]
    if others and stream.device not in others:
        names = " or ".join(dict.fromkeys(device.name for device in others))
        raise DeviceError(f"this work needs a stream of {names}, but got {stream._queue.name}")


def _users_line() -> str:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_filename.startswith(_NOT_THE_USERS):
        frame = frame.f_back
    return "an unknown line" if frame is None else f"{frame.f_code.co_filename}:{frame.f_lineno}"
