"""Decides which calls are large and how many threads they get, and hands them to the workers."""

from mxstore.capi.memory cimport api
from mxstore.kernels.workers cimport SPIN_NS
from mxstore.system.atomics cimport load_relaxed, store_relaxed
from mxstore.system.floats cimport FE_UNDERFLOW, take_float_flags
from mxstore.system.threads cimport monotonic_ns

from numpy._core import umath

import mxstore.capi.work  # no-cython-lint: it fills its part of the table.

# Each thread needs this much, or sharing can cost more than it saves, even with workers that are
# awake. That is so where two cores have no cache in common.
LARGE = 1 << 19

cdef enum:
    WORTH_WAKING = 8  # Times LARGE.

cdef size_t last_ns = 0  # When a large call last began or ended. It is atomic.

policy.large = LARGE


def set_policy(size_t large=LARGE, *, bint insists=False, size_t rehearsing=0):
    """For the self-check and for tests, which want small arrays to be split."""
    store_relaxed(&policy.large, large or 1)
    store_relaxed(&policy.insists, insists)
    store_relaxed(&policy.rehearsing, rehearsing)


def calls_taken():
    return load_relaxed(&policy.taken)


cdef size_t threads_for(size_t nbytes) noexcept nogil:
    cdef size_t large = load_relaxed(&policy.large)
    if nbytes < large:
        return 1
    if load_relaxed(&policy.insists):
        return load_relaxed(&policy.rehearsing) or api.num_threads()
    # A short call is shared only if it closely follows another, so that more are likely to come.
    cdef size_t now = monotonic_ns(), idle_ns = now - load_relaxed(&last_ns)
    store_relaxed(&last_ns, now)
    if nbytes < WORTH_WAKING * large and idle_ns > SPIN_NS:
        return 1
    return min(nbytes // large, api.spare_threads())


cdef void run_ranges(
    mx_range_function function, void* context, size_t count, size_t threads
) noexcept nogil:
    if not load_relaxed(&policy.rehearsing):
        api.parallel_for(function, context, count, threads)
        store_relaxed(&last_ns, monotonic_ns())
        return
    while count != 0:  # In the least natural order, and cut at every place that may be.
        count -= 1
        function(context, count % threads, count, count + 1)


cdef int share(mx_range_function function, void* context, size_t count, size_t threads) noexcept:
    with nogil:
        take_float_flags()
        run_ranges(function, context, count, threads)
        return take_float_flags()


cdef bint is_quiet(int flags) except -1:
    return flags == 0 or flags == FE_UNDERFLOW and umath._get_extobj_dict()["under"] == "ignore"
