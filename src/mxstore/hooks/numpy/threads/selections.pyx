"""`where`, `take`, and indexing by one array. These only move bytes, so the loops are our own."""

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy
from numpy cimport npy_intp

from mxstore.hooks.numpy.threads.arrays cimport (
    MAX_AXES,
    PyArray_CheckAnyScalarExact,
    Word,
    axis_of,
    holds_numbers,
    is_contiguous,
    new_array,
)
from mxstore.hooks.numpy.threads.copies cimport scalar_for
from mxstore.hooks.numpy.threads.loops cimport is_weak
from mxstore.hooks.numpy.threads.masks cimport take_masked
from mxstore.hooks.numpy.threads.places cimport gather
from mxstore.hooks.numpy.threads.sharing cimport share, threads_for
from mxstore.hooks.numpy.threads.walks cimport (
    NPY_ITER_ALIGNED,
    NPY_ITER_ALLOCATE,
    NPY_ITER_NO_SUBTYPE,
    NPY_ITER_READONLY,
    NPY_ITER_WRITEONLY,
    Cursor,
    Cuts,
    Walk,
    seek,
    start_of,
    start_walk,
)
from mxstore.system.atomics cimport store_flag

import numpy as np

cnp.import_array()

cdef enum:
    BATCH = 1024  # Places, which are worked out before any item is moved.
    BUFFER = 8192

ctypedef fused Index:
    uint8_t
    uint16_t
    uint32_t
    int32_t
    int64_t

cdef object result_type = np.result_type._implementation  # Its dispatcher is in Python.
cdef cnp.dtype BOOL = np.dtype(bool)


cdef struct Choosing:
    Cursor* cursors
    Cuts cuts
    npy_intp itemsize


cdef struct Rows:  # Of a contiguous array, and those that are picked from it.
    char* array
    char* picked
    npy_intp count
    npy_intp nbytes   # In each.
    char* indices
    npy_intp chosen   # How many indices there are.
    int index_type
    bint failed       # Atomic.


# where

def where(condition, x, y, /):
    if not holds_numbers(condition) or cnp.PyArray_TYPE(condition) != cnp.NPY_BOOL:
        return NotImplemented
    for value in (x, y):
        if not (holds_numbers(value) or is_weak(value) or PyArray_CheckAnyScalarExact(value)):
            return NotImplemented
    cdef cnp.dtype dtype = result_type(x, y)
    x, y = [each if holds_numbers(each) else scalar_for(each, dtype) for each in (x, y)]
    if x is None or y is None or dtype.itemsize > 8:
        return NotImplemented
    cdef size_t threads = threads_for(cnp.PyArray_SIZE(condition) * dtype.itemsize)
    if cnp.PyArray_SIZE(x) == 0 or cnp.PyArray_SIZE(y) == 0:
        return NotImplemented
    cdef unsigned[4] uses
    uses[0] = NPY_ITER_WRITEONLY | NPY_ITER_ALLOCATE | NPY_ITER_NO_SUBTYPE
    uses[1] = uses[2] = uses[3] = NPY_ITER_READONLY | NPY_ITER_ALIGNED
    dtypes = dtype, BOOL, dtype, dtype
    cdef Walk walk = start_walk([None, condition, x, y], dtypes, uses, 0, NULL, BUFFER)
    walk.prepare(threads)
    cdef Choosing job = Choosing(walk.cursors, walk.cuts(inside_calls=True), dtype.itemsize)
    share(choose_units, &job, job.cuts.units, threads)
    return walk.operand(0)


cdef void choose_units(void* context, size_t worker, size_t begin, size_t end) noexcept nogil:
    cdef Choosing* job = <Choosing*>context
    cdef Cursor* cursor = &job.cursors[worker]
    seek(cursor, start_of(&job.cuts, begin), start_of(&job.cuts, end))
    while True:
        if job.itemsize == 8:
            choose(<uint64_t*>cursor.data[0], cursor)
        elif job.itemsize == 4:
            choose(<uint32_t*>cursor.data[0], cursor)
        elif job.itemsize == 2:
            choose(<uint16_t*>cursor.data[0], cursor)
        else:
            choose(<uint8_t*>cursor.data[0], cursor)
        if not cursor.advance(cursor.iterator):
            return


cdef inline void choose(Word* result, const Cursor* cursor) noexcept nogil:
    """The usual strides are given as constants, for the compiler to vectorise."""
    cdef npy_intp step = cursor.strides[1], x_step = cursor.strides[2], y_step = cursor.strides[3]
    cdef npy_intp width = sizeof(Word)
    if step == 1 and x_step == width and y_step == width:
        blend(result, cursor, 1, width, width)
    elif step == 1 and x_step == 0 and y_step == width:
        blend(result, cursor, 1, 0, width)
    elif step == 1 and x_step == width and y_step == 0:
        blend(result, cursor, 1, width, 0)
    else:
        blend(result, cursor, step, x_step, y_step)


cdef inline void blend(
    Word* result, const Cursor* cursor, npy_intp step, npy_intp x_step, npy_intp y_step
) noexcept nogil:
    """By masks, since a branch on the condition would be mispredicted. `result` is contiguous."""
    cdef const char* condition = cursor.data[1]
    cdef const char* x = cursor.data[2]
    cdef const char* y = cursor.data[3]
    cdef npy_intp index, count = cursor.count[0]
    cdef Word mask
    for index in range(count):
        mask = -<Word>(condition[index * step] != 0)
        result[index] = (
            (<Word*>(x + index * x_step))[0] & mask | (<Word*>(y + index * y_step))[0] & ~mask
        )


# Indices

def take(cnp.ndarray array, /, indices, axis=None, out=None, mode="raise"):
    if out is not None or mode != "raise" or not (is_contiguous(array) and is_contiguous(indices)):
        return NotImplemented
    if axis is None:
        array, axis = cnp.PyArray_Ravel(array, cnp.NPY_CORDER), 0
    cdef int along = axis_of(axis, array.ndim)
    return NotImplemented if along < 0 else take_along(array, indices, along)


cdef inline npy_intp product(const npy_intp* lengths, int count) noexcept:
    return cnp.PyArray_MultiplyList(<npy_intp*>lengths, count)


cdef object take_along(cnp.ndarray array, cnp.ndarray indices, int along):
    cdef int rank = array.ndim - 1 + indices.ndim, after = array.ndim - 1 - along
    cdef Rows job
    job.index_type = indices.descr.type_num
    if indices.ndim == 0 or rank > MAX_AXES or job.index_type not in (
        cnp.NPY_UINT8, cnp.NPY_UINT16, cnp.NPY_UINT32, cnp.NPY_INT32, cnp.NPY_INT64
    ):
        return NotImplemented
    job.count, job.chosen = array.shape[along], cnp.PyArray_SIZE(indices)
    job.nbytes = product(array.shape + along + 1, after) * array.descr.itemsize
    cdef npy_intp total = product(array.shape, along) * job.chosen
    cdef size_t threads = threads_for(total * max(job.nbytes, 8))
    if threads < 2:
        return NotImplemented
    cdef npy_intp[MAX_AXES] shape
    memcpy(shape, array.shape, along * sizeof(npy_intp))
    memcpy(shape + along, indices.shape, indices.ndim * sizeof(npy_intp))
    memcpy(shape + along + indices.ndim, array.shape + along + 1, after * sizeof(npy_intp))
    cdef cnp.ndarray result = new_array(array.descr, rank, shape, NULL, False)
    job.array, job.picked = cnp.PyArray_BYTES(array), cnp.PyArray_BYTES(result)
    job.indices, job.failed = cnp.PyArray_BYTES(indices), False
    share(take_rows, &job, total, threads)
    return NotImplemented if job.failed else result


cdef void take_rows(void* context, size_t worker, size_t begin, size_t end) noexcept nogil:
    cdef Rows* job = <Rows*>context
    cdef npy_intp[BATCH] places
    cdef npy_intp outer, first, count, done = begin
    while done < <npy_intp>end:
        outer, first = done // job.chosen, done % job.chosen
        count = min(<npy_intp>end - done, job.chosen - first, <npy_intp>BATCH)
        if not read_places(job, places, first, count):
            store_flag(&job.failed, True)
            return
        gather(
            job.picked + done * job.nbytes, job.array + outer * job.count * job.nbytes, job.nbytes,
            &places[0], count,
        )
        done += count


cdef bint read_places(
    const Rows* job, npy_intp* places, npy_intp first, npy_intp count
) noexcept nogil:
    if job.index_type == cnp.NPY_INT64:
        return check_places(places, <int64_t*>job.indices + first, count, job.count)
    if job.index_type == cnp.NPY_INT32:
        return check_places(places, <int32_t*>job.indices + first, count, job.count)
    if job.index_type == cnp.NPY_UINT32:
        return check_places(places, <uint32_t*>job.indices + first, count, job.count)
    if job.index_type == cnp.NPY_UINT16:
        return check_places(places, <uint16_t*>job.indices + first, count, job.count)
    return check_places(places, <uint8_t*>job.indices + first, count, job.count)


cdef inline bint check_places(
    npy_intp* places, const Index* indices, npy_intp count, npy_intp length
) noexcept nogil:
    cdef npy_intp index, place
    cdef size_t outside = 0
    for index in range(count):
        place = indices[index]
        place += length & place >> 63
        outside |= <size_t>place | <size_t>length - 1 - <size_t>place
        places[index] = place
    return outside >> 63 == 0


def index(cnp.ndarray array, cnp.ndarray choice, /):
    """`array[choice]`"""
    if not (is_contiguous(array) and is_contiguous(choice)) or array.ndim == 0:
        return NotImplemented
    if has_unit_axis(array) or has_unit_axis(choice):  # NumPy has its own strides for those.
        return NotImplemented
    if choice.descr.type_num == cnp.NPY_BOOL:
        return take_masked(array, choice)
    return take_along(array, choice, 0)


cdef bint has_unit_axis(cnp.ndarray array) noexcept:
    cdef int axis
    for axis in range(array.ndim):
        if array.shape[axis] == 1:
            return True
    return False
