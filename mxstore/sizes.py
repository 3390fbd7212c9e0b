"""Byte counts to and from text."""

from __future__ import annotations

import operator
import re
import sys
from typing import SupportsIndex, TypeAlias

Size: TypeAlias = SupportsIndex | str

_PREFIXES = "kmgtp"
_UNITS = {"": 1, "b": 1}
for _power, _prefix in enumerate(_PREFIXES, start=1):
    _UNITS[_prefix] = _UNITS[f"{_prefix}i"] = _UNITS[f"{_prefix}ib"] = 1024**_power
    _UNITS[f"{_prefix}b"] = 1000**_power

_PATTERN = r"\s*(-?)(?=\.?[0-9])([0-9]{0,40})(?:\.([0-9]{0,40}))?\s*([a-zA-Z]*)\s*"


def parse_size(size: Size) -> int:
    """Returns the bytes in an int or a string such as "512MiB", "1.5 GB" or "2g".

    Bare k, m, g, t and p are binary, and a fraction of a byte is dropped. Raises ValueError
    if the size is negative or malformed, and OverflowError if no address space could hold it.
    """
    if isinstance(size, str):
        nbytes = _parse_text(size)
    elif isinstance(size, bool) or not hasattr(size, "__index__"):
        raise TypeError(
            f"a size is an int of bytes or a string such as '512MiB', not {type(size).__name__}"
        )
    else:
        nbytes = operator.index(size)
    if nbytes < 0:
        raise ValueError(f"a size cannot be negative, got {size!r}")
    if nbytes > sys.maxsize:
        raise OverflowError(f"size {size!r} overflows: the most is {sys.maxsize} bytes")
    return nbytes


def _parse_text(text: str) -> int:
    match = re.fullmatch(_PATTERN, text)
    if match is None or match[4].lower() not in _UNITS:
        raise ValueError(
            f"cannot read {text!r} as a size: use a number and a unit, as in '512MiB', "
            "'1.5 GB' or '2g'"
        )
    sign, whole, fraction, unit = match.groups("")
    nbytes: int = int(whole + fraction) * _UNITS[unit.lower()] // 10 ** len(fraction)
    return -nbytes if sign else nbytes


def format_size(nbytes: int) -> str:
    """Returns a size as people read it: "512 B", "60.0 MiB"."""
    if abs(nbytes) < 1024:
        return f"{nbytes} B"
    value = float(nbytes)
    for prefix in "KMGTPE":  # noqa: B007
        value /= 1024
        if abs(value) < 1023.95:
            break
    return f"{value:.1f} {prefix}iB"
