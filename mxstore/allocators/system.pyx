"""The two allocators that go straight to the operating system."""

from mxstore.allocators.base cimport Allocator
from mxstore.allocators.heap cimport LARGE_REGION
from mxstore.system.pages cimport (
    aligned_free,
    aligned_malloc,
    discard_pages,
    map_pages,
    unmap_pages,
)


cdef class SystemAllocator(Allocator):
    """The C library's heap, through posix_memalign."""

    def __init__(self):
        pass

    cdef void* c_allocate(self, size_t nbytes, size_t alignment) noexcept nogil:
        return aligned_malloc(nbytes, alignment)

    cdef void c_deallocate(self, void* ptr, size_t nbytes, size_t alignment) noexcept nogil:
        aligned_free(ptr)

    cdef bint c_release_pages(self, void* ptr, size_t nbytes) noexcept nogil:
        return discard_pages(ptr, nbytes)


cdef class PageAllocator(Allocator):
    """Fresh zero pages from the kernel: what a pool stands on unless it is given an upstream."""

    cdef void* c_allocate(self, size_t nbytes, size_t alignment) noexcept nogil:
        # Most of an ordinary region is never touched, so it must not count against the
        # machine's memory. Anything larger is one block, which the kernel may refuse as absurd.
        return map_pages(nbytes, alignment, nbytes <= LARGE_REGION)

    cdef void c_deallocate(self, void* ptr, size_t nbytes, size_t alignment) noexcept nogil:
        unmap_pages(ptr, nbytes)

    cdef bint c_release_pages(self, void* ptr, size_t nbytes) noexcept nogil:
        return discard_pages(ptr, nbytes)
