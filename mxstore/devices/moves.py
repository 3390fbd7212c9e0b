"""Puts a manager's copy in its place: after conflicting work, on a stream, and over the link."""

from __future__ import annotations

import functools
import time

from mxstore.devices import ordering
from mxstore.devices.link import Link, arrival, await_arrival
from mxstore.devices.managers import Tensor, TransferManager
from mxstore.devices.observers import Activity, Timing, announce
from mxstore.devices.operands import guard_sources, operand_of, poison
from mxstore.devices.streams import Stream


def copy_now(manager: TransferManager, dst: Tensor, src: Tensor) -> None:
    ordering.wait(ordering.conflicts([operand_of(src)], [operand_of(dst)]))
    timing = _announce(dst, src, "")
    start = time.monotonic_ns()
    deadline = arrival(*_route(dst, src))
    manager.copy(dst, src)
    await_arrival(deadline)
    if timing is not None:
        timing(start, time.monotonic_ns())


def copy_on_stream(manager: TransferManager, dst: Tensor, src: Tensor, stream: Stream) -> None:
    source, target = operand_of(src), operand_of(dst)
    task = stream._new_task(f"the copy from {src.device} to {dst.device}")
    task.on_done = _announce(dst, src, stream._queue.name)
    task.source_link, task.destination_link, task.link_nbytes = _route(dst, src)
    copy = functools.partial(manager.copy, dst, src)
    if not stream.device.check:
        task.copy = manager.prepare_copy(dst, src)
        task.work = copy if task.copy is None else None
        ordering.submit(stream._queue, task, [source], [target])
        return
    task.work = guard_sources(copy, [source], [target], task.label)
    spoil = poison(target, source)
    if spoil is None:
        ordering.submit(stream._queue, task, [source], [target])
        return
    with stream.paused():  # A copy that is refused must leave its destination as it was.
        ordering.submit(stream._queue, task, [source], [target])
        spoil()


def _route(dst: Tensor, src: Tensor) -> tuple[Link | None, Link | None, int]:
    if dst.device is src.device:
        return None, None, 0
    return src.device.link, dst.device.link, _nbytes(dst, src)


def _nbytes(dst: Tensor, src: Tensor) -> int:
    """Casts happen on the host's side, so what crosses is as it is on the device."""
    nbytes: int = (src if dst.device.is_host else dst).nbytes
    return nbytes


def _announce(dst: Tensor, src: Tensor, stream: str) -> Timing | None:
    if dst.device is src.device and dst.device.is_host and not stream:
        return None
    return announce(Activity("", stream, src.device.name, dst.device.name, _nbytes(dst, src)))
