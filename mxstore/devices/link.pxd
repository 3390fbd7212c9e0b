from libc.stdint cimport int64_t


cdef class Link:
    cdef readonly double bandwidth  # Bytes per second; infinite if only latency is modelled.
    cdef readonly double latency    # Seconds.
    cdef size_t[2] busy_until       # Atomic. Monotonic nanoseconds, inbound then outbound.


# Books a transfer from now, and returns when it arrives. Either link may be None.
cdef int64_t book(Link source, Link destination, size_t nbytes) noexcept nogil
# Sleeps 20 milliseconds at most, and returns whether `deadline` has come.
cdef bint approach(int64_t deadline) noexcept nogil
