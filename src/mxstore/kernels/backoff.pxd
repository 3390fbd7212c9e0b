# Decides from recent jobs how many threads have a core to run on.
#
# Nothing that the kernel publishes says whether this process's own cores are busy: load figures
# cover other containers too. So each job reports how long it took, and for how much of that a
# worker wanted a core and had none.

from libc.stdint cimport int64_t

from mxstore.system.atomics cimport load_relaxed, store_relaxed
from mxstore.system.threads cimport monotonic_ns

cdef enum:
    WAKE_NS = 200000       # A worker on an idle core is at work by then.
    WINDOW_NS = 16000000   # Of jobs. The cores are busy once a quarter of it has gone in waiting.
    FIRST_HOLD_NS = 20000000
    DOUBLINGS = 6          # So a hold is at most 1.28 s, and trying again costs under 1%.


cdef struct Backoff:  # Zeroed memory is a fresh one. The workers' lock guards what is not atomic.
    int64_t worked_ns
    int64_t waited_ns
    bint was_absent  # A worker missed the whole of the last job.
    int doublings
    size_t threads   # Atomic, as is the next. They are allowed...
    size_t until_ns  # ...until then. 0 means that nothing is held back.


cdef inline size_t allowed_threads(const Backoff* backoff, size_t threads) noexcept nogil:
    cdef size_t until_ns = load_relaxed(&backoff.until_ns)
    if until_ns == 0 or <size_t>monotonic_ns() >= until_ns:
        return threads
    return min(threads, load_relaxed(&backoff.threads))


cdef inline void note_job(
    Backoff* backoff, size_t helpers, int64_t begun_ns, int64_t ended_ns, int64_t waited_ns
) noexcept nogil:
    """`waited_ns` is the longest that any of the helpers went without a core."""
    cdef bint is_absent = waited_ns == ended_ns - begun_ns
    backoff.worked_ns += ended_ns - begun_ns
    backoff.waited_ns += max(waited_ns - (0 if is_absent and backoff.was_absent else WAKE_NS), 0)
    backoff.was_absent = is_absent
    if 4 * backoff.waited_ns >= max(backoff.worked_ns, <int64_t>WINDOW_NS):
        store_relaxed(&backoff.threads, 1 + helpers * 3 // 4)
        store_relaxed(&backoff.until_ns, ended_ns + (<int64_t>FIRST_HOLD_NS << backoff.doublings))
        backoff.doublings = min(backoff.doublings + 2, <int>DOUBLINGS)
    elif backoff.worked_ns < WINDOW_NS:
        return
    elif <size_t>ended_ns >= backoff.until_ns:
        store_relaxed(&backoff.until_ns, 0)
        backoff.doublings //= 2
    backoff.worked_ns = backoff.waited_ns = 0
