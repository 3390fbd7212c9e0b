from mxstore.allocators.base import Allocator

class Adaptor(Allocator):
    @property
    def upstream(self) -> Allocator: ...
