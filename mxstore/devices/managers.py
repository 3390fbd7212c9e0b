"""The table of transfer managers. `platforms` fills it, and tensors move through it."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable
from typing import Any, TypeAlias

from mxstore.devices.device import Device, set_default_factories
from mxstore.devices.discovery import load_platform
from mxstore.kernels.engine import PreparedCopy
from mxstore.registry import Registration, Registry, lock

Tensor: TypeAlias = Any  # Tensors import this package, not the other way round.

# The managers that are made and still registered, by platform, for the quickest lookup.
ready: dict[str, TransferManager] = {}


class TransferManager(abc.ABC):
    """Moves data to, from and within the devices of one platform."""

    def __init__(self, platform: str, pointer_size: int) -> None:
        if not isinstance(pointer_size, int) or pointer_size <= 0:
            raise ValueError(f"pointer_size must be a positive int of bytes, got {pointer_size!r}")
        self.platform = platform
        self.pointer_size = pointer_size

    @abc.abstractmethod
    def copy(self, dst: Tensor, src: Tensor) -> None:
        """Fills `dst` from `src`, a tensor of the same shape, converting layout and dtype.

        It is the back end's side of a transfer, and is done when it returns. Streams and ordering
        are the caller's business: programs use `mxstore.copy`.
        """

    def prepare_copy(self, dst: Tensor, src: Tensor) -> PreparedCopy | None:
        """Returns `copy`'s work in a form that a stream can run without the GIL, if it has one."""
        return None

    def __repr__(self) -> str:
        return f"<{type(self).__name__} for {self.platform}>"


class _Platform:
    def __init__(
        self, factory: Callable[[], TransferManager], device: Callable[[], Device] | None
    ) -> None:
        self.factory = factory
        self.device = device
        self.manager: TransferManager | None = None

    def __repr__(self) -> str:
        return repr(self.factory)


def _follow_changes() -> None:
    ready.clear()
    set_default_factories({name: each.device for name, each in _platforms.items() if each.device})


_platforms: Registry[str, _Platform] = Registry("platform", on_change=_follow_changes)


def register(
    platform: str,
    factory: Callable[[], TransferManager],
    *,
    device: Callable[[], Device] | None = None,
    replace: bool = False,
) -> Registration:
    """Says how to make a platform's manager and, with `device`, its device 0, each on first use.

    Raises ValueError on a duplicate, unless `replace`. Without `device`, a replacement keeps the
    device 0 that there was.
    """
    if not isinstance(platform, str) or not platform:
        raise ValueError(f"a platform's name must be a non-empty str, got {platform!r}")
    if not callable(factory):
        raise TypeError(f"factory must be callable, got {factory!r}")
    if device is not None and not callable(device):
        raise TypeError(f"device must be callable, got {device!r}")
    with lock:
        if device is not None:
            device = functools.cache(device)  # When a replacement is undone, the same one returns.
        elif platform in registered():
            device = _platforms.get(platform).device
        return _platforms.register(platform, _Platform(factory, device), replace=replace)


def unregister(platform: str) -> None:
    """Removes a platform, its manager and the way to make its device 0, or raises LookupError."""
    _platforms.unregister(platform)


def registered() -> list[str]:
    """Returns the platforms' names, in order of registration."""
    return [name for name, _ in _platforms.items()]


def transfer_manager(platform: str) -> TransferManager:
    """Returns the platform's one manager, making it on first use, or raises LookupError."""
    if platform not in registered():
        load_platform(platform)
    with lock:
        entry = _platforms.get(platform)
        if entry.manager is None:
            made = entry.factory()
            if not isinstance(made, TransferManager):
                raise TypeError(f"{platform}'s factory made {made!r}, not a TransferManager")
            entry.manager = made
        ready[platform] = entry.manager
        return entry.manager
