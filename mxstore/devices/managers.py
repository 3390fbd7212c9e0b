"""The table of transfer managers. `platforms` fills it, and tensors move through it."""

from __future__ import annotations

import abc
import importlib
import time
from collections.abc import Callable
from typing import Any, TypeAlias

from mxstore.devices.device import Device
from mxstore.registry import Registration, Registry, lock

Tensor: TypeAlias = Any  # Tensors import this package, not the other way round.

# Each is told the destination, the source, and the start and end in monotonic nanoseconds.
observers: list[Callable[[Tensor, Tensor, int, int], None]] = []


class TransferManager(abc.ABC):
    """Moves data to, from and within the devices of one platform."""

    def __init__(self, platform: str, pointer_size: int) -> None:
        if not isinstance(pointer_size, int) or pointer_size <= 0:
            raise ValueError(f"pointer_size must be a positive int of bytes, got {pointer_size!r}")
        self.platform = platform
        self.pointer_size = pointer_size

    @abc.abstractmethod
    def copy(self, dst: Tensor, src: Tensor) -> None:
        """Fills `dst` from `src`, a tensor of the same shape, converting layout and dtype."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__} for {self.platform}>"


class _Platform:
    def __init__(self, factory: Callable[[], TransferManager]) -> None:
        self.factory = factory
        self.manager: TransferManager | None = None

    def __repr__(self) -> str:
        return repr(self.factory)


_platforms: Registry[str, _Platform] = Registry("platform")


def register(
    platform: str, factory: Callable[[], TransferManager], *, replace: bool = False
) -> Registration:
    """Says how to make a platform's manager. Raises ValueError on a duplicate, unless `replace`."""
    if not isinstance(platform, str) or not platform:
        raise ValueError(f"a platform's name must be a non-empty str, got {platform!r}")
    if not callable(factory):
        raise TypeError(f"factory must be callable, got {factory!r}")
    return _platforms.register(platform, _Platform(factory), replace=replace)


def unregister(platform: str) -> None:
    """Removes a platform and its manager, or raises LookupError."""
    _platforms.unregister(platform)


def registered() -> list[str]:
    """Returns the platforms' names, in order of registration."""
    return [name for name, _ in _platforms.items()]


def transfer_manager(platform: str) -> TransferManager:
    """Returns the platform's one manager, making it on first use, or raises LookupError."""
    try:
        entry = _platforms.get(platform)
    except LookupError:
        importlib.import_module("mxstore.platforms")  # The built-in ones register on import.
        entry = _platforms.get(platform)
    if entry.manager is None:
        with lock:
            if entry.manager is None:
                made = entry.factory()
                if not isinstance(made, TransferManager):
                    raise TypeError(f"{platform}'s factory made {made!r}, not a TransferManager")
                entry.manager = made
    return entry.manager


def move(dst: Tensor, src: Tensor) -> None:
    """Copies through the manager of the side that is not the host; of `dst` if neither is."""
    responsible: Device = src.device if dst.device.is_host else dst.device
    manager = transfer_manager(responsible.platform)
    if not observers:
        manager.copy(dst, src)
        return
    start = time.monotonic_ns()
    manager.copy(dst, src)
    end = time.monotonic_ns()
    for observer in tuple(observers):
        observer(dst, src, start, end)
