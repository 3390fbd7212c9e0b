"""What happens to an error on its way out of a load or a save."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from mxstore.errors import FormatError
from mxstore.text import printable


@contextlib.contextmanager
def concerning(subject: str) -> Iterator[None]:
    """Puts `subject`, a file or a part of one, in front of a FormatError's message."""
    try:
        yield
    except FormatError as error:
        error.args = (f"{printable(subject)}: {error}",)
        raise


@contextlib.contextmanager
def releasing_on_error() -> Iterator[None]:
    """Empties the frames below, whose tensors would live as long as anyone keeps the exception."""
    try:
        yield
    except BaseException as error:
        import traceback

        traceback.clear_frames(error.__traceback__)
        raise
