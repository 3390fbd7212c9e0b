"""What queued work reads and writes, and the checks that `check=True` puts on the host's side."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mxstore.allocators.debug import NAN_BYTE
from mxstore.devices import ordering
from mxstore.devices.device import Device, device
from mxstore.errors import RaceError


class Operand(NamedTuple):
    array: NDArray[Any]  # It keeps the memory alive, and may point into a device.
    device: Device


def operand_of(value: Any) -> Operand:
    if isinstance(value, np.ndarray):
        return Operand(value.view(np.ndarray), device("host"))
    if not hasattr(value, "_operand"):
        raise TypeError(
            f"an operand is a Tensor, a Storage or a NumPy array, not {type(value).__name__}"
        )
    return Operand(*value._operand())


def guard_sources(
    work: Callable[[], object], reads: Sequence[Operand], writes: Sequence[Operand], label: str
) -> Callable[[], object]:
    """Returns `work`, made to raise RaceError if a host source changes before it is done."""
    guarded = [
        (source.array, _fingerprint(source.array))
        for source in reads
        # Where queued work is going to write it, there is nothing yet to compare with.
        if source.device.is_host
        and not ordering.is_pending(reads=[source])
        and not any(np.may_share_memory(source.array, target.array) for target in writes)
    ]

    def checked_work() -> None:
        work()
        if any(_fingerprint(array) != before for array, before in guarded):
            raise RaceError(
                f"the source of {label} was changed while it was in flight: "
                "wait for the stream before reusing host memory"
            )

    return checked_work if guarded else work


def poison(target: Operand, source: Operand) -> Callable[[], None] | None:
    """Returns a call that fills a host destination with NaN, or None if its bytes are needed."""
    if (
        not target.device.is_host
        or ordering.is_pending(writes=[target])
        or np.may_share_memory(target.array, source.array)
    ):
        return None
    element = bytes([NAN_BYTE]) * target.array.itemsize
    return lambda: np.copyto(target.array, np.frombuffer(element, target.array.dtype).reshape(()))


def _fingerprint(array: NDArray[Any]) -> int:
    return zlib.crc32(array.tobytes())
