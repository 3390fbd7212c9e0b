"""Orders the copies that threads make to the same addresses of a device that is not addressable.

A staged copy with gaps writes back what it read there, and would undo a write that came in between.
"""

from __future__ import annotations

from collections.abc import Callable

from mxstore.memory.extents import overlap
from mxstore.memory.view import View
from mxstore.system.forks import call_in_forked_child
from mxstore.system.native_threads import RLock, get_ident

# Each copy that a driver may not have finished: what it writes, and how to wait for it.
driver_writes: dict[object, tuple[View, Callable[[], None]]] = {}


class _Turn:
    def __init__(self, dst: View, has_gaps: bool) -> None:
        self.dst, self.has_gaps = dst, has_gaps
        self.thread = get_ident()
        self.lock = RLock()

    def take(self, write: Callable[[], object], *, waits: bool) -> None:
        with self.lock:
            try:
                _turns.append(self)
                for other in _turns[:]:
                    if other.thread == self.thread:  # Later turns may be waiting for that one.
                        break
                    if (self.has_gaps or other.has_gaps) and overlap(self.dst, other.dst):
                        if not waits:
                            return
                        with other.lock:
                            pass
                write()
            finally:
                if self in _turns:
                    _turns.remove(self)


_turns: list[_Turn] = []
call_in_forked_child(_turns.clear)
call_in_forked_child(driver_writes.clear)


def write_in_turn(dst: View, write: Callable[[], object]) -> None:
    _Turn(dst, has_gaps=dst.layout is None).take(write, waits=True)


def start_unless_busy(dst: View, start: Callable[[], object]) -> None:
    """`start` gives a copy to a driver, and enters it in `driver_writes`."""
    _Turn(dst, has_gaps=False).take(start, waits=False)


def await_driver_writes(dst: View) -> None:
    for written, wait in driver_writes.copy().values():
        if overlap(dst, written):
            wait()
