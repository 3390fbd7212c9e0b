"""Holds queued work back, and waits for what no call can wait for."""

import contextlib
import sys
import threading
import time

PATIENCE_SECONDS = 120  # Only a failing test waits this long.


def eventually(condition, patience=None, pause=0.001):
    """Polls until `condition()` holds. One that is costly to ask wants a longer `pause`."""
    deadline = time.monotonic() + (PATIENCE_SECONDS if patience is None else patience)
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(pause)
    return True


@contextlib.contextmanager
def held_until_awaited(stream):
    """Blocks the stream, and yields a call that lets it go once this thread gives up the GIL.

    A wait gives it up. A small read that fails to wait sees the memory as it was before.
    """
    started, latch = threading.Event(), threading.Event()
    stream.launch(lambda: (started.set(), latch.wait(PATIENCE_SECONDS)))
    assert started.wait(PATIENCE_SECONDS)
    interval = sys.getswitchinterval()

    def release():
        sys.setswitchinterval(PATIENCE_SECONDS)
        latch.set()

    try:
        yield release
    finally:
        sys.setswitchinterval(interval)
        latch.set()
