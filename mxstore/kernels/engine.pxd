cimport numpy as cnp
from libc.stdint cimport uintptr_t

from mxstore.kernels.plan cimport Plan


cdef struct Reach:  # The addresses that an array's elements lie between.
    uintptr_t start
    uintptr_t end


cdef Reach reach_of(cnp.ndarray array) noexcept
# Raises ValueError unless the shapes are equal and `dst` is writable.
cpdef check_copy(cnp.ndarray dst, cnp.ndarray src)
# Copies with `numpy.copyto`'s unsafe casting. The dtypes are numeric. The operands may overlap.
# `affine` is a scale and an offset of one native dtype and of that shape, apart from `dst`.
cpdef copy_array(cnp.ndarray dst, cnp.ndarray src, tuple affine=*)


cdef class PreparedCopy:
    cdef Plan* plan  # Owned. It ends after its last axis.
    cdef size_t threads
    cdef tuple arrays

    # False means that there was no memory for scratch space, and nothing was written.
    cdef bint run(self) noexcept nogil
