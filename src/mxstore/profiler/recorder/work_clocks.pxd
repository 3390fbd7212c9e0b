from libc.stdint cimport int64_t

from mxstore.profiler.recorder.frames cimport Thread

cdef enum:
    MAX_THREADS = 64


cdef struct Clocks:  # The work that each thread has done so far. Zeroed memory is a fresh one.
    size_t count
    long[MAX_THREADS] ids
    int64_t[MAX_THREADS] used
    int64_t process


# The Python thread that has faulted in the most pages since the last such question, or NULL. Where
# native threads took more, it is the starter if that sleeps, presumably for them. The caller and
# the attendant are the profile's own threads, and do not count.
cdef Thread* thread_at_work(
    Clocks* clocks, Thread* starter, long starter_id, long attendant
) noexcept nogil
