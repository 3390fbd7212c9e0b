"""The pool: slots for small blocks, and spans cut to measure for large ones."""

cimport cython
from libc.stdint cimport SIZE_MAX, uintptr_t
from libc.string cimport memset

from mxstore.allocators.audit cimport audit, audit_now_and_then
from mxstore.allocators.base cimport checked_size, count_resize, failed_in_python
from mxstore.allocators.cache cimport RECENT, cached_bytes, reserved_bytes, used_bytes
from mxstore.allocators.demand cimport cache_bound, note_use
from mxstore.allocators.heap cimport (
    BLOCK,
    DIRTY,
    LARGE_TIER,
    PAGE,
    PARKED,
    SLAB,
    SMALL_TIER,
    SMALL_TIER_MAX,
    Extent,
    Span,
    Tier,
    extend_span,
    largest_dirty_span,
    put_span,
    split_span,
    take_span,
)
from mxstore.allocators.page_map cimport ADDRESS_BITS, set_span_at, span_at
from mxstore.allocators.poison cimport mark_free, mark_live
from mxstore.allocators.slabs cimport (
    SLOT_MAX,
    SLOT_UNIT,
    make_slab,
    retire_slab,
    set_holes,
    size_class_of,
    slab_nbytes,
    slot_nbytes,
    take_slot,
)
from mxstore.system.atomics cimport drop_lock, load_flag, take_lock
from mxstore.system.bits cimport excess, round_down, round_up
from mxstore.system.checks cimport CHECKED, unpoison
from mxstore.system.pages cimport HUGE_PAGE

from mxstore.allocators.stats import Stats

cdef enum:
    # An upstream that takes regions back only whole must not have a large one pinned by a block
    # that is many times smaller.
    MAX_REGION_RATIO = 8
    # From here up, recycled pages are zeroed by giving them back: much of such an array may
    # never be touched. It is also the size from which glibc always maps afresh.
    LAZY_ZERO_MIN = 33554432  # 32 MiB
    # Equal arrays laid end to end have their matching elements in the same cache sets. From this
    # size up, a block gets a spare page and starts at one of a few offsets into it.
    STAGGER_MIN = 262144
    STAGGER_STEP = 1088  # 17 cache lines.
    STAGGER_OFFSETS = 4


cdef struct Request:
    size_t nbytes      # As it will be handed out.
    size_t alignment
    int size_class     # -1 for a large block.
    Tier tier
    size_t span_nbytes
    bint staggered
    bint last_resort   # The upstream has refused: any free span will do.
    Extent stale       # Out: the part that may not be zero.
    bint faults        # Out: it took pages that the cache did not hold.


@cython.no_gc_clear
cdef class PoolAllocator(PageCache):
    """Keeps freed memory for reuse. It takes pages from the kernel, or regions from `upstream`.

    `max_cached`, a size, bounds the free memory that it keeps. By default that follows what the
    program has lately used.
    """

    def __init__(self, upstream=None, *, max_cached=None):
        self.open(upstream, SIZE_MAX if max_cached is None else checked_size(max_cached))
        self.counts_itself = True

    def stats(self):
        take_lock(&self.lock)
        audit(self)
        self.coalesce_recent(0)
        cdef Counters counters = self.counters
        cdef size_t reserved = reserved_bytes(self)
        cdef size_t largest = largest_dirty_span(&self.heap)
        drop_lock(&self.lock)
        limit = None if self.upstream is None else self.upstream.stats().bytes_limit
        if self.paged and self.capacity != SIZE_MAX:
            limit = self.capacity
            largest = self.capacity - counters.bytes_in_use
            reserved = min(reserved, self.capacity)
        return Stats(
            **counters, bytes_reserved=reserved, largest_free_block=largest, bytes_limit=limit
        )

    cdef void* serve(self, size_t nbytes, size_t alignment, bint zero) noexcept nogil:
        return self.take(nbytes, alignment, zero, NULL)

    cdef void c_deallocate(self, void* ptr, size_t nbytes, size_t alignment) noexcept nogil:
        put(self, ptr, NULL)

    cdef bint c_resize(
        self, void* ptr, size_t nbytes, size_t new_nbytes, size_t alignment
    ) noexcept nogil:
        return self.stretch(ptr, new_nbytes, NULL)

    cdef void* take(
        self, size_t nbytes, size_t alignment, bint zero, Counters* tally
    ) noexcept nogil:
        return take_block(self, nbytes, alignment, zero, tally)

    cdef void put_pages_and_unlock(self, Span* span, Counters* tally) noexcept nogil:
        """For a large block, or the last slot of a slab that goes with it."""
        count_put(self, span.block_nbytes, tally)
        if span.state == BLOCK:
            park(self, span)
        else:
            retire_slab(&self.slabs, &self.heap, &self.pages, span)
        cdef bint unsettled = note_release(self)
        drop_lock(&self.lock)
        if unsettled:
            self.settle()

    cdef bint stretch(self, void* ptr, size_t new_nbytes, Counters* tally) noexcept nogil:
        cdef bint resized = False
        take_lock(&self.lock)
        cdef size_t reserved = reserved_bytes(self)
        cdef Span* span = live_span(self, ptr)
        if span != NULL and span.state == SLAB:
            resized = span.block_nbytes // 2 < new_nbytes <= span.block_nbytes
        elif span != NULL and new_nbytes > SLOT_MAX and new_nbytes >> ADDRESS_BITS == 0:
            resized = resize_block(self, span, round_up(new_nbytes, SLOT_UNIT), tally)
        if resized:
            mark_live(self, span, <uintptr_t>ptr, new_nbytes)
        cdef bint unsettled = note_release(self) or reserved_bytes(self) > reserved
        drop_lock(&self.lock)
        if unsettled:
            self.settle()
        return resized

    cdef size_t size_of(self, void* ptr) noexcept nogil:
        take_lock(&self.lock)
        cdef Span* span = live_span(self, ptr)
        cdef size_t nbytes = 0 if span == NULL else span.block_nbytes
        unpoison(<uintptr_t>ptr, nbytes)  # The caller may now use all of it.
        drop_lock(&self.lock)
        return nbytes


def device_pool(str memory_space, size_t capacity):
    """A pool that is a simulated device's memory.

    As with a driver that maps physical pages on demand, capacity bounds the bytes in use and
    address space is plentiful, so fragmentation costs none of it.
    """
    cdef PoolAllocator pool = PoolAllocator()
    pool.memory_space = memory_space
    pool.capacity = round_up(capacity, SLOT_UNIT)
    return pool


cdef inline void* take_block(
    PoolAllocator pool, size_t nbytes, size_t alignment, bint zero, Counters* tally
) noexcept nogil:
    if (nbytes | alignment) >> ADDRESS_BITS:
        return NULL
    cdef Request request
    cdef uintptr_t ptr = 0
    cdef bint allowed
    describe(pool, &request, nbytes, alignment, True)
    while True:
        take_lock(&pool.lock)
        if request.size_class >= 0 and not has_room(pool, request.nbytes):
            describe(pool, &request, nbytes, alignment, False)  # Cut to measure, it may yet fit.
        allowed = has_room(pool, request.nbytes)
        if allowed:
            if request.size_class >= 0:
                ptr = take_small(pool, &request)
            else:
                ptr = take_large(pool, &request)
        if ptr != 0:
            count_taken(pool, request.nbytes, tally)
            note_use(&pool.demand, used_bytes(pool))
            if CHECKED:
                mark_live(pool, span_at(&pool.pages, ptr), ptr, nbytes)
                audit_now_and_then(pool)
        drop_lock(&pool.lock)
        if ptr != 0:
            break
        if not allowed or request.last_resort:
            return NULL
        request.last_resort = not pool.grow(request.tier, request.span_nbytes)
        if request.last_resort and failed_in_python(pool):
            return NULL
    if request.faults or not load_flag(&pool.ticking):
        pool.settle()
    if zero:
        clear(pool, max(ptr, request.stale.start), min(ptr + nbytes, request.stale.end))
    return <void*>ptr


cdef inline void describe(
    PoolAllocator pool, Request* request, size_t nbytes, size_t alignment, bint slots
) noexcept nogil:
    request.alignment = alignment
    request.last_resort = request.faults = False
    request.staggered = pool.paged and nbytes >= STAGGER_MIN and alignment <= SLOT_UNIT
    if slots and round_up(nbytes, alignment) <= SLOT_MAX and alignment <= PAGE:
        request.size_class = size_class_of(round_up(nbytes, alignment))
        request.nbytes = slot_nbytes(request.size_class)
        request.span_nbytes = slab_nbytes(request.size_class)
    else:
        request.size_class = -1
        request.nbytes = round_up(nbytes, SLOT_UNIT)
        request.span_nbytes = round_up(nbytes, PAGE) + excess(alignment, PAGE)
        request.span_nbytes += PAGE if request.staggered else 0
    request.tier = SMALL_TIER if request.span_nbytes < SMALL_TIER_MAX else LARGE_TIER


cdef void clear(PoolAllocator pool, uintptr_t start, uintptr_t end) noexcept nogil:
    if start >= end:
        return
    # The start is the likeliest part to be used, and may share its huge page with a neighbour.
    cdef uintptr_t rest = round_up(start, HUGE_PAGE)
    # The block owns all of its last page. Clearing a part of it would fault a huge page in.
    cdef size_t nbytes = round_up(end, PAGE) - rest
    if end - start >= LAZY_ZERO_MIN and pool.c_release_pages(<void*>rest, nbytes):
        end = rest
    memset(<void*>start, 0, end - start)


# The rest runs with the pool's lock held.

cdef inline bint note_release(PoolAllocator pool) noexcept nogil:
    """Returns whether the cache needs settling."""
    note_use(&pool.demand, used_bytes(pool))
    return cached_bytes(pool) > cache_bound(&pool.demand) or not load_flag(&pool.ticking)


cdef inline void park(PoolAllocator pool, Span* span) noexcept nogil:
    if pool.recent_count == RECENT:
        pool.coalesce_recent(RECENT - 1)
    span.state = PARKED
    pool.recent[pool.recent_count] = span
    pool.recent_count += 1
    pool.recent_bytes += span.nbytes


cdef inline Span* unpark(PoolAllocator pool, const Request* request) noexcept nogil:
    """The most recently freed block of this size, which is the likeliest to be in cache."""
    cdef Span* span
    cdef int index, later
    for index in range(pool.recent_count - 1, -1, -1):
        span = pool.recent[index]
        if (
            span.nbytes == request.span_nbytes
            and span.ptr + request.nbytes <= span.start + span.nbytes
            and span.ptr & (request.alignment - 1) == 0
        ):
            pool.recent_count -= 1
            pool.recent_bytes -= span.nbytes
            for later in range(index, pool.recent_count):
                pool.recent[later] = pool.recent[later + 1]
            return span
    return NULL


cdef uintptr_t take_small(PoolAllocator pool, Request* request) noexcept nogil:
    cdef Extent stale
    cdef Span* slab = pool.slabs.with_room[request.size_class]
    request.stale = Extent(0, SIZE_MAX)
    if slab == NULL:
        slab = cut_span(pool, request, &stale)
        if slab == NULL:
            return 0
        if not make_slab(&pool.slabs, &pool.heap, &pool.pages, slab, request.size_class):
            request.last_resort = True
            return 0
        mark_free(pool, slab.start, slab.nbytes)
    if slab.holes != 0:
        set_holes(&pool.slabs, slab, 0)
    return take_slot(&pool.slabs, slab)


cdef inline uintptr_t take_large(PoolAllocator pool, Request* request) noexcept nogil:
    cdef Span* span = unpark(pool, request)
    request.stale = Extent(0, SIZE_MAX)
    if span == NULL:
        span = cut_block(pool, request)
        if span == NULL:
            return 0
    span.state = BLOCK
    span.block_nbytes = request.nbytes
    return span.ptr


cdef Span* cut_block(PoolAllocator pool, Request* request) noexcept nogil:
    cdef Span* span = cut_span(pool, request, &request.stale)
    if span == NULL:
        return NULL
    cdef uintptr_t ptr = round_up(span.start, request.alignment)
    cdef size_t padding = round_down(ptr - span.start, PAGE)
    cdef Span* upper = split_span(span, padding) if padding != 0 else NULL
    if upper != NULL:
        put_span(&pool.heap, span, DIRTY)
        span = upper
    if request.staggered:
        ptr += pool.blocks_staggered % STAGGER_OFFSETS * STAGGER_STEP
        pool.blocks_staggered += 1
    span.ptr = ptr
    if request.alignment > PAGE:
        cut_tail(pool, span, request.nbytes)
    if not set_span_at(&pool.pages, ptr, span):
        put_span(&pool.heap, span, DIRTY)
        request.last_resort = True
        return NULL
    return span


cdef Span* cut_span(PoolAllocator pool, Request* request, Extent* stale) noexcept nogil:
    cdef size_t nbytes = request.span_nbytes
    cdef size_t max_region = SIZE_MAX
    if not pool.paged and request.tier == LARGE_TIER and not request.last_resort:
        max_region = nbytes * MAX_REGION_RATIO
    pool.coalesce_recent(0)
    cdef size_t reserved = reserved_bytes(pool)
    cdef Span* span = take_span(&pool.heap, request.tier, nbytes, max_region, stale)
    if span == NULL and request.last_resort:
        span = take_span(&pool.heap, <Tier>(1 - <int>request.tier), nbytes, max_region, stale)
    request.faults = request.faults or span == NULL or reserved_bytes(pool) > reserved
    return span


cdef void cut_tail(PoolAllocator pool, Span* span, size_t nbytes) noexcept nogil:
    cdef size_t needed = round_up(span.ptr + nbytes, PAGE) - span.start
    cdef Span* tail = split_span(span, needed) if needed < span.nbytes else NULL
    if tail != NULL:
        mark_free(pool, tail.start, tail.nbytes)
        put_span(&pool.heap, tail, DIRTY)


cdef bint resize_block(
    PoolAllocator pool, Span* span, size_t nbytes, Counters* tally
) noexcept nogil:
    cdef Extent stale = Extent(0, 0)
    cdef size_t needed = round_up(span.ptr + nbytes, PAGE) - span.start
    if not has_room(pool, excess(nbytes, span.block_nbytes)):
        return False
    if needed > span.nbytes:
        pool.coalesce_recent(0)
        if not extend_span(&pool.heap, span, needed, &stale):
            return False
    cut_tail(pool, span, nbytes)
    count_resize(&pool.counters, span.block_nbytes, nbytes)
    if tally != NULL:
        count_resize(tally, span.block_nbytes, nbytes)
    span.block_nbytes = nbytes
    return True
