"""Decides when the hooks are on: after `install()`, and inside anything that must see them."""

from __future__ import annotations

from mxstore.hooks.numpy_hook import NumpyHook
from mxstore.hooks.torch_hook import TorchHook
from mxstore.registry import lock
from mxstore.system.interrupts import despite_interrupts

_numpy = NumpyHook()
_torch = TorchHook()
_INSTALL = "install"
_numpy_holders: set[object] = set()
_torch_holders: set[object] = set()


def install(*, numpy: bool = True, torch: bool | None = None) -> None:
    """Sends NumPy's and CPU PyTorch's new tensors to the allocator that the host registry picks.

    With `torch=None`, PyTorch is hooked if and when it is imported, and a failure is a warning.
    `torch=True` imports it now, and raises ImportError or RuntimeError if it cannot be hooked.
    A later call replaces the choices of an earlier one.
    """
    if torch:
        _torch.require()
    _set(_INSTALL, numpy=numpy, torch=torch is None or torch)


@despite_interrupts
def uninstall() -> None:
    """Undoes `install()`. Arrays and tensors that were made meanwhile stay valid."""
    release_hooks(_INSTALL)


def hold_hooks(holder: object) -> None:
    """Keeps both hooks on until `release_hooks(holder)`, whatever else is installed or undone."""
    _set(holder, numpy=True, torch=True)


def release_hooks(holder: object) -> None:
    _set(holder, numpy=False, torch=False)


def _set(holder: object, *, numpy: bool, torch: bool) -> None:
    with lock:
        for hook, holders, wanted in (
            (_numpy, _numpy_holders, numpy),
            (_torch, _torch_holders, torch),
        ):
            (holders.add if wanted else holders.discard)(holder)
            hook.switch(bool(holders))
    # Outside the lock, since it may wait for another thread's import, or for a compiler.
    _torch.attach_when_imported()
