from typing_extensions import Never

from mxstore.allocators.base import Allocator

class SystemAllocator(Allocator):
    def __init__(self, *args: Never, **kwargs: Never) -> None: ...

class PageAllocator(Allocator): ...
