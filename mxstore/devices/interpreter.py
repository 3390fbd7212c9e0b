"""A simulated accelerator."""

from __future__ import annotations

import itertools

from mxstore.allocators.pool import device_pool
from mxstore.devices.device import Device
from mxstore.devices.link import Link
from mxstore.sizes import Size, parse_size

PLATFORM = "interpreter"
DEFAULT_MEMORY = "8GiB"

_indices = itertools.count(1)


class InterpreterDevice(Device):
    """A device with `memory` of its own, which the host can reach only through a transfer.

    The memory costs nothing until it is used. Each device that is constructed takes a new index;
    index 0 is `mxstore.device("interpreter")`.

    `bandwidth` (a size per second) and `latency` (seconds) make transfers take a link's time.
    `check` makes misuse of memory in flight show. With `ordering="explicit"`, a missing wait
    between streams raises RaceError, where "auto" supplies it.
    """

    def __init__(
        self,
        memory: Size = DEFAULT_MEMORY,
        *,
        bandwidth: Size | float | None = None,
        latency: float = 0.0,
        check: bool = False,
        ordering: str = "auto",
    ) -> None:
        if ordering not in ("auto", "explicit"):
            raise ValueError(f"ordering must be 'auto' or 'explicit', got {ordering!r}")
        link = Link(bandwidth, latency)
        self._open(parse_size(memory), next(_indices))
        is_free = bandwidth is None and latency == 0
        self._simulate(None if is_free else link, check, ordering == "explicit")

    def _open(self, capacity: int, index: int) -> None:
        super().__init__(PLATFORM, index, device_pool(f"{PLATFORM}:{index}", capacity))


def make_default() -> InterpreterDevice:
    default = InterpreterDevice.__new__(InterpreterDevice)
    default._open(parse_size(DEFAULT_MEMORY), 0)
    return default
