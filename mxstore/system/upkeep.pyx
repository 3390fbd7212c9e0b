"""Keeps native state whole across fork, and runs its periodic chores on one lazy thread."""

from mxstore.system.atomics cimport atomic_store, atomic_swap_if, drop_lock, take_lock
from mxstore.system.threads cimport at_fork, sleep_ns, start_thread

cdef Lock ring_lock  # Guards the ring, and is held throughout a tick and a fork.
cdef Tenant ring     # Outer tenants come first, which is the order of locking.
cdef size_t ticking = 0
ring.previous = ring.next = &ring


cdef void enroll(Tenant* tenant) noexcept nogil:
    take_lock(&ring_lock)
    tenant.previous = &ring if tenant.outer else ring.previous
    tenant.next = tenant.previous.next
    tenant.previous.next = tenant
    tenant.next.previous = tenant
    drop_lock(&ring_lock)


cdef void withdraw(Tenant* tenant) noexcept nogil:
    if tenant.next == NULL:
        return
    take_lock(&ring_lock)
    tenant.previous.next = tenant.next
    tenant.next.previous = tenant.previous
    tenant.previous = tenant.next = NULL
    drop_lock(&ring_lock)


cdef bint start_ticking() noexcept nogil:
    if atomic_swap_if(&ticking, 0, 1) and not start_thread(tick_forever, NULL, "mxstore-upkeep"):
        atomic_store(&ticking, 0)
        return False
    return True


cdef size_t resident_in_tenants() noexcept nogil:
    cdef size_t nbytes = 0
    take_lock(&ring_lock)
    cdef Tenant* tenant = ring.next
    while tenant != &ring:
        if tenant.resident != NULL:
            nbytes += tenant.resident(tenant.context)
        tenant = tenant.next
    drop_lock(&ring_lock)
    return nbytes


cdef void* tick_forever(void* unused) noexcept nogil:
    cdef Tenant* tenant
    while True:
        sleep_ns(TICK_MS * 1000000LL)
        take_lock(&ring_lock)
        tenant = ring.next
        while tenant != &ring:
            if tenant.on_tick != NULL:
                tenant.on_tick(tenant.context)
            tenant = tenant.next
        drop_lock(&ring_lock)


cdef void before_fork() noexcept nogil:
    take_lock(&ring_lock)
    cdef Tenant* tenant = ring.next
    while tenant != &ring:
        take_lock(tenant.lock)
        if tenant.on_fork != NULL:
            tenant.on_fork(tenant.context, BEFORE_FORK)
        tenant = tenant.next


cdef void after_fork(ForkStage stage) noexcept nogil:
    cdef Tenant* tenant = ring.previous
    while tenant != &ring:
        if tenant.on_fork != NULL:
            tenant.on_fork(tenant.context, stage)
        drop_lock(tenant.lock)
        tenant = tenant.previous
    drop_lock(&ring_lock)


cdef void after_fork_in_parent() noexcept nogil:
    after_fork(IN_PARENT)


cdef void after_fork_in_child() noexcept nogil:
    atomic_store(&ticking, 0)
    after_fork(IN_CHILD)


if at_fork(before_fork, after_fork_in_parent, after_fork_in_child) != 0:
    raise MemoryError("cannot register mxstore's fork handlers")
