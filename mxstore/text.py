"""Makes text from files and from users safe to show on a terminal."""

from __future__ import annotations

import unicodedata

# Controls, invisible formatting such as right-to-left overrides, the surrogates that stand for
# a file name's undecodable bytes, and the line and paragraph separators.
_UNSAFE_CATEGORIES = frozenset({"Cc", "Cf", "Cs", "Zl", "Zp"})


def printable(text: str) -> str:
    r"""Returns `text` on one line, with each character that could steer a terminal spelled out.

    >>> print(printable("café\x1b[2J\n"))
    café\x1b[2J\n
    """
    if text.isprintable():
        return text
    return "".join(
        ascii(character)[1:-1]
        if unicodedata.category(character) in _UNSAFE_CATEGORIES
        else character
        for character in text
    )
