cimport numpy as cnp


# For an array that is not empty, of real numbers in native order. It raises no floating-point flag.
cdef bint has_nan(cnp.ndarray array) noexcept
