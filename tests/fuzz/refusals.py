"""What is asked of every error."""

from __future__ import annotations

LONGEST_MESSAGE = 1000


def check_message(error: Exception) -> None:
    """It is one line that a person can read, and that cannot steer a terminal."""
    message = str(error)
    assert 0 < len(message) <= LONGEST_MESSAGE, f"{len(message)} characters: {message:.300}"
    assert message.isprintable(), ascii(message)
