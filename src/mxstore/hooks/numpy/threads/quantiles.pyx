"""`partition`, where NumPy calls it on a copy of its own to find a median or a quantile.

Only NumPy's own code could leave the other items in NumPy's order. But there they are never read,
so it is enough to fill in the places that were asked for.
"""

cimport numpy as cnp
from libc.stdint cimport UINT32_MAX, int64_t, uint64_t
from libc.stdlib cimport free, malloc

from mxstore.hooks.numpy.threads.arrays cimport axis_of, is_plain, is_writable
from mxstore.hooks.numpy.threads.boxes cimport go_to, read_box, volume_of
from mxstore.hooks.numpy.threads.order_statistics cimport (
    Selection,
    key_at,
    place_ranks,
    scratch_length,
    start_selection,
)
from mxstore.hooks.numpy.threads.sharing cimport SORTING_COST, policy, share, threads_for
from mxstore.kernels.permute cimport MAX_RANK, Box, advance
from mxstore.system.atomics cimport load_relaxed
from mxstore.system.floats cimport ignores_subnormals

import sys

import numpy as np

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    enum: NPY_INTROSELECT
    cnp.npy_intp PyArray_CountNonzero(cnp.ndarray)
    int PyArray_Partition(cnp.ndarray, cnp.ndarray kth, int axis, int kind) except -1


cdef enum:
    BATCH = 1 << 20  # Bytes of the lanes that NumPy is given at a time.
    SAMPLES = 64
    STRADDLES = 10   # With fewer among those, NumPy is as quick as one thread of ours.

cdef frozenset MODULES = frozenset([
    "numpy._core.fromnumeric", "numpy.lib._function_base_impl", "numpy.lib._nanfunctions_impl",
    "numpy.lib._shape_base_impl",
])
cdef frozenset STATISTICS = frozenset([
    "median", "percentile", "quantile", "nanmedian", "nanpercentile", "nanquantile",
])


cdef struct Job:
    Selection selection
    Box lanes
    const char* data
    char* undone          # A boolean for each lane.
    size_t lane_threads   # Those that share each lane.


def partition(cnp.ndarray array, /, kth, axis=-1, kind="introselect", order=None):
    if not is_numpys_copy() or kind != "introselect" or order is not None:
        return NotImplemented
    cdef int along = axis_of(axis, array.ndim)
    if along < 0 or not (is_plain(array) and is_writable(array) and array.dtype.kind in "iuf"):
        return NotImplemented
    cdef Py_ssize_t length = array.shape[along]
    if not 1 < length < UINT32_MAX or ignores_subnormals():
        return NotImplemented
    cdef Job job
    start_selection(&job.selection, array, along)
    read_box(&job.lanes, array, array, along)
    job.data = cnp.PyArray_BYTES(array)
    cdef size_t threads = threads_for(SORTING_COST * 8 * cnp.PyArray_SIZE(array))
    if not (load_relaxed(&policy.insists) or is_slow_in_numpy(&job, threads)):
        return NotImplemented

    places = np.asarray(kth)
    if places.dtype != np.intp or places.ndim != 1 or places.size == 0:
        return NotImplemented
    if places.size == 1 and array.itemsize > 1:  # NumPy has vector code for that.
        return NotImplemented
    cdef list wanted = sorted({each + length if each < 0 else each for each in places.tolist()})
    if not 0 <= wanted[0] <= wanted[-1] < length:
        return NotImplemented
    cdef cnp.ndarray ranks = np.array(wanted, np.intp)
    job.selection.ranks, job.selection.rank_count = <size_t*>cnp.PyArray_DATA(ranks), len(wanted)
    cdef cnp.ndarray undone = np.ones(
        [1 if index == along else array.shape[index] for index in range(array.ndim)], bool
    )
    read_box(&job.lanes, undone, array, along)
    job.undone = cnp.PyArray_BYTES(undone)
    cdef size_t lanes = volume_of(&job.lanes)
    job.lane_threads = threads if lanes < 2 * threads else 1
    share(select_in_lanes, &job, lanes, threads // job.lane_threads)

    cdef size_t left = PyArray_CountNonzero(undone)
    if left == lanes:
        return NotImplemented
    if left != 0:
        leave_to_numpy(array.swapaxes(along, -1), undone.swapaxes(along, -1)[..., 0], places)
    return None


cdef bint is_numpys_copy() except -1:
    """Whether the program called for a statistic, and did not let it overwrite its input."""
    frame, statistic = sys._getframe(), None
    while frame is not None and frame.f_globals.get("__name__") in MODULES:
        if frame.f_code.co_name in STATISTICS:
            statistic = frame  # The outermost counts: `nanmedian` has `median` overwrite its copy.
        frame = frame.f_back
    return statistic is not None and statistic.f_locals["overwrite_input"] is False


cdef bint is_slow_in_numpy(const Job* job, size_t threads) noexcept:
    """Judges from a sample. NumPy's time goes in branches that the processor cannot foresee.

    Those come where neighbours fall on both sides of a pivot, as a third do in shuffled data.
    """
    cdef size_t[MAX_RANK] position
    cdef size_t place, straddles = 0, length = job.selection.length
    cdef uint64_t state = 0
    cdef int64_t first, second, pivot, infinity = job.selection.infinity
    cdef char* same
    cdef const char* lane
    for _ in range(SAMPLES):
        lane = same = <char*>job.data
        go_to(&job.lanes, draw(&state, volume_of(&job.lanes)), position, &same, &lane)
        place = draw(&state, length - 1)
        first, second = key_at(&job.selection, lane, place), key_at(&job.selection, lane, place + 1)
        pivot = key_at(&job.selection, lane, draw(&state, length))
        if infinity != 0 and (first == -1 or first < ~infinity):  # Such lanes are apt to have ties.
            return False
        straddles += min(first, second) < pivot < max(first, second)
    return straddles * min(threads, <size_t>4) >= STRADDLES


cdef inline size_t draw(uint64_t* state, size_t bound) noexcept:
    state[0] = state[0] * 6364136223846793005ULL + 1442695040888963407ULL
    return (state[0] >> 24) % bound


cdef void select_in_lanes(void* context, size_t worker, size_t begin, size_t end) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef size_t[MAX_RANK] position
    cdef char* undone = job.undone
    cdef const char* lane = job.data
    cdef int64_t* scratch = <int64_t*>malloc(scratch_length(&job.selection) * sizeof(int64_t))
    go_to(&job.lanes, begin, position, &undone, &lane)
    while begin < end and scratch != NULL:
        undone[0] = not place_ranks(&job.selection, <char*>lane, scratch, job.lane_threads)
        advance(&job.lanes, position, &undone, &lane)
        begin += 1
    free(scratch)


cdef int leave_to_numpy(cnp.ndarray lanes, cnp.ndarray chosen, cnp.ndarray kth) except -1:
    """What NumPy makes of a lane depends neither on its layout nor on the other lanes."""
    cdef tuple indices = chosen.nonzero()
    cdef Py_ssize_t first, count = BATCH // (lanes.shape[lanes.ndim - 1] * lanes.itemsize) + 1
    for first in range(0, len(indices[0]), count):
        index = tuple([each[first : first + count] for each in indices])
        batch = lanes[index]
        PyArray_Partition(batch, kth, 1, NPY_INTROSELECT)
        lanes[index] = batch
    return 0
