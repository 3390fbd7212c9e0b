"""An allocator as an outside extension would write it: it hands out a static arena, in order."""

from mxstore.allocators.base cimport Allocator


cdef char[1 << 20] arena


cdef class BumpAllocator(Allocator):
    cdef size_t used
    cdef readonly size_t freed

    cdef void* c_allocate(self, size_t nbytes, size_t alignment) noexcept nogil:
        cdef size_t start = self.used + (-<size_t>(&arena[0] + self.used) & (alignment - 1))
        if nbytes > sizeof(arena) - min(start, sizeof(arena)):
            return NULL
        self.used = start + nbytes
        return &arena[start]

    cdef void c_deallocate(self, void* ptr, size_t nbytes, size_t alignment) noexcept nogil:
        self.freed += nbytes
