from libc.stdint cimport int64_t

from mxstore.hooks.numpy.threads.keys cimport Lane


# How many keys `find_ranks` needs room for.
cdef size_t room_for(const Lane* lane) noexcept nogil
# Sets `found` to the keys that a sort would put at the ranks, which rise. It returns False if sorts
# could differ in those items' bits, or if it has no memory.
cdef bint find_ranks(
    const Lane* lane, const size_t* ranks, size_t count, int64_t* found, int64_t* room,
    size_t threads,
) noexcept nogil
