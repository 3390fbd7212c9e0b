"""The releases whose results CI compares with and without threads."""

from __future__ import annotations

import sys
from typing import Any

COMPARED_NUMPY = ("2.3", "2.4", "2.5", "2.6")  # Earlier ones fill their buffers in another way.
COMPARED_SCIPY = ("1.17", "1.18")

_COMPARED = {"numpy": COMPARED_NUMPY, "scipy": COMPARED_SCIPY}
_found: dict[str, Any] = {}  # A module may leave `sys.modules` while it is patched.


def compared_module(name: str) -> Any:
    """None unless the program has imported it, from a release that has been compared."""
    top = name.partition(".")[0]
    module, package = sys.modules.get(name), sys.modules.get(top)
    if module and package and release_of(package) in _COMPARED[top]:
        _found[name] = module
    return _found.get(name)


def release_of(package: Any) -> str:
    """As in "2.4". A development build or a candidate has its whole version."""
    version: str = package.__version__
    return version.rpartition(".")[0] if version.replace(".", "").isdecimal() else version
