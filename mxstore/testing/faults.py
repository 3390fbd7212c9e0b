"""`mxstore.testing.fail_allocation`."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterator

from mxstore.devices.device import Device
from mxstore.devices.device import device as find_device
from mxstore.hooks.scope import start_watching, stop_watching
from mxstore.testing.injection import Injection


@contextlib.contextmanager
def fail_allocation(nth: int, device: Device | str = "host") -> Iterator[None]:
    """In a `with` block, makes the `nth` allocation on `device` fail, counting from 1.

    On the host, NumPy's and CPU PyTorch's allocations count too.
    """
    if operator.index(nth) < 1:
        raise ValueError(f"nth counts from 1, got {nth}")
    target = find_device(device)
    injection = Injection(target.gate, nth)
    start_watching(injection, hooks=target is find_device("host"))
    try:
        yield
    finally:
        stop_watching(injection)
