"""`mxstore.limit`."""

from __future__ import annotations

import sys

from mxstore.devices.device import Device
from mxstore.devices.device import device as find_device
from mxstore.errors import OutOfMemoryError
from mxstore.hooks.budget import Budget
from mxstore.hooks.scope import start_watching, stop_watching
from mxstore.sizes import Size, format_size, parse_size
from mxstore.system.interrupts import despite_interrupts


class Limit:
    def __init__(self, nbytes: int, device: Device) -> None:
        self._nbytes = nbytes
        self._device = device
        self._budgets: list[Budget] = []

    def __enter__(self) -> None:
        budget = Budget(self._device.gate, self._nbytes)
        start_watching(budget, hooks=self._device is find_device("host"))
        self._budgets += [budget]  # Ctrl-C can come after a call, but not after this.

    @despite_interrupts
    def __exit__(self, kind: object, exception: BaseException | None, traceback: object) -> None:
        stop_watching(self._budgets[-1])
        self.explain(exception)
        del self._budgets[-1]

    def explain(self, exception: BaseException | None) -> None:
        """Names the limit in a MemoryError of NumPy's, which has no way to know of it."""
        budget = self._budgets[-1]
        if (
            sys.version_info >= (3, 11)
            and isinstance(exception, MemoryError)
            and not isinstance(exception, OutOfMemoryError)
            and budget.refused_nbytes
        ):
            exception.add_note(
                f"mxstore's limit of {format_size(budget.limit)} refused "
                f"{format_size(budget.refused_nbytes)}, with {format_size(budget.refused_at)} "
                "in use."
            )


def limit(size: Size, device: Device | str = "host") -> Limit:
    """In a `with` block, caps the live bytes that are allocated inside it, on any thread.

    On the host that covers NumPy arrays and CPU PyTorch tensors, with no need to `install()`.
    The line that would pass the limit raises: MemoryError from mxstore or NumPy, and
    torch.OutOfMemoryError from PyTorch. Limits nest.

    >>> import numpy as np
    >>> with limit("1MiB"):
    ...     try:
    ...         np.empty(2**20)
    ...     except MemoryError:
    ...         print("refused")
    refused
    """
    return Limit(parse_size(size), find_device(device))
