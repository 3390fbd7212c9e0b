from mxstore.capi.header cimport mx_array
from mxstore.kernels.plan cimport Plan
from mxstore.kernels.strided cimport Strided

cdef enum:
    EMPTY = -1  # In place of a status: there is nothing to copy.

cdef bint is_valid(const mx_array* array) noexcept nogil
cdef Strided strided_of(const mx_array* array) noexcept nogil
# Returns a status, or EMPTY.
cdef int plan_arrays(
    Plan* plan, const mx_array* dst, const mx_array* src, size_t job_nbytes=*
) noexcept nogil
