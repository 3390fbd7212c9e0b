"""Keeps an exception from holding tensors."""

from __future__ import annotations

import contextlib
import os

_PACKAGE = os.path.join(os.path.dirname(__file__), "")


def release_frames(error: BaseException) -> None:
    """Empties mxstore's finished frames in the traceback. The user's stay, for the debugger.

    Whoever handles a MemoryError needs the failed call's memory back at once, and a notebook keeps
    the last exception for good.
    """
    link = error.__traceback__
    while link is not None:
        if link.tb_frame.f_code.co_filename.startswith(_PACKAGE):
            with contextlib.suppress(RuntimeError):  # It is still running.
                link.tb_frame.clear()
        link = link.tb_next
