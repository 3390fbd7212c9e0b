from typing_extensions import disjoint_base

from mxstore.allocators.base import Allocator
from mxstore.allocators.cache import PageCache
from mxstore.sizes import Size

@disjoint_base
class PoolAllocator(PageCache):
    def __init__(
        self, upstream: Allocator | None = None, *, max_cached: Size | None = None
    ) -> None: ...

def device_pool(memory_space: str, capacity: int) -> PoolAllocator: ...
