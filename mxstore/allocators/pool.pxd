from mxstore.allocators.base cimport Counters
from mxstore.allocators.cache cimport PageCache


cdef class PoolAllocator(PageCache):
    # The gate's way in. These need no size, and count into `tally`, unless it is NULL, under the
    # pool's own lock. A pointer that the pool does not know gives False, or a size of 0.
    cdef void* take(
        self, size_t nbytes, size_t alignment, bint zero, Counters* tally
    ) noexcept nogil
    cdef bint put(self, void* ptr, Counters* tally) noexcept nogil
    cdef bint stretch(self, void* ptr, size_t new_nbytes, Counters* tally) noexcept nogil
    cdef size_t size_of(self, void* ptr) noexcept nogil
