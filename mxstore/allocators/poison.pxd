# Shows AddressSanitizer which of a pool's bytes are in use. Call these with the pool's lock held,
# or the block may already be someone else's.

from libc.stdint cimport uintptr_t

from mxstore.allocators.cache cimport PageCache
from mxstore.allocators.heap cimport CLEAN, PAGE, SLAB, Span
from mxstore.system.checks cimport CHECKED, poison, unpoison


cdef inline void mark_live(
    PageCache pool, const Span* span, uintptr_t ptr, size_t nbytes
) noexcept nogil:
    """Opens the `nbytes` that were asked for, and closes what lies around them."""
    if not CHECKED or not pool.addressable:
        return
    cdef uintptr_t end = ptr + span.block_nbytes
    if span.state != SLAB:
        poison(span.start, ptr - span.start)
        end = span.start + span.nbytes
        # Pages that were never used have no poison of their own.
        end += PAGE if span.above != NULL and span.above.state == CLEAN else 0
    unpoison(ptr, nbytes)
    poison(ptr + nbytes, end - ptr - nbytes)


cdef inline void mark_free(PageCache pool, uintptr_t start, size_t nbytes) noexcept nogil:
    if CHECKED and pool.addressable:
        poison(start, nbytes)
