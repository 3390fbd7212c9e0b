"""Arrays that are put together from others, on the copy engine."""

cimport numpy as cnp
from cpython.object cimport PyObject
from libc.stdlib cimport free, malloc
from numpy cimport npy_intp

from mxstore.hooks.numpy.threads.arrays cimport (
    MAX_AXES,
    Layout,
    axis_of,
    holds_numbers,
    magnitude,
    nbytes_in,
    new_array,
    read_layout,
)
from mxstore.hooks.numpy.threads.copies cimport Copy, can_copy, copy_into, run_copy, table_type
from mxstore.hooks.numpy.threads.loops cimport number_dtype
from mxstore.hooks.numpy.threads.sharing cimport share, threads_for
from mxstore.system.atomics cimport store_flag

import numpy as np

cnp.import_array()


cdef struct Piece:  # Of a concatenation.
    char* dst
    char* src
    npy_intp length
    npy_intp* strides


cdef struct Concatenation:
    Copy whole
    size_t nbytes
    int axis
    Piece* pieces
    bint failed  # Atomic.


def repeat(cnp.ndarray array, /, repeats, axis=None):
    """It is a copy that broadcasts along a new axis. `tile` is made of these."""
    cdef int along = array.ndim - 1 if axis is None else axis_of(axis, array.ndim)
    if along < 0 or repeats < 2 or array.ndim == MAX_AXES or not can_copy(array.descr, array.descr):
        return NotImplemented
    shape = list((<object>array).shape)
    spread = array[(slice(None),) * (along + 1) + (None,)]
    shape[along] *= repeats
    cdef cnp.ndarray result = np.empty(array.size * repeats if axis is None else shape, array.dtype)
    shape[along : along + 1] = array.shape[along], repeats
    cdef Copy copy
    read_layout(&copy.dst, result.reshape(shape))
    return result if copy_into(&copy, array.descr, spread) else NotImplemented


def array_of(arrays, /, dtype=None):
    """`np.array` of a list of arrays"""
    cdef tuple parts = tuple(arrays)
    cdef cnp.dtype common = common_dtype(parts)
    cdef cnp.dtype wanted = common if dtype is None else number_dtype(dtype)
    if common is None or wanted is None or not can_copy(wanted, common):
        return NotImplemented
    cdef cnp.ndarray part, first = parts[0]
    for part in parts:
        if not (0 < part.ndim < MAX_AXES and cnp.PyArray_SAMESHAPE(part, first)):
            return NotImplemented
    cdef cnp.ndarray result = np.empty((len(parts), *(<object>first).shape), wanted)
    return join(result, tuple([part[None] for part in parts]), 0)


cdef cnp.dtype common_dtype(tuple parts):
    """None unless all are arrays of one built-in dtype. Of equal ones, NumPy may hand on any."""
    if not holds_numbers(parts[0]):
        return None
    cdef cnp.dtype common = cnp.PyArray_DescrFromType(cnp.PyArray_TYPE(parts[0]))
    for part in parts:
        if not holds_numbers(part) or not cnp.PyArray_ISNOTSWAPPED(part):
            return None
        if cnp.PyArray_TYPE(part) != common.type_num:
            return None
    return common if (<cnp.ndarray>parts[0]).descr is common else None


def concatenate(arrays, /, axis=0, out=None, *, dtype=None, casting="same_kind"):
    cdef tuple parts = tuple(arrays)
    cdef cnp.dtype common = common_dtype(parts)
    if common is None or out is not None or dtype is not None or casting != "same_kind":
        return NotImplemented
    cdef cnp.ndarray part, first = parts[0]
    cdef int index, along = axis_of(axis, first.ndim)
    if along < 0:
        return NotImplemented
    cdef Layout whole
    read_layout(&whole, first)
    whole.shape[along] = 0
    for part in parts:
        if part.ndim != first.ndim:
            return NotImplemented
        for index in range(first.ndim):
            if index != along and part.shape[index] != first.shape[index]:
                return NotImplemented
        whole.shape[along] += part.shape[along]
    lay_out_like(&whole, parts)
    return join(new_array(common, whole.rank, whole.shape, whole.strides, False), parts, along)


cdef void lay_out_like(Layout* whole, tuple parts) noexcept:
    """An axis goes outside an earlier one only if every part that has both says so."""
    cdef int[MAX_AXES] order
    cdef int axis, place, before, verdict
    for axis in range(whole.rank):
        place = axis
        for before in range(axis - 1, -1, -1):
            verdict = compare_axes(parts, axis, order[before])
            if verdict < 0:
                break
            if verdict > 0:
                place = before
        for before in range(axis, place, -1):
            order[before] = order[before - 1]
        order[place] = axis
    cdef npy_intp stride = whole.itemsize
    for place in range(whole.rank - 1, -1, -1):
        whole.strides[order[place]] = stride
        stride *= whole.shape[order[place]]


cdef int compare_axes(tuple parts, int axis, int other) noexcept:
    """1 if the first has the larger stride throughout, 0 if no part has both, and else -1."""
    cdef int verdict = 0
    cdef cnp.ndarray part
    for part in parts:
        if part.shape[axis] != 1 and part.shape[other] != 1:
            if magnitude(part.strides[axis]) <= magnitude(part.strides[other]):
                return -1
            verdict = 1
    return verdict


cdef object join(cnp.ndarray result, tuple parts, int along):
    cdef Concatenation job
    cdef const Layout* whole = &job.whole.dst
    read_layout(&job.whole.dst, result)
    job.axis, job.nbytes = along, nbytes_in(<PyObject*>result)
    job.whole.dst_type = table_type(result.descr)
    job.whole.src_type = table_type((<cnp.ndarray>parts[0]).descr)
    cdef size_t index, count = len(parts), threads = threads_for(job.nbytes)
    job.pieces = <Piece*>malloc(count * (sizeof(Piece) + whole.rank * sizeof(npy_intp)))
    if job.pieces == NULL:
        return NotImplemented
    cdef npy_intp* strides = <npy_intp*>&job.pieces[count]
    cdef char* dst = whole.data
    cdef npy_intp longest = 0, shortest = whole.shape[job.axis]
    cdef cnp.ndarray part
    cdef int axis
    for index, part in enumerate(parts):
        job.pieces[index] = Piece(dst, cnp.PyArray_BYTES(part), part.shape[job.axis], strides)
        for axis in range(whole.rank):
            strides[axis] = part.strides[axis]
        strides += whole.rank
        dst += part.shape[job.axis] * whole.strides[job.axis]
        longest, shortest = max(longest, part.shape[job.axis]), min(shortest, part.shape[job.axis])
    # A thread takes whole pieces if they share out evenly, and have few cache lines in common.
    cdef bint is_even = 4 * <npy_intp>threads * longest <= whole.shape[job.axis]
    job.failed = False
    if is_even and shortest * whole.strides[job.axis] >= 1024:
        share(copy_pieces, &job, count, threads)
    else:
        with nogil:
            for index in range(count):
                copy_piece(&job, index, threads)
    free(job.pieces)
    return NotImplemented if job.failed else result


cdef void copy_pieces(void* job, size_t worker, size_t begin, size_t end) noexcept nogil:
    cdef size_t index
    for index in range(begin, end):
        copy_piece(<Concatenation*>job, index, 1)


cdef void copy_piece(Concatenation* job, size_t index, size_t threads) noexcept nogil:
    cdef const Piece* piece = &job.pieces[index]
    cdef Copy copy
    cdef int axis
    copy.dst_type, copy.src_type = job.whole.dst_type, job.whole.src_type
    copy.dst.data, copy.src.data, copy.dst.rank = piece.dst, piece.src, job.whole.dst.rank
    for axis in range(copy.dst.rank):
        copy.dst.shape[axis] = piece.length if axis == job.axis else job.whole.dst.shape[axis]
        copy.dst.strides[axis] = job.whole.dst.strides[axis]
        copy.src.strides[axis] = piece.strides[axis]
    if not run_copy(&copy, job.nbytes, threads) or copy.underflowed:
        store_flag(&job.failed, True)
