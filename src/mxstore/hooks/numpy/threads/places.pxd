# Moves items from, or to, a list of places in a contiguous array.

from libc.stdint cimport uint16_t
from libc.string cimport memcpy
from numpy cimport npy_intp

ctypedef fused Place:
    uint16_t
    npy_intp


cdef inline void gather(
    char* picked, const char* array, npy_intp nbytes, const Place* places, npy_intp count
) noexcept nogil:
    """The usual sizes are given as constants, for the compiler to turn into single moves."""
    if nbytes == 8:
        gather_sized(picked, array, 8, places, count)
    elif nbytes == 4:
        gather_sized(picked, array, 4, places, count)
    elif nbytes == 1:
        gather_sized(picked, array, 1, places, count)
    elif nbytes == 2:
        gather_sized(picked, array, 2, places, count)
    elif nbytes == 16:
        gather_sized(picked, array, 16, places, count)
    else:
        gather_sized(picked, array, nbytes, places, count)


cdef inline void gather_sized(
    char* picked, const char* array, npy_intp nbytes, const Place* places, npy_intp count
) noexcept nogil:
    cdef npy_intp index
    for index in range(count):
        memcpy(picked + index * nbytes, array + places[index] * nbytes, nbytes)


cdef inline void scatter(
    char* array, const char* values, npy_intp step, npy_intp nbytes, const uint16_t* places,
    npy_intp count,
) noexcept nogil:
    """For numbers. The values are `step` bytes apart."""
    if nbytes == 8:
        scatter_sized(array, values, step, 8, places, count)
    elif nbytes == 4:
        scatter_sized(array, values, step, 4, places, count)
    elif nbytes == 1:
        scatter_sized(array, values, step, 1, places, count)
    elif nbytes == 2:
        scatter_sized(array, values, step, 2, places, count)
    else:
        scatter_sized(array, values, step, 16, places, count)


cdef inline void scatter_sized(
    char* array, const char* values, npy_intp step, npy_intp nbytes, const uint16_t* places,
    npy_intp count,
) noexcept nogil:
    cdef npy_intp index
    for index in range(count):
        memcpy(array + places[index] * nbytes, values + index * step, nbytes)
