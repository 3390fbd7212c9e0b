"""A simulated accelerator."""

from __future__ import annotations

import itertools

from mxstore.allocators.gate import Gate
from mxstore.allocators.pool import device_pool
from mxstore.devices.device import Device, set_default_factory
from mxstore.sizes import Size, parse_size

PLATFORM = "interpreter"
DEFAULT_MEMORY = "8GiB"

_indices = itertools.count(1)


class InterpreterDevice(Device):
    """A device with `memory` of its own, which the host can reach only through a transfer.

    The memory costs nothing until it is used. Each device that is constructed takes a new index;
    index 0 is `mxstore.device("interpreter")`.
    """

    def __init__(self, memory: Size = DEFAULT_MEMORY) -> None:
        self._open(parse_size(memory), next(_indices))

    def _open(self, capacity: int, index: int) -> None:
        super().__init__(PLATFORM, index, Gate(device_pool(f"{PLATFORM}:{index}", capacity)))


def _make_default() -> InterpreterDevice:
    default = InterpreterDevice.__new__(InterpreterDevice)
    default._open(parse_size(DEFAULT_MEMORY), 0)
    return default


set_default_factory(PLATFORM, _make_default)
