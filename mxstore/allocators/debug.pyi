from typing import NamedTuple

from typing_extensions import disjoint_base

from mxstore.allocators.adaptor import Adaptor
from mxstore.allocators.base import Allocator

NAN_BYTE: int

class Leak(NamedTuple):
    ptr: int
    nbytes: int
    serial: int

@disjoint_base
class DebugAllocator(Adaptor):
    def __init__(self, upstream: Allocator) -> None: ...
    def leaks(self) -> list[Leak]: ...
    def check(self) -> None: ...
