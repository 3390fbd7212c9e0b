from mxstore.allocators.base cimport Allocator
from mxstore.devices.device cimport Device


cdef extern from "Python.h":
    bint PyObject_IS_GC(object value)
    bint PyObject_GC_IsTracked(object value)
    void PyObject_GC_UnTrack(void* value)


# Memory that is counted by Python's own reference count, and goes back with its last holder.
cdef class Block:
    cdef char* ptr            # NULL if empty.
    cdef size_t nbytes
    cdef size_t alignment
    cdef Device device
    cdef Allocator allocator  # None for memory that `owner` keeps alive.
    cdef object owner
    cdef bint readonly
    cdef object __weakref__
    cdef bint gone            # See CollectableBlock. Check it before touching the memory.


cdef Block allocate_block(Device device, size_t nbytes, size_t alignment, bint zero, allocator)
cdef Block borrow_block(owner, char* ptr, size_t nbytes, bint readonly)
# Raises `error` unless the host may read the block.
cdef int require_host(Block block, error) except -1


# The collector would visit each of a million live blocks many times over. So it is not shown those
# that lead only to what never dies or holds nothing, and neither is it shown their holders.
cdef inline void hide_with(holder, Block block) noexcept:
    if not PyObject_GC_IsTracked(block):
        PyObject_GC_UnTrack(<void*>holder)
