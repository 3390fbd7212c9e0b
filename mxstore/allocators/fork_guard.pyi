from typing import final

from mxstore.allocators.base import Allocator
from mxstore.allocators.gate import Gate
from mxstore.allocators.shared import SegmentAllocator

@final
class ForkGuard(Allocator):
    def __init__(self, gate: Gate, segments: SegmentAllocator) -> None: ...
    def take_over(self) -> int: ...
    def enter_child(self) -> None: ...
