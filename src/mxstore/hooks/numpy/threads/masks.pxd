cimport numpy as cnp


# `array[mask]` for two contiguous arrays, or NotImplemented.
cdef object take_masked(cnp.ndarray array, cnp.ndarray mask)
