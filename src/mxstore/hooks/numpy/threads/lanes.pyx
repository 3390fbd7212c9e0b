"""Calls that treat each lane of an array on its own: `sort`, `argsort` and `argmax`.

A lane is a line of elements along one axis. Each goes whole through NumPy's own function.
"""

cimport numpy as cnp
from cpython.object cimport PyObject
from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy
from numpy cimport npy_intp

from mxstore.hooks.numpy.threads.arrays cimport (
    MAX_AXES,
    QUICK,
    STABLE,
    Layout,
    PyDataType_GetArrFuncs,
    Sort,
    Word,
    axis_of,
    is_plain,
    is_writable,
    nbytes_in,
    new_array,
    read_layout,
)
from mxstore.hooks.numpy.threads.copies cimport cloned
from mxstore.hooks.numpy.threads.sharing cimport SORTING_COST, share, threads_for
from mxstore.system.atomics cimport store_flag

import numpy as np

cnp.import_array()

ctypedef int (*Arrange)(void* items, npy_intp* places, npy_intp count, void* array) noexcept nogil
ctypedef int (*Find)(void* items, npy_intp count, npy_intp* place, void* array) noexcept nogil

cdef enum:
    PIECES = 64  # Of a search through a whole array.

cdef dict KINDS = {"quicksort": QUICK, "stable": STABLE, "mergesort": STABLE}
cdef cnp.dtype INTP = np.dtype(np.intp)


cdef struct Job:
    Layout array
    int axis
    npy_intp length
    npy_intp lanes
    npy_intp rest    # In a search, the last lane is longer by this.
    void* function
    PyObject* owner  # NumPy's functions are given the array, though for numbers they ignore it.
    char* result
    bint failed      # Atomic.


cdef void start(Job* job, cnp.ndarray array, int axis) noexcept:
    read_layout(&job.array, array)
    job.axis, job.length, job.owner = axis, array.shape[axis], <PyObject*>array
    job.lanes, job.rest, job.failed = cnp.PyArray_SIZE(array) // job.length, 0, False


cdef npy_intp offset_of(const Job* job, npy_intp lane) noexcept nogil:
    cdef npy_intp offset = 0
    cdef int axis
    for axis in range(job.array.rank - 1, -1, -1):
        if axis != job.axis:
            offset += lane % job.array.shape[axis] * job.array.strides[axis]
            lane //= job.array.shape[axis]
    return offset


cdef inline bint is_real(value) noexcept:
    return is_plain(value) and not cnp.PyArray_ISCOMPLEX(value)


# Sorting

cdef int kind_of(kind, order, stable) except -2:
    if order is not None or not (stable is None or kind is None and type(stable) is bool):
        return -1
    return (STABLE if stable else QUICK) if kind is None else KINDS.get(kind, -1)


def sort(cnp.ndarray array, /, axis=-1, kind=None, order=None, *, stable=None):
    cdef int along = axis_of(axis, array.ndim), method = kind_of(kind, order, stable)
    cdef size_t threads = threads_for(SORTING_COST * nbytes_in(<PyObject*>array))
    if along < 0 or method < 0 or threads < 2 or not (is_real(array) and is_writable(array)):
        return NotImplemented
    cdef Job job
    start(&job, array, along)
    threads = min(threads, <size_t>job.lanes)
    if threads < 2 or job.length < 2:
        return NotImplemented
    job.function = PyDataType_GetArrFuncs(array.descr).sort[method]
    cdef bint is_spaced = array.strides[along] != job.array.itemsize
    if is_spaced and <size_t>job.lanes < 8 * threads:  # Their buffers would be much of the array.
        return NotImplemented
    cdef bytearray buffers = bytearray(threads * job.length * job.array.itemsize * is_spaced)
    job.result = <char*>buffers if is_spaced else NULL
    share(sort_lanes, &job, job.lanes, threads)
    if job.failed:
        raise MemoryError
    return None


cdef void sort_lanes(void* context, size_t worker, size_t begin, size_t end) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef npy_intp lane, itemsize = job.array.itemsize, stride = job.array.strides[job.axis]
    cdef char* items
    cdef char* buffer
    for lane in range(<npy_intp>begin, <npy_intp>end):
        buffer = items = job.array.data + offset_of(job, lane)
        if job.result != NULL:
            buffer = job.result + worker * job.length * itemsize
            move(buffer, itemsize, items, stride, job)
        if (<Sort>job.function)(buffer, job.length, job.owner) < 0:
            store_flag(&job.failed, True)
        if job.result != NULL:
            move(items, stride, buffer, itemsize, job)


cdef void move(char* dst, npy_intp step, char* src, npy_intp stride, const Job* job) noexcept nogil:
    if job.array.itemsize == 8:
        move_words(<uint64_t*>dst, step // 8, src, stride, job.length)
    elif job.array.itemsize == 4:
        move_words(<uint32_t*>dst, step // 4, src, stride, job.length)
    elif job.array.itemsize == 2:
        move_words(<uint16_t*>dst, step // 2, src, stride, job.length)
    else:
        move_words(<uint8_t*>dst, step, src, stride, job.length)


cdef inline void move_words(
    Word* dst, npy_intp step, const char* src, npy_intp stride, npy_intp count
) noexcept nogil:
    cdef npy_intp index
    for index in range(count):
        dst[index * step] = (<Word*>(src + index * stride))[0]


def argsort(cnp.ndarray array, /, axis=-1, kind=None, order=None, *, stable=None):
    cdef int along = axis_of(axis, array.ndim), method = kind_of(kind, order, stable)
    cdef size_t threads = threads_for(SORTING_COST * nbytes_in(<PyObject*>array))
    if array.ndim < 2 or along != array.ndim - 1 or method < 0 or threads < 2:
        return NotImplemented
    if not is_real(array) or array.strides[along] != array.descr.itemsize or array.shape[along] < 2:
        return NotImplemented
    cdef Job job
    start(&job, array, along)
    job.function = PyDataType_GetArrFuncs(array.descr).argsort[method]
    cdef cnp.ndarray result = new_array(INTP, array.ndim, array.shape, NULL, False)
    job.result = cnp.PyArray_BYTES(result)
    share(arrange_lanes, &job, job.lanes, threads)
    return NotImplemented if job.failed else result


cdef void arrange_lanes(void* context, size_t worker, size_t begin, size_t end) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef npy_intp lane, index
    cdef npy_intp* places
    for lane in range(<npy_intp>begin, <npy_intp>end):
        places = <npy_intp*>job.result + lane * job.length
        for index in range(job.length):
            places[index] = index
        if (<Arrange>job.function)(
            job.array.data + offset_of(job, lane), places, job.length, job.owner
        ) < 0:
            store_flag(&job.failed, True)


# Searching

def argmax(cnp.ndarray array, /, axis=None, out=None, *, keepdims=False):
    return find(array, PyDataType_GetArrFuncs(array.descr).argmax, axis, out, keepdims)


def argmin(cnp.ndarray array, /, axis=None, out=None, *, keepdims=False):
    return find(array, PyDataType_GetArrFuncs(array.descr).argmin, axis, out, keepdims)


cdef object find(cnp.ndarray array, void* function, axis, out, keepdims):
    cdef size_t threads = threads_for(nbytes_in(<PyObject*>array))
    cdef int index, along = 0 if axis is None else axis_of(axis, array.ndim)
    if threads < 2 or along < 0 or out is not None or type(keepdims) is not bool:
        return NotImplemented
    if not is_real(array):
        return NotImplemented
    if axis is None or array.ndim == 1:
        return NotImplemented if keepdims else find_in_whole(array, function, threads)
    cdef npy_intp[MAX_AXES] shape
    cdef int rank = 0
    for index in range(array.ndim):
        if index != along or keepdims:
            shape[rank] = 1 if index == along else array.shape[index]
            rank += 1
    lined = array.transpose([*range(along), *range(along + 1, array.ndim), along])
    if not cnp.PyArray_IS_C_CONTIGUOUS(lined):  # NumPy makes this copy too.
        lined = cloned(lined, array.descr, cnp.NPY_CORDER)
        if lined is NotImplemented:
            return NotImplemented
    cdef Job job
    start(&job, lined, array.ndim - 1)
    cdef cnp.ndarray result = new_array(INTP, rank, shape, NULL, False)
    job.function, job.result = function, cnp.PyArray_BYTES(result)
    share(search_lanes, &job, job.lanes, threads)
    return result


cdef void search_lanes(void* context, size_t worker, size_t begin, size_t end) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef npy_intp lane, length
    for lane in range(<npy_intp>begin, <npy_intp>end):
        length = job.length + (job.rest if lane == job.lanes - 1 else 0)
        (<Find>job.function)(
            job.array.data + lane * job.length * job.array.itemsize, length,
            <npy_intp*>job.result + lane, job.owner,
        )


cdef object find_in_whole(cnp.ndarray array, void* function, size_t threads):
    """The first extreme, or the first NaN, of the pieces' own is the whole array's."""
    cdef npy_intp piece, size = cnp.PyArray_SIZE(array)
    if not cnp.PyArray_IS_C_CONTIGUOUS(array) or size < PIECES or array.descr.kind == b"b":
        return NotImplemented  # NumPy stops at the first boolean that settles it.
    cdef npy_intp[PIECES] places
    cdef uint64_t[PIECES] extremes
    cdef Job job
    start(&job, array, 0)
    job.length, job.rest, job.lanes = size // PIECES, size % PIECES, PIECES
    job.function, job.result = function, <char*>places
    share(search_lanes, &job, PIECES, threads)
    for piece in range(PIECES):
        places[piece] += piece * job.length
        memcpy(
            <char*>extremes + piece * job.array.itemsize,
            job.array.data + places[piece] * job.array.itemsize, job.array.itemsize,
        )
    (<Find>function)(extremes, PIECES, &piece, job.owner)
    return np.intp(places[piece])
