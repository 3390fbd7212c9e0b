from typing_extensions import disjoint_base

from mxstore.allocators.adaptor import Adaptor

@disjoint_base
class PageCache(Adaptor): ...

def wants_huge_pages() -> bool: ...
