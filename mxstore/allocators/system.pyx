"""The allocators that go straight to the operating system."""

from mxstore.allocators.base cimport Allocator
from mxstore.allocators.heap cimport LARGE_REGION
from mxstore.system.pages cimport (
    HUGE_PAGE,
    advise_huge_pages,
    aligned_free,
    aligned_malloc,
    discard_pages,
    map_pages,
    unmap_pages,
    wipe_on_fork,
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


cdef class PinnablePages(Allocator):
    """Whole huge pages for a driver to pin. A forked child gets none of them: copy-on-write
    could move this process to a new page, and leave the device with the old one."""

    cdef void* c_allocate(self, size_t nbytes, size_t alignment) noexcept nogil:
        cdef void* start = map_pages(nbytes, max(alignment, HUGE_PAGE), False)
        if start == NULL:
            return NULL
        if not wipe_on_fork(start, nbytes, True):
            unmap_pages(start, nbytes)
            return NULL
        advise_huge_pages(start, nbytes, True)
        return start

    cdef void c_deallocate(self, void* ptr, size_t nbytes, size_t alignment) noexcept nogil:
        unmap_pages(ptr, nbytes)
