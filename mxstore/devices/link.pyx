"""The time that transfers take between a simulated device and everything else."""

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY

from mxstore.system.atomics cimport atomic_load, atomic_swap_if, pause
from mxstore.system.threads cimport monotonic_ns, sleep_ns

import numbers

from mxstore.sizes import parse_size

cdef enum:
    INBOUND = 0
    OUTBOUND = 1
    SLICE_NS = 20000000
    SPIN_NS = 100000  # The kernel wakes a sleeper up to about this late.

cdef double LONGEST = 1e8  # Seconds. Nanoseconds of more would soon overflow.


cdef class Link:
    """Transfers in one direction take turns; the two directions are independent."""

    def __cinit__(self, bandwidth, latency):
        if isinstance(bandwidth, str):
            bandwidth = parse_size(bandwidth.strip().removesuffix("/s"))
        for name, value in (("bandwidth", bandwidth), ("latency", latency)):
            if isinstance(value, bool) or not (
                isinstance(value, numbers.Real) or (value is None and name == "bandwidth")
            ):
                raise TypeError(f"{name} must be a number, not {value!r}")
        self.bandwidth = INFINITY if bandwidth is None else bandwidth
        self.latency = latency
        if not self.bandwidth > 0:
            raise ValueError(f"bandwidth must be above 0 bytes per second, got {bandwidth!r}")
        if not 0 <= self.latency < INFINITY:
            raise ValueError(f"latency must be 0 or more seconds, got {latency!r}")


def arrival(Link source, Link destination, size_t nbytes):
    return book(source, destination, nbytes)


def await_arrival(int64_t deadline):
    cdef bint arrived = False
    while not arrived:
        with nogil:
            arrived = approach(deadline)
        PyErr_CheckSignals()


cdef int64_t book(Link source, Link destination, size_t nbytes) noexcept nogil:
    cdef int64_t now = monotonic_ns()
    return max(occupy(source, OUTBOUND, nbytes, now), occupy(destination, INBOUND, nbytes, now))


cdef int64_t occupy(Link link, int direction, size_t nbytes, int64_t now) noexcept nogil:
    if link is None:
        return now
    cdef size_t busy, until
    while True:
        busy = atomic_load(&link.busy_until[direction])
        until = max(busy, <size_t>now) + nanoseconds(nbytes / link.bandwidth)
        if atomic_swap_if(&link.busy_until[direction], busy, until):
            return until + nanoseconds(link.latency)


cdef inline size_t nanoseconds(double seconds) noexcept nogil:
    return <size_t>(min(seconds, LONGEST) * 1e9)


cdef bint approach(int64_t deadline) noexcept nogil:
    cdef int64_t left = deadline - monotonic_ns()
    if left > SPIN_NS:
        sleep_ns(min(left - SPIN_NS, <int64_t>SLICE_NS))
        return False
    while monotonic_ns() < deadline:
        pause()
    return True
