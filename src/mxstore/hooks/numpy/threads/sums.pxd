# Inner loops for two sums that NumPy does slowly.

from libc.stdint cimport int64_t, uint8_t
from numpy cimport npy_intp

from mxstore.hooks.numpy.threads.loops cimport Loop, run_loop
from mxstore.kernels.levels cimport BOOL, RowsKernel, kernels


cdef struct FloatSum:
    Loop numpys
    RowsKernel kernel
    npy_intp itemsize


cdef inline int add_floats(
    void* context, char** data, const npy_intp* count, const npy_intp* strides, void* state
) noexcept nogil:
    """Its context is a FloatSum."""
    cdef const FloatSum* sum = <FloatSum*>context
    cdef bint is_run = strides[0] == 0 and strides[1] == sum.itemsize
    if not (is_run and sum.kernel(data[0], data[1], 0, 1, count[0])):
        run_loop(&sum.numpys, data, count[0], strides)
    return 0


cdef inline int count_true(
    void* context, char** data, const npy_intp* count, const npy_intp* strides, void* state
) noexcept nogil:
    """Adds booleans to int64, with no cast in between."""
    cdef int64_t* totals = <int64_t*>data[0]
    cdef const uint8_t* items = <uint8_t*>data[1]
    cdef npy_intp index, step = strides[0] // 8, stride = strides[1]
    cdef int64_t total = 0
    if stride == 1 and step == 0:
        kernels.sum_rows[<int>BOOL](data[0], data[1], 0, 1, count[0])
    elif step == 0:
        for index in range(count[0]):
            total += items[index * stride] != 0
        totals[0] += total
    else:
        for index in range(count[0]):
            totals[index * step] += items[index * stride] != 0
    return 0
