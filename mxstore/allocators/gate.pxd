# Every allocation and free on a device passes its gate.

from mxstore.allocators.base cimport Allocator, Counters
from mxstore.allocators.pointer_table cimport PointerTable
from mxstore.allocators.pool cimport PoolAllocator
from mxstore.allocators.watchers cimport Refusal


cdef class Gate:
    cdef readonly str name
    cdef const char* c_name           # As UTF-8, which `name` owns.
    cdef size_t serial                # Unlike its address, never reused. Counts from 1.
    cdef readonly object registry
    cdef readonly PoolAllocator home  # The device's own pool. Its lock guards the next four.
    cdef Counters counters
    cdef PointerTable side            # Blocks of other allocators. The tag is the alignment.
    cdef void* native_winner          # For callers without the GIL. `served` keeps it alive.
    cdef size_t side_count            # Atomic. `side.count`, to read without the lock.
    cdef Allocator winner             # None if the registry is empty. The GIL guards it.
    cdef dict served                  # By id: registered, or pinned by a block of the hooks'.
    cdef object __weakref__


# `allocator` is an Allocator that the caller keeps alive until the block is freed, or NULL for
# the best native one, which the gate keeps alive. `nbytes` is not 0. On NULL, `why` is set.
cdef void* gate_allocate(
    Gate gate, void* allocator, size_t nbytes, size_t alignment, bint zero, Refusal* why
) noexcept nogil
# False: the pointer is foreign, and nothing was done.
cdef bint gate_free(Gate gate, void* ptr) noexcept nogil
# Changes a block's size without moving it, or returns False and changes nothing.
cdef bint gate_resize(Gate gate, void* ptr, size_t new_nbytes) noexcept nogil
# The usable size of a block, or 0 for a foreign pointer.
cdef size_t gate_size_of(Gate gate, void* ptr) noexcept nogil

cdef int raise_refusal(Gate gate, Allocator allocator, size_t nbytes, Refusal why) except -1
