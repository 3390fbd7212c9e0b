from collections.abc import Callable
from typing import Any, final

import numpy as np

from mxstore.devices.device import Device
from mxstore.tensors.tensor import Tensor

VERSION: tuple[int, int]
CPU: int
CUDA: int
PINNED: int
EXTENSION: int
MANAGED: int
ELEMENTS: dict[str, tuple[int, int]]

def make_capsule(
    tensor: Tensor,
    place: tuple[int, int],
    element: tuple[int, int],
    *,
    versioned: bool,
    copied: bool = False,
) -> object: ...
def open_capsule(
    capsule: object,
    find_device: Callable[[int, int], Device],
    *,
    dtype: np.dtype[Any] | None = None,
    legacy_is_writable: bool = False,
) -> Tensor: ...
def close() -> None: ...
def forget_other_threads() -> None: ...

@final
class Loan: ...
