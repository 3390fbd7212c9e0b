"""Turns the threads on where they are known to give NumPy's results."""

from __future__ import annotations

import functools
import importlib
from types import ModuleType

import numpy as np

from mxstore.base.registry import lock
from mxstore.hooks.imports import when_imported
from mxstore.hooks.numpy.handler import unwatched_context
from mxstore.hooks.numpy.threads.versions import (
    COMPARED_NUMPY,
    COMPARED_SCIPY,
    compared_module,
    release_of,
)

_FILTERS = "scipy.ndimage._nd_image"


class ThreadsHook:
    def __init__(self) -> None:
        self._on = False

    def switch(self, on: bool) -> None:
        """The caller holds the registries' lock."""
        if on != self._on and why_not() is None:
            self._on = on
            _patch(on)
            self._patch_imported()

    def follow_imports(self) -> None:
        from mxstore.hooks.numpy.threads.threadpools import join_threadpoolctl

        when_imported("numpy.fft", self._patch_imported)
        when_imported("scipy.special", self._patch_imported)
        when_imported("scipy.ndimage", self._patch_imported)
        when_imported("threadpoolctl", join_threadpoolctl)

    def _patch_imported(self) -> None:
        with lock:
            if why_not() is None:
                from mxstore.hooks.numpy.threads.ufuncs import patch_fouriers, patch_scipys

                patch_fouriers(self._on)
                patch_scipys(self._on)
                _patch_filters(self._on)


@functools.cache
def why_not() -> str | None:
    """The reason that this NumPy is left on one thread, if there is one."""
    if release_of(np) not in COMPARED_NUMPY:
        return f"NumPy {np.__version__} is not one of {', '.join(COMPARED_NUMPY)}"
    try:
        from mxstore.hooks.numpy.threads.selfcheck import find_difference

        with lock:
            differing = unwatched_context().run(find_difference, _patch)
    except ImportError as error:
        return str(error)
    return differing and f"{differing} failed the self-check"


def why_not_scipy() -> str | None:
    """The same for SciPy, which this imports."""
    scipy = importlib.import_module("scipy")
    if release_of(scipy) not in COMPARED_SCIPY:
        return f"SciPy {scipy.__version__} is not one of {', '.join(COMPARED_SCIPY)}"
    if why_not() is not None:
        return "they are off for NumPy"
    agree = _filters_agree(importlib.import_module(_FILTERS))
    return None if agree else "its filters failed the self-check, and only they are left to it"


def _patch(on: bool) -> None:
    # Late, because these would not load beside every NumPy.
    from mxstore.hooks.numpy.threads.index_patches import patch_indexing
    from mxstore.hooks.numpy.threads.method_patches import patch_methods
    from mxstore.hooks.numpy.threads.ufuncs import patch_numpys

    patch_methods(on)
    patch_indexing(on)
    patch_numpys(on)


def _patch_filters(on: bool) -> None:
    module = compared_module(_FILTERS)
    if module is not None and _filters_agree(module):
        from mxstore.hooks.numpy.threads.filters import patch_filters

        patch_filters(module, on)


@functools.cache
def _filters_agree(module: ModuleType) -> bool:
    from mxstore.hooks.numpy.threads.selfcheck import filters_agree

    return unwatched_context().run(filters_agree, module)
