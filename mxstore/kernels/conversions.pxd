# What happens to each element on its way: a chain of kernels over short runs that stay in cache.

cimport numpy as cnp

from mxstore.kernels.dispatch cimport AffineKernel, Kernels, RunKernel

cdef enum:
    MAX_STEPS = 8


cdef struct Conversion:
    int count                  # 0 if the bytes stay as they are.
    RunKernel[MAX_STEPS] steps  # NULL stands for `affine`.
    AffineKernel affine
    size_t parts               # Numbers in an element: 2 if it is complex.
    size_t widest              # Bytes in an element, at any step.


# `work` is the dtype of the scale and the offset, or None without them. False means that there
# are no kernels for these types.
cdef bint find_conversion(
    Conversion* conversion, const Kernels* kernels, cnp.dtype dst, cnp.dtype src, cnp.dtype work
) except -1
