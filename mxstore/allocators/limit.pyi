from typing_extensions import disjoint_base

from mxstore.allocators.adaptor import Adaptor
from mxstore.allocators.base import Allocator
from mxstore.sizes import Size

@disjoint_base
class LimitAllocator(Adaptor):
    def __init__(self, upstream: Allocator, limit: Size) -> None: ...
    @property
    def limit(self) -> int: ...
