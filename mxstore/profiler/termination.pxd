# Whether SIGTERM has arrived while it was deferred.
cpdef bint is_terminating() noexcept nogil

# Counts a period since it arrived, and ends the process once more than `most` have been counted.
cdef void spend_grace(size_t most) noexcept nogil
