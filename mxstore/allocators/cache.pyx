"""Takes regions from the pool's upstream, and gives memory back when it is not earning its keep."""

cimport cython
from libc.stdint cimport SIZE_MAX, uint64_t, uintptr_t
from libc.stdlib cimport free

from mxstore.allocators.base cimport acquire, failed_in_python, release
from mxstore.allocators.demand cimport cache_allowance, cache_bound, end_tick, note_headroom, slack
from mxstore.allocators.heap cimport (
    CLEAN,
    DIRTY,
    LARGE_REGION,
    LARGE_TIER,
    PAGE,
    SMALL_TIER_MAX,
    absorb_above,
    add_region,
    claim_span,
    forget_region,
    put_span,
    split_span,
)
from mxstore.allocators.page_map cimport ADDRESS_BITS, clear_page_map, set_span_at
from mxstore.allocators.slabs cimport SIZE_CLASSES, free_pages, retire_slab, set_holes
from mxstore.system.atomics cimport drop_lock, load_flag, store_flag, take_lock
from mxstore.system.bits cimport excess, round_down, round_up
from mxstore.system.checks cimport unpoison
from mxstore.system.pages cimport (
    HUGE_PAGE,
    address_space_is_limited,
    advise_huge_pages,
    peak_resident_bytes,
    wipe_on_fork,
)
from mxstore.system.pressure cimport memory_headroom
from mxstore.system.upkeep cimport BEFORE_FORK, IN_CHILD, enroll, start_ticking, withdraw

import numpy as np

from mxstore.allocators.system import PageAllocator

cdef enum:
    SMALL_REGION_MAX = 67108864  # 64 MiB
    SWEEP_TICKS = 6
    TAIL_DIVISOR = 4
    VICTIM_SEARCH = 64
    WIPE_MIN = 262144  # Marking a span splits a mapping, and a process may only have so many.

# NumPy has read NUMPY_MADVISE_HUGEPAGE, and knows which kernels are slow with huge pages.
cdef bint huge_pages_wanted = getattr(np._core.multiarray, "_get_madvise_hugepage", lambda: 1)()


def wants_huge_pages():
    return huge_pages_wanted


@cython.no_gc_clear
cdef class PageCache(Adaptor):
    cdef int open(self, upstream, size_t max_cached) except -1:
        self.attach(PageAllocator() if upstream is None else upstream)
        self.paged = upstream is None
        self.releases_pages = self.native
        self.ticking = not self.native  # The upkeep thread never calls Python.
        self.capacity = SIZE_MAX
        self.demand.max_cached = max_cached
        note_headroom(&self.demand, 0, 0, memory_headroom() if self.addressable else SIZE_MAX)
        self.tenant.lock = &self.lock
        self.tenant.context = <void*>self
        self.tenant.on_fork = fork_cache
        if self.native:
            self.tenant.on_tick = tick_cache
        if self.paged:
            self.tenant.resident = resident_in_cache
        enroll(&self.tenant)
        return 0

    def __del__(self):
        # In a cycle, this is the last moment at which a Python upstream is sure to work. Blocks
        # that the same collection frees later then go straight back.
        if not self.native:
            self.demand.max_cached = 0
            self.empty()

    def __dealloc__(self):
        withdraw(&self.tenant)
        cdef Region* region = self.heap.regions
        while region != NULL:
            forget_region(&self.heap, region)
            unpoison(region.start, region.nbytes)
            region = region.next
        if self.native:
            self.unmap_regions(self.heap.regions)
        clear_page_map(&self.pages)

    def trim(self):
        """Gives cached memory back at once, free pages between live blocks included."""
        if self.upstream is not None:
            with nogil:
                self.empty()
            self.upstream.trim()

    # Growing

    cdef bint grow(self, Tier tier, size_t nbytes) noexcept nogil:
        """Adds a region with room for `nbytes`, releasing the cache if that is what it takes."""
        cdef size_t roomy = nbytes
        if tier != LARGE_TIER:
            # The first ones are too small for huge pages, so small programs stay small.
            take_lock(&self.lock)
            roomy = self.heap.mapped[<int>tier] // 2 if self.paged else 0
            drop_lock(&self.lock)
            roomy = round_down(min(roomy, <size_t>SMALL_REGION_MAX), HUGE_PAGE)
            roomy = max(roomy, nbytes, <size_t>SMALL_TIER_MAX)
        elif self.paged and not address_space_is_limited():
            roomy = max(round_up(nbytes, HUGE_PAGE), <size_t>LARGE_REGION)
        elif not self.addressable:  # A GPU's driver takes that much, whatever it hands out.
            roomy = round_up(nbytes, HUGE_PAGE)
        if self.map_region(tier, roomy):
            return True
        if failed_in_python(self):
            return False
        self.empty()
        return self.map_region(tier, nbytes)

    cdef bint map_region(self, Tier tier, size_t nbytes) noexcept nogil:
        cdef size_t alignment = region_alignment(self, nbytes)
        cdef void* start = acquire(self.upstream, nbytes, alignment, False)
        if start == NULL:
            return False
        if alignment == HUGE_PAGE and huge_pages_wanted:
            advise_huge_pages(start, nbytes, True)
        take_lock(&self.lock)
        cdef bint added = (<uintptr_t>start + nbytes) >> ADDRESS_BITS == 0 and add_region(
            &self.heap, <uintptr_t>start, nbytes, tier, CLEAN if self.paged else DIRTY
        )
        drop_lock(&self.lock)
        if not added:
            release(self.upstream, start, nbytes, alignment)
        return added

    # Shrinking

    cdef void settle(self) noexcept nogil:
        """Brings the cache within its allowance."""
        cdef size_t peak_resident = peak_resident_bytes()
        take_lock(&self.lock)
        cdef size_t tails = 0  # Of rounded regions, which a block of the same size needs again.
        if not load_flag(&self.addressable):  # Such memory is never resident here.
            tails = self.counters.peak_bytes_in_use // TAIL_DIVISOR
            peak_resident = self.counters.peak_bytes_in_use + tails
        self.demand.peak_resident = peak_resident
        cdef size_t used = used_bytes(self)
        cdef size_t allowance = min(
            cache_allowance(&self.demand, used), excess(self.capacity, used)
        )
        cdef bint strict = allowance == 0 or self.demand.max_cached != SIZE_MAX
        if tails != 0 and not strict:
            allowance = min(allowance + tails, cache_bound(&self.demand))
        cdef bint over = cached_bytes(self) > allowance
        drop_lock(&self.lock)
        if not load_flag(&self.ticking):
            store_flag(&self.ticking, start_ticking())
        if not over:
            return
        self.drop_idle_regions(allowance)
        if self.paged:
            # Giving back part of a huge page slows the rest of it for good, so that comes last.
            self.shrink_to(allowance, HUGE_PAGE)
            if not strict and self.capacity == SIZE_MAX:
                allowance += HUGE_PAGE + slack(&self.demand) // 4
        self.shrink_to(allowance, PAGE)

    cdef void empty(self) noexcept nogil:
        self.sweep_slabs()
        self.drop_idle_regions(0)
        self.shrink_to(0, PAGE)

    cdef void coalesce_recent(self, int keep) noexcept nogil:
        cdef int count = max(self.recent_count - keep, 0)
        cdef int index
        cdef Span* span
        for index in range(count):
            span = self.recent[index]
            self.recent_bytes -= span.nbytes
            set_span_at(&self.pages, span.ptr, NULL)
            put_span(&self.heap, span, DIRTY)
        self.recent_count -= count
        for index in range(self.recent_count):
            self.recent[index] = self.recent[index + count]

    cdef void drop_idle_regions(self, size_t allowance) noexcept nogil:
        cdef Region* idle = NULL
        cdef Region** link = &self.heap.regions
        cdef Region* region
        take_lock(&self.lock)
        self.coalesce_recent(0)
        if not self.paged:  # The kernel takes pages back by the part, so its regions can wait.
            choose_idle_regions(self, excess(self.heap.dirty, allowance))
        while link[0] != NULL:
            region = link[0]
            if region.taken == 0 and (allowance == 0 or region.unwanted):
                link[0] = region.next
                forget_region(&self.heap, region)
                unpoison(region.start, region.nbytes)
                region.next = idle
                idle = region
            else:
                link = &region.next
        drop_lock(&self.lock)
        self.unmap_regions(idle)

    cdef void unmap_regions(self, Region* regions) noexcept nogil:
        cdef Region* region
        while regions != NULL:
            region = regions
            regions = region.next
            release(
                self.upstream,
                <void*>region.start,
                region.nbytes,
                region_alignment(self, region.nbytes),
            )
            free(region)

    cdef void shrink_to(self, size_t allowance, size_t granule) noexcept nogil:
        """Gives back the longest-unused dirty pages, in aligned multiples of `granule`."""
        cdef Span* span
        take_lock(&self.lock)
        cdef bint released = self.releases_pages
        while released and self.heap.dirty > allowance:
            span = self.claim_victim(self.heap.dirty - allowance, granule)
            if span == NULL:
                break
            drop_lock(&self.lock)
            released = self.give_pages_back(span.region, span.start, span.nbytes)
            take_lock(&self.lock)
            put_span(&self.heap, span, CLEAN if released else DIRTY)
            self.releases_pages = released or self.paged  # The kernel may only have it locked.
        drop_lock(&self.lock)

    cdef Span* claim_victim(self, size_t nbytes, size_t granule) noexcept nogil:
        cdef Span* span = self.heap.oldest
        cdef Span* upper
        cdef size_t start = 0, end = 0
        for _ in range(VICTIM_SEARCH):
            if span == NULL:
                break
            # From the top, because blocks are cut from the bottom.
            end = round_down(span.start + span.nbytes, granule)
            start = max(round_up(span.start, granule), excess(end, round_up(nbytes, granule)))
            if start < end:
                break
            span = span.newer
        if start >= end:
            return NULL
        claim_span(&self.heap, span)
        upper = split_span(span, end - span.start) if end < span.start + span.nbytes else NULL
        if upper != NULL:
            put_span(&self.heap, upper, DIRTY)
        upper = split_span(span, start - span.start) if start > span.start else NULL
        if upper != NULL:
            put_span(&self.heap, span, DIRTY)
            span = upper
        return self.widen(span) if self.paged else span

    cdef Span* widen(self, Span* span) noexcept nogil:
        """Takes in the clean pages that share its first and last huge page.

        They may be resident as part of that page, and with them it may be wholly free again.
        """
        cdef size_t start = round_down(span.start, HUGE_PAGE)
        cdef size_t end = round_up(span.start + span.nbytes, HUGE_PAGE)
        cdef Span* side = span.above
        cdef Span* upper
        if side != NULL and side.state == CLEAN and side.start < end:
            claim_span(&self.heap, side)
            upper = split_span(side, end - side.start) if side.start + side.nbytes > end else NULL
            if upper != NULL:
                put_span(&self.heap, upper, CLEAN)
            absorb_above(span)
        side = span.below
        if side != NULL and side.state == CLEAN and start < span.start:
            claim_span(&self.heap, side)
            upper = split_span(side, start - side.start) if side.start < start else NULL
            if upper != NULL:
                put_span(&self.heap, side, CLEAN)
                side = upper
            absorb_above(side)
            span = side
        return span

    cdef void sweep_slabs(self) noexcept nogil:
        """Frees the empty slabs, and gives back the free pages inside the others."""
        cdef Span* slab
        cdef Span* following
        cdef int size_class
        for size_class in range(SIZE_CLASSES):
            take_lock(&self.lock)
            slab = self.slabs.with_room[size_class]
            while slab != NULL:
                following = slab.next
                if slab.free_count == slab.slot_count:
                    retire_slab(&self.slabs, &self.heap, &self.pages, slab)
                elif self.paged and slab.free_count * slab.block_nbytes >= PAGE:
                    self.punch_holes(slab)
                slab = following
            drop_lock(&self.lock)

    cdef void punch_holes(self, Span* slab) noexcept nogil:
        cdef uint64_t fresh = free_pages(slab) & ~slab.holes
        cdef uint64_t run
        cdef size_t first = 0, end
        while first < 64 and fresh >> first != 0:
            end = first
            run = 0
            while end < 64 and fresh >> end & 1:
                run |= <uint64_t>1 << end
                end += 1
            if run != 0 and self.give_pages_back(
                slab.region, slab.start + first * PAGE, (end - first) * PAGE
            ):
                set_holes(&self.slabs, slab, slab.holes | run)
            first = end + 1

    cdef bint give_pages_back(self, Region* region, size_t start, size_t nbytes) noexcept nogil:
        cdef size_t end = start + nbytes
        cdef size_t inner = round_up(start, HUGE_PAGE)
        cdef size_t inner_nbytes = excess(round_down(end, HUGE_PAGE), inner)
        if region_alignment(self, region.nbytes) == HUGE_PAGE:
            # The kernel's huge-page daemon would refill a huge page that is only partly free.
            if start % HUGE_PAGE != 0:
                break_huge_page(region, start)
            if end % HUGE_PAGE != 0:
                break_huge_page(region, end)
            if load_flag(&region.broken) and huge_pages_wanted and inner_nbytes != 0:
                advise_huge_pages(<void*>inner, inner_nbytes, True)
        return self.upstream.c_release_pages(<void*>start, nbytes)

    # Upkeep

    cdef void on_tick(self) noexcept nogil:
        cdef size_t headroom = memory_headroom() if load_flag(&self.addressable) else SIZE_MAX
        if self.demand.ticks % SWEEP_TICKS == SWEEP_TICKS - 1:
            self.sweep_slabs()
        take_lock(&self.lock)
        end_tick(&self.demand, used_bytes(self))
        note_headroom(&self.demand, used_bytes(self), cached_bytes(self), headroom)
        cdef bint has_cache = cached_bytes(self) != 0
        drop_lock(&self.lock)
        if has_cache:
            self.settle()

    cdef void on_fork(self, ForkStage stage) noexcept nogil:
        """Keeps cached pages out of the child: shared, each would be copied on its next use."""
        if stage == IN_CHILD:
            store_flag(&self.ticking, not self.native)
        if not self.paged:
            return
        self.coalesce_recent(0)
        cdef Span* span = self.heap.oldest
        cdef Span* following
        while span != NULL:
            following = span.newer
            if stage == BEFORE_FORK:
                span.wiped = span.nbytes >= WIPE_MIN and wipe_on_fork(
                    <void*>span.start, span.nbytes, True
                )
            elif span.nbytes >= WIPE_MIN:
                if not wipe_on_fork(<void*>span.start, span.nbytes, False) and span.wiped:
                    # Still marked, so a later fork would wipe whatever came to live here.
                    claim_span(&self.heap, span)
                elif span.wiped and stage == IN_CHILD:
                    claim_span(&self.heap, span)
                    put_span(&self.heap, span, CLEAN)
            span = following


cdef void choose_idle_regions(PageCache cache, size_t nbytes) noexcept nogil:
    """The longest unused first, or a loop's own region would go each time round."""
    cdef Span* span = cache.heap.oldest
    while span != NULL and nbytes != 0:
        if span.region.taken == 0:
            span.region.unwanted = True
            nbytes = excess(nbytes, span.nbytes)
        span = span.newer


cdef inline size_t region_alignment(PageCache cache, size_t nbytes) noexcept nogil:
    return HUGE_PAGE if cache.paged and nbytes >= HUGE_PAGE else <size_t>PAGE


cdef void break_huge_page(Region* region, size_t address) noexcept nogil:
    cdef size_t start = round_down(address, HUGE_PAGE)
    advise_huge_pages(<void*>start, min(HUGE_PAGE, region.start + region.nbytes - start), False)
    store_flag(&region.broken, True)


cdef size_t resident_in_cache(void* cache) noexcept nogil:
    take_lock(&(<PageCache>cache).lock)
    cdef size_t nbytes = reserved_bytes(<PageCache>cache)
    drop_lock(&(<PageCache>cache).lock)
    return nbytes


cdef void tick_cache(void* cache) noexcept nogil:
    (<PageCache>cache).on_tick()


cdef void fork_cache(void* cache, ForkStage stage) noexcept nogil:
    (<PageCache>cache).on_fork(stage)
