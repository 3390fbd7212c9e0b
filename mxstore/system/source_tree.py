"""Recognizes a clone that has not been built, which hides the installed package from its root.

This file imports only the standard library, so that it can be loaded ahead of mxstore.
"""

import os
from importlib.machinery import EXTENSION_SUFFIXES

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


def is_unbuilt(package: str) -> bool:
    """Whether this folder has mxstore's Cython sources, and not their extensions."""
    stem = os.path.join(package, "allocators", "base")
    return os.path.exists(f"{stem}.pyx") and not any(
        os.path.exists(stem + suffix) for suffix in EXTENSION_SUFFIXES
    )


def require_built() -> None:
    """Raises ImportError, in place of any that is being handled, if this package is unbuilt."""
    if is_unbuilt(_PACKAGE):
        raise ImportError(
            f"{_PACKAGE} is an unbuilt source tree, with no extensions for this Python: run from "
            "another folder to use an installed mxstore, or build it with `make build`",
            name="mxstore",
        ) from None
