from mxstore.system.atomics cimport Lock

cdef enum:
    TICK_MS = 500

cdef enum ForkStage:
    BEFORE_FORK
    IN_PARENT
    IN_CHILD


# Native state that needs care around fork, or from time to time. Start from zeroed memory.
cdef struct Tenant:
    Lock* lock     # Held across fork, so that the child finds the state whole and unlocked.
    bint outer     # Its holder may take other tenants' locks, which themselves never nest.
    void* context
    void (*on_fork)(void* context, ForkStage stage) noexcept nogil  # Optional. Under `lock`.
    void (*on_tick)(void* context) noexcept nogil  # Optional. Unlocked; must not take the GIL.
    size_t (*resident)(void* context) noexcept nogil  # Optional. The memory that it holds.
    Tenant* previous
    Tenant* next


cdef void enroll(Tenant* tenant) noexcept nogil
# Waits for a running tick. Does nothing for a tenant that was never enrolled.
cdef void withdraw(Tenant* tenant) noexcept nogil
# Starts the thread that calls `on_tick`, unless it is running. False if it cannot start.
cdef bint start_ticking() noexcept nogil
cdef size_t resident_in_tenants() noexcept nogil
