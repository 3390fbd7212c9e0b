cimport numpy as cnp
from libc.string cimport memcpy
from numpy cimport npy_intp

ctypedef int (*StridedLoop)(
    void* context, char** data, const npy_intp* count, const npy_intp* strides, void* state
) noexcept nogil


cdef struct Loop:  # One of NumPy's inner loops. It starts as NumPy's `ufunc_call_info` does.
    StridedLoop function
    void* context
    void* state
    cnp.npy_bool needs_python
    cnp.npy_bool ignores_flags


cdef class Choice:  # The loop that NumPy would run. It is valid while this object lives.
    cdef Loop loop
    cdef tuple dtypes
    cdef object owner


# `given` has a dtype, a Python type or None for each operand. Returns None for a loop that is not
# safe on a worker, and raises if NumPy would.
cdef Choice choose_loop(ufunc, tuple given, dict options)
# The same for `reduce` and `accumulate`, with their `dtype` argument.
cdef Choice choose_reduction(ufunc, cnp.ndarray array, dtype)
# What an argument names, if it is a dtype of numbers that NumPy takes without a warning. Else None.
cdef cnp.dtype number_dtype(name)
# The 0-d array that NumPy makes of a Python number beside arrays, or None if NumPy might object.
cdef cnp.ndarray weak_scalar(number, cnp.dtype dtype)


cdef inline bint is_weak(value) noexcept:
    return type(value) is float or type(value) is int or type(value) is complex


cdef inline void run_loop(
    const Loop* loop, char** data, npy_intp count, const npy_intp* strides
) noexcept nogil:
    loop.function(loop.context, data, &count, strides, loop.state)


cdef inline void fold(
    const Loop* loop, char* total, npy_intp total_stride, char* items, npy_intp stride,
    npy_intp count,
) noexcept nogil:
    """Takes `items` into `total`, as a reduction calls its loop."""
    cdef char* data[3]
    cdef npy_intp[3] strides
    data[0], data[1], data[2] = total, items, total
    strides[0], strides[1], strides[2] = total_stride, stride, total_stride
    run_loop(loop, data, count, strides)


cdef inline void take_in(
    const Loop* loop, char* total, npy_intp total_stride, char* items, npy_intp stride,
    npy_intp count, npy_intp start_width,
) noexcept nogil:
    """The same, but if `start_width` is not 0, each total starts as its first item, of that size.

    That is how a reduction with no identity begins.
    """
    cdef npy_intp index, copied = 0 if start_width == 0 else 1 if total_stride == 0 else count
    for index in range(copied):
        memcpy(total + index * total_stride, items + index * stride, start_width)
    if count > copied:
        fold(loop, total, total_stride, items + copied * stride, stride, count - copied)
