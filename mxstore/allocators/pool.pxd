from libc.stdint cimport uintptr_t

from mxstore.allocators.base cimport Counters, count_allocation
from mxstore.allocators.cache cimport PageCache
from mxstore.allocators.heap cimport PAGE, SLAB, Span
from mxstore.allocators.page_map cimport span_at
from mxstore.allocators.slabs cimport SLOT_MAX, put_slot, size_class_of, take_slot
from mxstore.system.atomics cimport drop_lock, try_lock
from mxstore.system.bits cimport round_up


cdef class PoolAllocator(PageCache):
    cdef size_t blocks_staggered

    # The gate's way in. These need no size, and count into `tally`, unless it is NULL, under the
    # pool's own lock. A pointer that the pool does not know gives False, or a size of 0.
    cdef void* take(
        self, size_t nbytes, size_t alignment, bint zero, Counters* tally
    ) noexcept nogil
    cdef bint put(self, void* ptr, Counters* tally) noexcept nogil
    cdef bint stretch(self, void* ptr, size_t new_nbytes, Counters* tally) noexcept nogil
    cdef size_t size_of(self, void* ptr) noexcept nogil


# The commonest cases of `take` and `put`, inline and with no call, to keep up with NumPy's own
# cache of small blocks. On NULL or False nothing was done, and the full method must be asked.

cdef inline void* take_quickly(
    PoolAllocator pool, size_t nbytes, size_t alignment, Counters* tally
) noexcept nogil:
    cdef size_t padded = round_up(nbytes, alignment)
    if padded - 1 >= SLOT_MAX or alignment > PAGE or not try_lock(&pool.lock):
        return NULL
    cdef void* ptr = NULL
    cdef Span* slab = pool.slabs.with_room[size_class_of(padded)]
    if slab != NULL and slab.holes == 0 and has_room(pool, slab.block_nbytes):
        ptr = <void*>take_slot(&pool.slabs, slab)
        count_taken(pool, slab.block_nbytes, tally)
    drop_lock(&pool.lock)
    return ptr


cdef inline bint put_quickly(PoolAllocator pool, void* ptr, Counters* tally) noexcept nogil:
    if not try_lock(&pool.lock):
        return False
    cdef Span* slab = span_at(&pool.pages, <uintptr_t>ptr)
    cdef bint quick = (
        slab != NULL
        and slab.state == SLAB
        and slab.free_count < slab.slot_count
        and not frees_slab(pool, slab)
    )
    if quick:
        count_put(pool, slab.block_nbytes, tally)
        put_slot(&pool.slabs, slab, <uintptr_t>ptr)
    drop_lock(&pool.lock)
    return quick


# With the pool's lock held.

cdef inline bint frees_slab(PoolAllocator pool, const Span* slab) noexcept nogil:
    """Whether it goes with its next freed slot. A size class keeps its last, for loops' sake."""
    return slab.free_count + 1 == slab.slot_count and (
        slab.next != NULL or slab.previous != NULL or pool.demand.max_cached == 0
    )


cdef inline bint has_room(PoolAllocator pool, size_t nbytes) noexcept nogil:
    return nbytes <= pool.capacity - pool.counters.bytes_in_use


cdef inline void count_taken(PoolAllocator pool, size_t nbytes, Counters* tally) noexcept nogil:
    count_allocation(&pool.counters, nbytes)
    if tally != NULL:
        count_allocation(tally, nbytes)


cdef inline void count_put(PoolAllocator pool, size_t nbytes, Counters* tally) noexcept nogil:
    pool.counters.bytes_in_use -= nbytes
    if tally != NULL:
        tally.bytes_in_use -= nbytes
