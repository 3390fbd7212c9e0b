from mxstore.capi.header cimport mx_range_function
from mxstore.system.atomics cimport load_relaxed

cdef enum:
    SORTING_COST = 8  # In passes over the array.


cdef struct Policy:  # It is all atomic.
    size_t large       # Bytes. Smaller calls are NumPy's.
    size_t rehearsing  # Unless it is 0, jobs are cut for so many threads, and run on the caller's.
    size_t insists     # The thread count is used whatever the size, and however busy the cores are.
    size_t taken       # Calls that a handler has done.


cdef Policy policy

# For work that takes about as long as a pass over `nbytes`. 1 means that it is not worth sharing.
cdef size_t threads_for(size_t nbytes) noexcept nogil
cdef void run_ranges(
    mx_range_function function, void* context, size_t count, size_t threads
) noexcept nogil
# The same for a caller that holds the GIL, which it lets go of meanwhile. Returns the
# floating-point flags that were raised.
cdef int share(mx_range_function function, void* context, size_t count, size_t threads) noexcept
# Whether NumPy would say nothing of those flags. Products often underflow, and that is ignored.
cdef bint is_quiet(int flags) except -1


cdef inline bint is_large(size_t nbytes) noexcept nogil:
    return nbytes >= load_relaxed(&policy.large)
