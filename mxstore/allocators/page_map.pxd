# From an address to its span: a three-level radix tree over 48-bit addresses. It holds every
# page of a slab, but only the page that a large block's pointer lies in. Zeroed memory is an
# empty map, and the pool's lock guards it.

from libc.stdint cimport uintptr_t
from libc.stdlib cimport calloc, free

from mxstore.allocators.heap cimport Span

cdef enum:
    ADDRESS_BITS = 48
    FANOUT = 4096


cdef struct PageMap:
    Span*** branches[FANOUT]


cdef inline Span* span_at(const PageMap* pages, uintptr_t address) noexcept nogil:
    if address >> ADDRESS_BITS:
        return NULL
    cdef Span*** branch = <Span***>pages.branches[address >> 36]
    if branch == NULL:
        return NULL
    cdef Span** leaf = branch[(address >> 24) & (FANOUT - 1)]
    return NULL if leaf == NULL else leaf[(address >> 12) & (FANOUT - 1)]


cdef inline bint set_span_at(PageMap* pages, uintptr_t address, Span* span) noexcept nogil:
    """False means no memory, which cannot happen at an address that was set before."""
    cdef Span**** branch = &pages.branches[address >> 36]
    if branch[0] == NULL:
        branch[0] = <Span***>calloc(FANOUT, sizeof(void*))
        if branch[0] == NULL:
            return False
    cdef Span*** leaf = &branch[0][(address >> 24) & (FANOUT - 1)]
    if leaf[0] == NULL:
        leaf[0] = <Span**>calloc(FANOUT, sizeof(void*))
        if leaf[0] == NULL:
            return False
    leaf[0][(address >> 12) & (FANOUT - 1)] = span
    return True


cdef inline void clear_page_map(PageMap* pages) noexcept nogil:
    cdef int branch, leaf
    for branch in range(FANOUT):
        if pages.branches[branch] != NULL:
            for leaf in range(FANOUT):
                free(pages.branches[branch][leaf])
            free(pages.branches[branch])
            pages.branches[branch] = NULL
