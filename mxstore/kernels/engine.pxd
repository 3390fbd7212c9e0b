cimport numpy as cnp
from libc.stdint cimport uintptr_t


cdef struct Reach:  # The addresses that an array's elements lie between.
    uintptr_t start
    uintptr_t end


cdef Reach reach_of(cnp.ndarray array) noexcept
# Copies with `numpy.copyto`'s unsafe casting. The shapes are equal, the dtypes numeric and `dst`
# writable. The operands may overlap.
cpdef copy_array(cnp.ndarray dst, cnp.ndarray src)
