"""The gate: picks the allocator, keeps the device's statistics, and answers to the watchers."""

cimport cython
from cpython.unicode cimport PyUnicode_AsUTF8
from libc.stdint cimport SIZE_MAX, uintptr_t

from mxstore.allocators.base cimport (
    acquire,
    count_allocation,
    count_resize,
    raise_python_failure,
    release,
    resize,
)
from mxstore.allocators.pointer_table cimport (
    Entry,
    table_clear,
    table_find,
    table_pop,
    table_put,
    table_reserve,
)
from mxstore.allocators.pool cimport put, take_quickly
from mxstore.allocators.watchers cimport BY_ALLOCATOR, BY_BUDGET, BY_INJECTION, Watcher, watch
from mxstore.system.atomics cimport (
    atomic_add,
    atomic_load,
    atomic_store,
    atomic_subtract,
    drop_lock,
    store_pointer,
    take_lock,
)

from dataclasses import replace

from mxstore.allocators.priority import device_registry
from mxstore.allocators.stats import Stats, out_of_memory
from mxstore.registry import lock as registry_lock
from mxstore.sizes import format_size

cdef enum:
    POOL_PRIORITY = 100

cdef size_t gates_made = 0


@cython.no_gc_clear  # Blocks in a cycle that is being collected still leave through it.
cdef class Gate:
    """The gate of the device whose memory `home` serves, with `home` registered as "pool"."""

    def __cinit__(self, PoolAllocator home not None):
        self.name = home.memory_space
        self.c_name = PyUnicode_AsUTF8(self.name)
        self.serial = atomic_add(&gates_made, 1)
        self.home = home
        self.served = {}
        self.native_winner = <void*>home
        self.registry = device_registry(self.name, self.follow)
        self.registry.register("pool", POOL_PRIORITY, home)

    def __dealloc__(self):
        table_clear(&self.side)

    def follow(self, list ranked):
        """Takes in the registry's allocators, best first. It runs under the registry's lock."""
        cdef Allocator allocator
        cdef Allocator native = self.home  # The hooks need one, even with none registered.
        for allocator in reversed(ranked):
            self.served[id(allocator)] = allocator
            if allocator.native:
                native = allocator
        take_lock(&self.home.lock)
        store_pointer(&self.native_winner, <void*>native)
        drop_lock(&self.home.lock)
        self.winner = ranked[0] if ranked else None
        self.forget_retired()

    def forget_retired(self):
        """Lets go of the unregistered allocators whose last pinned block is gone."""
        cdef Allocator allocator
        with registry_lock:
            registered = {id(entry.allocator) for entry in self.registry.entries()}
            for key, allocator in self.served.copy().items():
                if key not in registered and atomic_load(&allocator.pins) == 0:
                    self.served.pop(key, None)

    def pools(self):
        """The pools that the device's allocators stand on, each once."""
        self.forget_retired()
        found = {}
        for allocator in [self.home, *self.served.copy().values()]:
            while allocator is not None:
                if isinstance(allocator, PoolAllocator):
                    found[id(allocator)] = allocator
                allocator = getattr(allocator, "upstream", None)
        return list(found.values())

    def stats(self):
        pools = [pool.stats() for pool in self.pools()]
        take_lock(&self.home.lock)
        cdef Counters counters = self.counters
        drop_lock(&self.home.lock)
        winner = self.winner
        limits = [pools[0].bytes_limit, watched_limit(self)]
        if winner is not None:
            limits.append(winner.stats().bytes_limit)
        cached = sum([pool.bytes_reserved - pool.bytes_in_use for pool in pools])
        return Stats(
            **counters,
            bytes_reserved=counters.bytes_in_use + cached,
            largest_free_block=max([pool.largest_free_block for pool in pools]),
            bytes_limit=min([limit for limit in limits if limit is not None], default=None),
        )

    def explain_refusal(self):
        """Why the device's memory just refused this thread, if the numbers do not say it."""
        return ""

    def reset_peak(self):
        take_lock(&self.home.lock)
        self.counters.peak_bytes_in_use = self.counters.bytes_in_use
        drop_lock(&self.home.lock)

    def trim(self):
        self.forget_retired()
        for allocator in self.served.copy().values():
            allocator.trim()
        self.home.trim()


cdef void* allocate_fully(
    Gate gate, void* allocator, size_t nbytes, size_t alignment, bint zero, Refusal* why,
    bint last_try,
) noexcept nogil:
    why.refuser = BY_ALLOCATOR
    if atomic_load(&watch.flags) != 0:
        return allocate_watched(gate, allocator, nbytes, alignment, zero, why, last_try)
    return allocate(gate, allocator, nbytes, alignment, zero)


cdef bint free_fully(Gate gate, void* ptr) noexcept nogil:
    cdef void* watcher
    if atomic_load(&watch.flags) != 0:
        take_lock(&watch.lock)
        watcher = watch.first
        while watcher != NULL:
            (<Watcher>watcher).freed(<void*>gate, <uintptr_t>ptr)
            watcher = (<Watcher>watcher).following
        drop_lock(&watch.lock)
    return deallocate(gate, ptr)


cdef bint gate_resize(Gate gate, void* ptr, size_t new_nbytes) noexcept nogil:
    if atomic_load(&watch.flags) == 0:
        return resize_in_place(gate, ptr, new_nbytes)
    # Shrinking is never refused, and does not make an unwatched block a watched one.
    cdef bint grows = new_nbytes > gate_size_of(gate, ptr)
    cdef bint known
    cdef Refusal why
    take_lock(&watch.lock)
    cdef bint resized = (
        not grows or all_have_room(gate, new_nbytes, <uintptr_t>ptr, &why)
    ) and resize_in_place(gate, ptr, new_nbytes)
    cdef void* watcher = watch.first if resized else NULL
    while watcher != NULL:
        known = (<Watcher>watcher).freed(<void*>gate, <uintptr_t>ptr)
        if grows or (known and (<Watcher>watcher).has_room(<void*>gate, new_nbytes, 0, &why)):
            (<Watcher>watcher).allocated(<void*>gate, <uintptr_t>ptr, new_nbytes)
        watcher = (<Watcher>watcher).following
    drop_lock(&watch.lock)
    return resized


cdef size_t gate_size_of(Gate gate, void* ptr) noexcept nogil:
    cdef Entry entry
    return entry.nbytes if find_on_side(gate, ptr, &entry) else gate.home.size_of(ptr)


# Past the watchers

cdef inline void* allocate(
    Gate gate, void* allocator, size_t nbytes, size_t alignment, bint zero
) noexcept nogil:
    if not goes_home(gate, allocator):
        return allocate_on_side(gate, allocator, nbytes, alignment, zero)
    cdef void* ptr = NULL if zero else take_quickly(gate.home, nbytes, alignment, &gate.counters)
    return ptr if ptr != NULL else gate.home.take(nbytes, alignment, zero, &gate.counters)


cdef void* allocate_on_side(
    Gate gate, void* allocator, size_t nbytes, size_t alignment, bint zero
) noexcept nogil:
    take_lock(&gate.home.lock)
    if allocator == NULL:
        allocator = gate.native_winner
    atomic_add(&(<Allocator>allocator).pins, 1)
    drop_lock(&gate.home.lock)
    cdef void* ptr = acquire(<Allocator>allocator, nbytes, alignment, zero)
    take_lock(&gate.home.lock)
    cdef bint recorded = ptr != NULL and table_reserve(&gate.side)
    if recorded:
        table_put(&gate.side, Entry(<uintptr_t>ptr, nbytes, alignment, allocator))
        atomic_store(&gate.side_count, gate.side.count)
        count_allocation(&gate.counters, nbytes)
    drop_lock(&gate.home.lock)
    if recorded:
        return ptr
    if ptr != NULL:
        release(<Allocator>allocator, ptr, nbytes, alignment)
    atomic_subtract(&(<Allocator>allocator).pins, 1)
    return NULL


cdef inline bint deallocate(Gate gate, void* ptr) noexcept nogil:
    # The side table comes first, because an adaptor hands on the pool's own pointers.
    if atomic_load(&gate.side_count) != 0 and deallocate_on_side(gate, ptr):
        return True
    return put(gate.home, ptr, &gate.counters)


cdef bint deallocate_on_side(Gate gate, void* ptr) noexcept nogil:
    cdef Entry entry
    take_lock(&gate.home.lock)
    cdef bint found = table_pop(&gate.side, <uintptr_t>ptr, &entry)
    if found:
        atomic_store(&gate.side_count, gate.side.count)
        gate.counters.bytes_in_use -= entry.nbytes
    drop_lock(&gate.home.lock)
    if found:
        release(<Allocator>entry.owner, ptr, entry.nbytes, entry.tag)
        atomic_subtract(&(<Allocator>entry.owner).pins, 1)
    return found


cdef bint find_on_side(Gate gate, void* ptr, Entry* copy) noexcept nogil:
    if atomic_load(&gate.side_count) == 0:
        return False
    take_lock(&gate.home.lock)
    cdef Entry* entry = table_find(&gate.side, <uintptr_t>ptr)
    if entry != NULL:
        copy[0] = entry[0]
    drop_lock(&gate.home.lock)
    return entry != NULL


cdef bint resize_in_place(Gate gate, void* ptr, size_t new_nbytes) noexcept nogil:
    cdef Entry entry
    if not find_on_side(gate, ptr, &entry):
        return gate.home.stretch(ptr, new_nbytes, &gate.counters)
    if not resize(<Allocator>entry.owner, ptr, entry.nbytes, new_nbytes, entry.tag):
        return False
    take_lock(&gate.home.lock)
    table_find(&gate.side, <uintptr_t>ptr).nbytes = new_nbytes
    count_resize(&gate.counters, entry.nbytes, new_nbytes)
    drop_lock(&gate.home.lock)
    return True


# The watchers

cdef void* allocate_watched(
    Gate gate, void* allocator, size_t nbytes, size_t alignment, bint zero, Refusal* why,
    bint last_try,
) noexcept nogil:
    cdef bint admitted = True
    take_lock(&watch.lock)
    cdef void* watcher = watch.first
    while watcher != NULL:
        admitted &= (<Watcher>watcher).permits(<void*>gate, nbytes, why)
        watcher = (<Watcher>watcher).following
    admitted = admitted and all_have_room(gate, nbytes, 0, why)
    drop_lock(&watch.lock)

    # Unlocked, since the allocator may be Python. So other threads may take the room meanwhile.
    cdef void* ptr = allocate(gate, allocator, nbytes, alignment, zero) if admitted else NULL

    take_lock(&watch.lock)
    admitted = ptr != NULL and all_have_room(gate, nbytes, 0, why)
    watcher = watch.first
    while watcher != NULL:
        if admitted:
            (<Watcher>watcher).allocated(<void*>gate, <uintptr_t>ptr, nbytes)
        elif last_try or why.refuser == BY_INJECTION:
            (<Watcher>watcher).refused(<void*>gate, nbytes)
        watcher = (<Watcher>watcher).following
    drop_lock(&watch.lock)
    if ptr != NULL and not admitted:
        deallocate(gate, ptr)
    return ptr if admitted else NULL


cdef bint all_have_room(Gate gate, size_t nbytes, uintptr_t replaced, Refusal* why) noexcept nogil:
    cdef void* watcher = watch.first
    while watcher != NULL:
        if not (<Watcher>watcher).has_room(<void*>gate, nbytes, replaced, why):
            return False
        watcher = (<Watcher>watcher).following
    return True


cdef object watched_limit(Gate gate):
    cdef size_t limit = SIZE_MAX
    take_lock(&watch.lock)
    cdef void* watcher = watch.first
    while watcher != NULL:
        limit = min(limit, (<Watcher>watcher).limit_on(<void*>gate))
        watcher = (<Watcher>watcher).following
    drop_lock(&watch.lock)
    return None if limit == SIZE_MAX else limit


cdef int raise_refusal(Gate gate, Allocator allocator, size_t nbytes, Refusal why) except -1:
    raise_python_failure()
    stats, cause = gate.stats(), gate.explain_refusal()
    if why.refuser == BY_BUDGET:
        stats = replace(stats, bytes_limit=why.limit)
        cause = f"{format_size(why.counted)} of that counts against mxstore's limit()."
    elif why.refuser == BY_INJECTION:
        cause = "fail_allocation() made this one fail."
    elif (own := allocator.stats()).bytes_limit is not None:
        stats = own
    raise out_of_memory(nbytes, gate.name, stats, cause)
