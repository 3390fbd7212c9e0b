# Every allocation and free on a device passes its gate.

from libc.string cimport memset

from mxstore.allocators.base cimport Allocator, Counters
from mxstore.allocators.pointer_table cimport PointerTable
from mxstore.allocators.pool cimport PoolAllocator, put, take_quickly
from mxstore.allocators.watchers cimport Refusal, watch
from mxstore.system.atomics cimport atomic_load, load_pointer

cdef enum:
    GIL_FREE_ZERO = 262144  # From this size, callers let other threads run while it is cleared.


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
cdef inline void* gate_allocate(
    Gate gate, void* allocator, size_t nbytes, size_t alignment, bint zero, Refusal* why
) noexcept nogil:
    cdef void* ptr
    if atomic_load(&watch.flags) == 0 and goes_home(gate, allocator):
        ptr = take_quickly(gate.home, nbytes, alignment, &gate.counters)
        if ptr != NULL:
            return memset(ptr, 0, nbytes) if zero else ptr
    return allocate_fully(gate, allocator, nbytes, alignment, zero, why, True)


# False: the pointer is foreign, and nothing was done.
cdef inline bint gate_free(Gate gate, void* ptr) noexcept nogil:
    if atomic_load(&watch.flags) | atomic_load(&gate.side_count) == 0:
        return put(gate.home, ptr, &gate.counters)
    return free_fully(gate, ptr)


cdef inline bint goes_home(Gate gate, void* allocator) noexcept nogil:
    # Racing with a change of registry only decides which side of it a request falls on.
    if allocator == NULL:
        allocator = load_pointer(&gate.native_winner)
    return allocator == <void*>gate.home


# Unless it is the `last_try`, watchers are not told of a lack of room.
cdef void* allocate_fully(
    Gate gate, void* allocator, size_t nbytes, size_t alignment, bint zero, Refusal* why,
    bint last_try,
) noexcept nogil
cdef bint free_fully(Gate gate, void* ptr) noexcept nogil

# Changes a block's size without moving it, or returns False and changes nothing.
cdef bint gate_resize(Gate gate, void* ptr, size_t new_nbytes) noexcept nogil
# The usable size of a block, or 0 for a foreign pointer.
cdef size_t gate_size_of(Gate gate, void* ptr) noexcept nogil

cdef int raise_refusal(Gate gate, Allocator allocator, size_t nbytes, Refusal why) except -1
