cimport numpy as cnp

from mxstore.hooks.numpy.threads.arrays cimport Layout


cdef struct Copy:
    Layout dst
    Layout src  # Of the same shape.
    int dst_type
    int src_type
    bint underflowed  # Set by `run_copy`.


# Whether the engine does what NumPy does, given that no floating-point flag is raised.
cdef bint can_copy(cnp.dtype dst, cnp.dtype src) noexcept
cdef int table_type(cnp.dtype dtype) noexcept
# False if it failed, or raised a flag other than that for underflow. See `copy_on` in mxstore.h.
cdef bint run_copy(Copy* copy, size_t job_nbytes, size_t threads) noexcept nogil
# The destination's layout is given. The source is broadcast to it, if it can be.
cdef bint copy_into(Copy* copy, cnp.dtype dtype, cnp.ndarray src) except -1
# Returns NotImplemented unless the engine makes the new array exactly as NumPy would.
cdef object cloned(cnp.ndarray array, cnp.dtype dtype, cnp.NPY_ORDER order)
# NumPy's own cast, or None where it might warn, as of an overflow or a signalling NaN.
cdef cnp.ndarray cast_quietly(cnp.ndarray array, cnp.dtype dtype, cnp.NPY_ORDER order=*)
# The 0-d array that NumPy would store for a Python or NumPy scalar, or None if it might object.
cdef cnp.ndarray scalar_for(value, cnp.dtype dtype)
cdef cnp.NPY_CASTING casting_named(name) except *
# `dst[...] = value`, or False.
cdef bint assign(cnp.ndarray dst, value, cnp.NPY_CASTING casting) except -1
