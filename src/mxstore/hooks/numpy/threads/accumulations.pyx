"""`ufunc.accumulate`, which `cumsum` and `cumprod` are, along one axis of several."""

cimport numpy as cnp
from cpython.object cimport PyObject
from libc.string cimport memcpy
from numpy cimport npy_intp

from mxstore.hooks.numpy.threads.arrays cimport axis_of, is_plain, nbytes_in, new_array
from mxstore.hooks.numpy.threads.loops cimport Choice, Loop, choose_reduction, run_loop
from mxstore.hooks.numpy.threads.sharing cimport is_quiet, share, threads_for
from mxstore.kernels.levels cimport TestKernel, kernels
from mxstore.system.bits cimport trailing_zeros

import numpy as np

cnp.import_array()

cdef enum:
    MANY_LANES = 16
    TILE = 8192  # Bytes of a row. The last one's results stay in the first-level cache.

cdef frozenset ARITHMETIC = frozenset([np.add, np.multiply])
cdef frozenset ACCUMULATORS = ARITHMETIC | {np.maximum, np.minimum}


cdef struct Job:  # The array is a stack of matrices, and each column of those is a lane.
    Loop loop
    char* items
    char* result
    npy_intp itemsize
    npy_intp rows
    npy_intp columns
    npy_intp tile       # So many lanes go row by row together. With 1, each goes as in NumPy.
    npy_intp tiles      # In a matrix.
    TestKernel has_nan  # NULL for integers.


def accumulate(ufunc, given, /, axis=0, dtype=None, out=None):
    if ufunc not in ACCUMULATORS or not is_plain(given) or out is not None:
        return NotImplemented
    cdef cnp.ndarray array = given
    cdef int index, along = axis_of(axis, array.ndim)
    if array.ndim < 2 or along < 0 or not cnp.PyArray_ISONESEGMENT(array):
        return NotImplemented
    for index in range(array.ndim):
        if array.shape[index] == 1:  # NumPy has its own strides for such an axis.
            return NotImplemented
    cdef size_t threads = threads_for(2 * nbytes_in(<PyObject*>array))
    cdef Job job
    job.itemsize, job.rows = array.descr.itemsize, array.shape[along]
    job.columns, job.tile, job.has_nan = array.strides[along] // job.itemsize, 1, NULL
    cdef bint is_float = array.descr.type_num in (cnp.NPY_FLOAT, cnp.NPY_DOUBLE)
    if is_float:
        job.has_nan = kernels.has_nan[trailing_zeros(job.itemsize)]
    if job.columns >= MANY_LANES and (
        ufunc in ARITHMETIC if is_float else cnp.PyArray_ISINTEGER(array)
    ):
        job.tile = min(max(job.columns // <npy_intp>threads, MANY_LANES), TILE // job.itemsize)
    elif threads < 2:
        return NotImplemented
    cdef Choice choice = choose_reduction(ufunc, array, dtype)
    if choice is None or choice.dtypes != (array.descr,) * 3:
        return NotImplemented
    cdef cnp.ndarray result = new_array(
        choice.dtypes[0], array.ndim, array.shape, NULL, cnp.PyArray_ISFORTRAN(array)
    )
    job.loop, job.items, job.result = choice.loop, array.data, result.data
    job.tiles = (job.columns + job.tile - 1) // job.tile
    cdef size_t count = cnp.PyArray_SIZE(array) // (job.rows * job.columns) * job.tiles
    return result if is_quiet(share(accumulate_tiles, &job, count, threads)) else NotImplemented


cdef void accumulate_tiles(void* context, size_t worker, size_t begin, size_t end) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef npy_intp item, first, count, offset, lane
    cdef npy_intp last_row = (job.rows - 1) * job.columns * job.itemsize
    for item in range(<npy_intp>begin, <npy_intp>end):
        first = item % job.tiles * job.tile
        count = min(job.tile, job.columns - first)
        offset = (item // job.tiles * job.rows * job.columns + first) * job.itemsize
        if job.tile == 1:
            along_lane(job, offset)
            continue
        row_by_row(job, offset, count)
        # A NaN lasts to the end of its lane, and its payload depends on how the loop is called.
        for lane in range(count if job.has_nan != NULL else 0):
            if job.has_nan(job.result + offset + last_row + lane * job.itemsize, 1):
                along_lane(job, offset + lane * job.itemsize)


cdef void along_lane(const Job* job, npy_intp offset) noexcept nogil:
    cdef char* data[3]
    cdef npy_intp[3] strides
    cdef npy_intp stride = job.columns * job.itemsize
    strides[0] = strides[1] = strides[2] = stride
    memcpy(job.result + offset, job.items + offset, job.itemsize)
    data[0], data[1] = job.result + offset, job.items + offset + stride
    data[2] = data[0] + stride
    run_loop(&job.loop, data, job.rows - 1, strides)


cdef void row_by_row(const Job* job, npy_intp offset, npy_intp count) noexcept nogil:
    cdef char* data[3]
    cdef npy_intp[3] strides
    strides[0] = strides[1] = strides[2] = job.itemsize
    memcpy(job.result + offset, job.items + offset, count * job.itemsize)
    for _ in range(job.rows - 1):
        data[0] = job.result + offset
        offset += job.columns * job.itemsize
        data[1], data[2] = job.items + offset, job.result + offset
        run_loop(&job.loop, data, count, strides)
