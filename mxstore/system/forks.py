"""What Python code needs to know about fork."""

import os
import sys
import threading
from collections.abc import Callable

_first_pid = os.getpid()

# A fork waits for both, so that no child finds an import or a registry half done. They are
# reentrant, since the collector can run a finalizer that needs one at any point.
import_lock = threading.RLock()
registry_lock = threading.RLock()

if sys.platform != "win32":
    for _lock in (registry_lock, import_lock):  # Taken in reverse: an import may register things.
        os.register_at_fork(
            before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
        )


def call_in_forked_child(function: Callable[[], object]) -> None:
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=function)


def call_around_fork(in_parent: Callable[[], object], in_child: Callable[[], object]) -> None:
    """The parent's is called both before and after."""
    if sys.platform != "win32":
        os.register_at_fork(before=in_parent, after_in_parent=in_parent, after_in_child=in_child)


def is_forked() -> bool:
    """Whether this process was forked from one that had imported mxstore."""
    return os.getpid() != _first_pid
