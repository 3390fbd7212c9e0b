"""`numpy.fft` along one axis of several, with NumPy's own loop on some of the lanes.

That loop takes a few lanes at once in vector code, and the rest one by one. So each of the calls
that NumPy would make is cut only where every lane keeps its place in the vector.
"""

cimport numpy as cnp
from libc cimport errno
from numpy cimport npy_intp

from mxstore.hooks.numpy.threads.arrays cimport (
    axis_of,
    is_plain,
    is_same_view,
    is_writable,
    new_like,
)
from mxstore.hooks.numpy.threads.boxes cimport cut_first_side, go_to, read_box, volume_of
from mxstore.hooks.numpy.threads.copies cimport assign, can_copy, cast_quietly, cloned
from mxstore.hooks.numpy.threads.loops cimport Choice, Loop, choose_loop
from mxstore.hooks.numpy.threads.sharing cimport is_large, is_quiet, share
from mxstore.kernels.ndarrays cimport may_overlap
from mxstore.kernels.permute cimport MAX_RANK, Box, Side
from mxstore.system.atomics cimport store_flag
from mxstore.system.bits cimport round_up
from mxstore.system.pages cimport address_space_is_limited

import numpy as np

cnp.import_array()


cdef extern from "Python.h":
    PyObject* PyErr_Occurred()


cdef enum:
    VECTOR = 16            # Lanes, at most.
    CALLS_PER_THREAD = 4   # Each works out the transform's factors anew.


cdef struct Job:
    Loop loop
    Box calls     # Its first side steps over the pieces of one of NumPy's calls.
    Side lanes    # Those of such a call.
    size_t piece  # Lanes. The last piece takes the rest.
    npy_intp[2] lengths
    npy_intp[2] steps
    const char* source
    char* factor
    char* target
    bint failed   # Atomic.


cdef object call_transform(
    PyObject* ufunc, PyObject** arguments, PyObject* names, size_t threads, int* flags
):
    if <tuple>names != ("axes", "out"):
        return NotImplemented
    given, factor = <object>arguments[0], <object>arguments[1]
    axes, result = <object>arguments[2], <object>arguments[3]
    if not (is_plain(given) and is_plain(result) and type(axes) is list):
        return NotImplemented
    cdef cnp.ndarray array = given, out = result
    cdef int axis = axis_of(axes[0][0], array.ndim)
    if axis < 0 or axis_of(axes[2][0], out.ndim) != axis or axes != [(axis,), (), (axis,)]:
        return NotImplemented
    cdef bint in_place = is_same_view(array, out) and cnp.PyArray_ISCOMPLEX(out)
    if not have_same_lanes(array, out, axis) or not is_writable(out):
        return NotImplemented
    if may_overlap(array, out) and not in_place:
        return NotImplemented
    if address_space_is_limited():  # The loop's malloc might then fail for a worker alone.
        return NotImplemented
    if not (isinstance(factor, np.floating) or type(factor) is int and factor == 1):
        return NotImplemented
    cdef tuple types = (array.descr, int if type(factor) is int else factor.dtype, out.descr)
    cdef Choice choice = choose_loop(<object>ufunc, types, {})
    if choice is None:
        return NotImplemented
    factor = np.array(factor, choice.dtypes[1])

    cdef Job job
    job.loop, job.factor = choice.loop, cnp.PyArray_BYTES(factor)
    cdef bint casts_in = array.descr != choice.dtypes[0], casts_out = out.descr != choice.dtypes[2]
    if not plan(&job, array, out, axis, threads):
        return NotImplemented
    if (casts_in or casts_out) and job.calls.rank != 1:
        return NotImplemented  # NumPy lays its copies out in its own way, which may join calls.
    if casts_out and not (can_copy(out.descr, choice.dtypes[2]) and is_large(2 * out.nbytes)):
        return NotImplemented
    source = cloned(array, choice.dtypes[0], cnp.NPY_KEEPORDER) if casts_in else array
    if source is NotImplemented:
        source = cast_quietly(array, choice.dtypes[0], cnp.NPY_KEEPORDER)
    target = new_like(out, choice.dtypes[2], cnp.NPY_KEEPORDER) if casts_out else out
    if source is None or not plan(&job, source, target, axis, threads):  # Now on the copies.
        return NotImplemented

    cdef int raised = share(transform_pieces, &job, volume_of(&job.calls), threads)
    if PyErr_Occurred() != NULL or job.failed and in_place:
        raise MemoryError
    if job.failed:
        return NotImplemented
    if casts_out and not (is_quiet(raised) and assign(out, target, cnp.NPY_UNSAFE_CASTING)):
        if in_place:
            cnp.PyArray_CopyInto(out, source)  # It was only widened, so this puts it back.
        return NotImplemented
    flags[0] = raised
    return out


cdef bint have_same_lanes(cnp.ndarray array, cnp.ndarray out, int axis) noexcept:
    cdef int other
    if array.ndim != out.ndim or cnp.PyArray_SIZE(array) == 0 or out.shape[axis] < 2:
        return False
    for other in range(array.ndim):
        if other != axis and array.shape[other] != out.shape[other]:
            return False
    return True


cdef bint plan(
    Job* job, cnp.ndarray source, cnp.ndarray target, int axis, size_t threads
) noexcept:
    """False if there is nothing to share, or if the order of NumPy's iterator is in doubt."""
    cdef Side before = Side(0, 0, 0)
    cdef int index
    read_box(&job.calls, target, source, axis)
    for index in range(job.calls.rank):
        if job.calls.sides[index].to_stride <= before.to_stride:
            return False
        if job.calls.sides[index].from_stride <= before.from_stride:
            return False
        before = job.calls.sides[index]
    job.piece = round_up(volume_of(&job.calls) // (CALLS_PER_THREAD * threads) or 1, VECTOR)
    job.lanes = cut_first_side(&job.calls, job.piece)
    job.calls.sides[0].length = job.lanes.length // job.piece or 1  # A short one would be scalar.
    job.lengths[0], job.lengths[1] = source.shape[axis], target.shape[axis]
    job.steps[0], job.steps[1] = source.strides[axis], target.strides[axis]
    job.source, job.target = cnp.PyArray_BYTES(source), cnp.PyArray_BYTES(target)
    job.failed = False
    return volume_of(&job.calls) > 1


cdef void transform_pieces(void* context, size_t worker, size_t begin, size_t end) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef size_t[MAX_RANK] position
    cdef char* data[3]
    cdef npy_intp[3] counts = [0, job.lengths[0], job.lengths[1]]
    cdef npy_intp[5] strides = [
        job.lanes.from_stride, 0, job.lanes.to_stride, job.steps[0], job.steps[1]
    ]
    cdef size_t piece
    errno.errno = 0
    for piece in range(begin, end):
        data[0], data[1], data[2] = <char*>job.source, job.factor, job.target
        go_to(&job.calls, piece, position, &data[2], <const char**>&data[0])
        counts[0] = job.piece
        if position[0] + 1 == job.calls.sides[0].length:
            counts[0] = job.lanes.length - position[0] * job.piece
        job.loop.function(job.loop.context, data, counts, strides, job.loop.state)
    if errno.errno == errno.ENOMEM:  # The loop has raised, but on a worker nobody would see it.
        store_flag(&job.failed, True)
