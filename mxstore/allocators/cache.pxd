# The pool's store of pages: what it takes from the upstream, keeps, and gives back.

from mxstore.allocators.adaptor cimport Adaptor
from mxstore.allocators.demand cimport Demand
from mxstore.allocators.heap cimport Heap, Region, Span, Tier
from mxstore.allocators.page_map cimport PageMap
from mxstore.allocators.slabs cimport Slabs
from mxstore.system.atomics cimport Lock
from mxstore.system.upkeep cimport ForkStage, Tenant

cdef enum:
    RECENT = 8


cdef class PageCache(Adaptor):
    # Guards `counters` and everything down to `pages`. It is never held while the upstream
    # allocates or frees, so the collector may free a block in the middle of an allocation.
    cdef Lock lock
    cdef size_t capacity       # On the bytes in use. SIZE_MAX except on a simulated device.
    cdef bint ticking          # Atomic. The upkeep thread runs in this process, or is not needed.
    cdef int recent_count
    cdef size_t recent_bytes
    cdef Span* recent[RECENT]  # Large blocks just freed, oldest first, PARKED for reuse as is.
    cdef Slabs slabs
    cdef Demand demand
    cdef Heap heap
    cdef PageMap pages

    cdef bint paged            # The upstream is the kernel: regions are lazy, zero and cheap.
    cdef bint releases_pages   # False once another upstream has declined to.
    cdef Tenant tenant

    # With the lock held.
    cdef void coalesce_recent(self, int keep) noexcept nogil
    cdef Span* claim_victim(self, size_t nbytes, size_t granule) noexcept nogil
    cdef Span* widen(self, Span* span) noexcept nogil
    cdef void punch_holes(self, Span* slab) noexcept nogil
    cdef void on_fork(self, ForkStage stage) noexcept nogil

    # Without it.
    cdef int open(self, upstream, size_t max_cached) except -1
    cdef bint grow(self, Tier tier, size_t nbytes) noexcept nogil
    cdef bint map_region(self, Tier tier, size_t nbytes) noexcept nogil
    cdef void unmap_regions(self, Region* regions) noexcept nogil
    cdef void settle(self) noexcept nogil
    cdef void empty(self) noexcept nogil
    cdef void shrink_to(self, size_t allowance, size_t granule) noexcept nogil
    cdef void drop_idle_regions(self, size_t allowance) noexcept nogil
    cdef void sweep_slabs(self) noexcept nogil
    cdef bint give_pages_back(self, Region* region, size_t start, size_t nbytes) noexcept nogil
    cdef void on_tick(self) noexcept nogil


cdef inline size_t used_bytes(PageCache cache) noexcept nogil:
    return cache.heap.taken - cache.recent_bytes


cdef inline size_t cached_bytes(PageCache cache) noexcept nogil:
    return cache.heap.dirty + cache.recent_bytes


cdef inline size_t reserved_bytes(PageCache cache) noexcept nogil:
    return cache.heap.taken + cache.heap.dirty - cache.slabs.hole_bytes
