"""Holds SIGTERM back while profiles are saved."""

from mxstore.system.atomics cimport atomic_add, atomic_load
from mxstore.system.process cimport swap_termination_handler, terminate

cdef size_t terminating = 0  # Atomic. Periods since SIGTERM arrived, from 1.


def defer_termination(bint defer):
    """While on, a SIGTERM that the program does not handle waits for `finish_termination`."""
    if defer:
        swap_termination_handler(NULL, on_termination)
    else:
        swap_termination_handler(on_termination, NULL)


def finish_termination():
    terminate()


cpdef bint is_terminating() noexcept nogil:
    return atomic_load(&terminating) != 0


cdef void spend_grace(size_t most) noexcept nogil:
    if atomic_add(&terminating, 1) > most:
        terminate()


cdef void on_termination(int signal) noexcept nogil:
    atomic_add(&terminating, 1)
