"""The releases whose results CI compares with and without threads."""

from __future__ import annotations

import sys
from typing import Any

COMPARED_NUMPY = ("2.3", "2.4", "2.5", "2.6")  # Earlier ones fill their buffers in another way.
COMPARED_SCIPY = ("1.17", "1.18")

_found: dict[str, Any] = {}  # A module may leave `sys.modules` while it is patched.


def compared_scipy_module(name: str) -> Any:
    """None unless the program has imported it, from a release that has been compared."""
    module, scipy = sys.modules.get(name), sys.modules.get("scipy")
    if module and scipy and release_of(scipy) in COMPARED_SCIPY:
        _found[name] = module
    return _found.get(name)


def release_of(package: Any) -> str:
    """As in "2.4". A development build or a candidate has its whole version."""
    version: str = package.__version__
    return version.rpartition(".")[0] if version.replace(".", "").isdecimal() else version
