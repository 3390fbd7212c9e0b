# Reads a lane of integers or real floats as keys: signed integers that sort as the items do.
#
# -0.0 has the key -1, and 0.0 the key 0. All NaNs share the key after infinity's.

cimport numpy as cnp
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport INT64_MAX, int8_t, int16_t, int32_t, int64_t

ctypedef fused Signed:
    int8_t
    int16_t
    int32_t
    int64_t


cdef struct Lane:  # Its items are aligned, and in native order.
    char* items
    size_t length
    ptrdiff_t stride
    size_t itemsize
    int64_t always_flipped  # These two are masks of bits.
    int64_t flipped_if_negative
    int64_t infinity        # Its key. With 0, as for integers, no keys are shared.


cdef inline Lane first_lane(cnp.ndarray array, int axis) noexcept:
    cdef size_t itemsize = cnp.PyArray_ITEMSIZE(array)
    cdef int64_t magnitude = INT64_MAX >> 64 - 8 * itemsize
    cdef int fraction_bits = 10 if itemsize == 2 else 23 if itemsize == 4 else 52
    cdef Lane lane = Lane(
        cnp.PyArray_BYTES(array), array.shape[axis], array.strides[axis], itemsize, 0, 0, 0
    )
    if cnp.PyArray_ISUNSIGNED(array):
        lane.always_flipped = ~magnitude
    elif cnp.PyArray_ISFLOAT(array):
        lane.flipped_if_negative = magnitude
        lane.infinity = magnitude >> fraction_bits << fraction_bits
    return lane


cdef inline int64_t flipped(const Lane* lane, int64_t bits) noexcept nogil:
    """Makes a key of an item, or an item of a key."""
    return bits ^ lane.always_flipped ^ (bits >> 63 & lane.flipped_if_negative)


cdef inline size_t read_keys(
    const Lane* lane, size_t begin, size_t end, int64_t* keys
) noexcept nogil:
    cdef const char* first = lane.items + <ptrdiff_t>begin * lane.stride
    if lane.itemsize == 8:
        read_words(lane[0], <int64_t*>first, end - begin, keys)
    elif lane.itemsize == 4:
        read_words(lane[0], <int32_t*>first, end - begin, keys)
    elif lane.itemsize == 2:
        read_words(lane[0], <int16_t*>first, end - begin, keys)
    else:
        read_words(lane[0], <int8_t*>first, end - begin, keys)
    return end - begin


cdef inline void read_words(
    Lane lane, const Signed* items, ptrdiff_t count, int64_t* keys
) noexcept nogil:
    cdef ptrdiff_t index, step = lane.stride // <ptrdiff_t>sizeof(Signed)
    cdef int64_t bits, most = lane.infinity or INT64_MAX
    for index in range(count):
        bits = items[index * step]
        keys[index] = most + 1 if bits & lane.flipped_if_negative > most else flipped(&lane, bits)


cdef inline int64_t key_at(const Lane* lane, size_t place) noexcept nogil:
    cdef int64_t key
    read_keys(lane, place, place + 1, &key)
    return key


cdef inline void write_key(const Lane* lane, size_t place, int64_t key) noexcept nogil:
    cdef char* item = lane.items + <ptrdiff_t>place * lane.stride
    cdef int64_t bits = flipped(lane, key)
    if lane.itemsize == 8:
        (<int64_t*>item)[0] = bits
    elif lane.itemsize == 4:
        (<int32_t*>item)[0] = <int32_t>bits
    elif lane.itemsize == 2:
        (<int16_t*>item)[0] = <int16_t>bits
    else:
        (<int8_t*>item)[0] = <int8_t>bits
