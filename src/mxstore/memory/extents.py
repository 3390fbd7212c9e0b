"""Where views lie in memory, for the code that moves their bytes."""

from mxstore.base.layouts import reach
from mxstore.memory.view import View


def same_bytes(first: View, second: View) -> bool:
    """Whether a copy between them is one plain run of bytes."""
    return (
        first.dtype == second.dtype and first.layout is not None and first.layout == second.layout
    )


def _addresses(view: View) -> tuple[int, int]:
    """Where its lowest element starts and its highest ends."""
    before, nbytes = reach(view.shape, view.strides, view.dtype.itemsize)
    return view.ptr - before, view.ptr - before + nbytes


def overlap(first: View, second: View) -> bool:
    """Whether their addresses meet, gaps included."""
    if first.device is not second.device:
        return False
    (start, end), (other_start, other_end) = _addresses(first), _addresses(second)
    return start < other_end and other_start < end
