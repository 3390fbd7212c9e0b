cimport numpy as cnp
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int64_t


cdef struct Selection:  # What is wanted of each lane of one array.
    size_t length
    ptrdiff_t stride
    size_t itemsize
    const size_t* ranks  # They rise.
    size_t rank_count
    # An item's key is its bits as a signed integer, changed so that keys sort as items do.
    int64_t always_flipped
    int64_t flipped_if_negative
    int64_t infinity  # The key of a float's. It is 0 for integers.


# For an aligned array of integers or real floats, in native order. It leaves the ranks empty.
cdef void start_selection(Selection* selection, cnp.ndarray array, int axis) noexcept
# -0.0 has the key -1, and a NaN with its sign set has one below that of -inf.
cdef int64_t key_at(const Selection* selection, const char* lane, size_t place) noexcept nogil
# How many keys `place_ranks` needs room for.
cdef size_t scratch_length(const Selection* selection) noexcept nogil
# Overwrites each wanted place of the lane with the item that a sort would put there. It returns
# False, having written nothing, if sorts could differ in that item's bits, or if it has no room.
cdef bint place_ranks(
    const Selection* selection, char* lane, int64_t* scratch, size_t threads
) noexcept nogil
