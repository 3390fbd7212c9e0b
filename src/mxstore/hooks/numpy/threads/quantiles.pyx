"""`partition`, where NumPy calls it on a copy of its own to find a median or a quantile.

Only NumPy's own code could leave the other items in NumPy's order. But there they are never read,
so it is enough to fill in the places that were asked for.
"""

cimport numpy as cnp
from libc.stdint cimport UINT32_MAX, int64_t, uint64_t
from libc.stdlib cimport free, malloc

from mxstore.hooks.numpy.threads.arrays cimport axis_of, is_plain, is_writable, magnitude
from mxstore.hooks.numpy.threads.boxes cimport go_to, read_box, volume_of
from mxstore.hooks.numpy.threads.keys cimport Lane, first_lane, key_at, write_key
from mxstore.hooks.numpy.threads.order_statistics cimport find_ranks, room_for
from mxstore.hooks.numpy.threads.sharing cimport SORTING_COST, policy, share, threads_for
from mxstore.kernels.levels cimport kernels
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
    NUMPYS_MAX_RANK = 32  # Its `partition` refuses more.
    LANES_PER_THREAD = 8  # With fewer, the threads share each lane, and so each packed copy.
    FAR_APART = 32        # Bytes.
    BATCH = 1 << 20       # Bytes of the lanes that NumPy is given at a time.
    SAMPLES = 64
    STRADDLES = 10        # With fewer among those, NumPy is as quick as one thread of ours.

cdef frozenset MODULES = frozenset([
    "numpy._core.fromnumeric", "numpy.lib._function_base_impl", "numpy.lib._nanfunctions_impl",
    "numpy.lib._shape_base_impl",
])
cdef frozenset STATISTICS = frozenset([
    "median", "percentile", "quantile", "nanmedian", "nanpercentile", "nanquantile",
])


cdef struct Job:
    Lane first
    Box lanes
    const size_t* ranks
    size_t rank_count
    char* undone         # A boolean for each lane.
    size_t lane_threads  # Those that share each lane.
    bint packs           # A lane is copied together first, since it will be read several times.


def partition(cnp.ndarray array, /, kth, axis=-1, kind="introselect", order=None):
    if not is_numpys_copy() or kind != "introselect" or order is not None:
        return NotImplemented
    cdef int along = axis_of(axis, array.ndim)
    if along < 0 or not (is_plain(array) and is_writable(array) and array.dtype.kind in "iuf"):
        return NotImplemented
    cdef Py_ssize_t length = array.shape[along]
    if not 1 < length < UINT32_MAX or array.ndim > NUMPYS_MAX_RANK or ignores_subnormals():
        return NotImplemented
    places = np.asarray(kth)
    if places.dtype != np.intp or places.ndim != 1 or places.size == 0:
        return NotImplemented
    cdef list wanted = sorted({each + length if each < 0 else each for each in places.tolist()})
    if not 0 <= wanted[0] <= wanted[-1] < length:
        return NotImplemented

    cdef Job job
    job.first = first_lane(array, along)
    read_box(&job.lanes, array, array, along)
    cdef size_t threads = threads_for(SORTING_COST * 8 * cnp.PyArray_SIZE(array))
    if not load_relaxed(&policy.insists) and (
        has_shortcut(places, wanted, &job.first) or not is_shuffled(&job, threads)
    ):
        return NotImplemented
    cdef cnp.ndarray ranks = np.array(wanted, np.intp)
    job.ranks, job.rank_count = <size_t*>cnp.PyArray_DATA(ranks), len(wanted)
    cdef cnp.ndarray undone = np.empty(
        [1 if index == along else array.shape[index] for index in range(array.ndim)], bool
    )
    undone.fill(True)
    read_box(&job.lanes, undone, array, along)
    job.undone = cnp.PyArray_BYTES(undone)
    cdef size_t lanes = volume_of(&job.lanes)
    cdef bint is_long = room_for(&job.first) == 0
    job.lane_threads = threads if is_long and lanes < LANES_PER_THREAD * threads else 1
    job.packs = is_long and magnitude(job.first.stride) >= FAR_APART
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
    if frame.f_globals.get("__name__") in MODULES and frame.f_code.co_name == "partition":
        frame = frame.f_back
    if frame is None or frame.f_code.co_name not in ("_median", "_quantile"):
        return False
    while frame is not None and frame.f_globals.get("__name__") in MODULES:
        if frame.f_code.co_name in STATISTICS:
            statistic = frame  # The outermost counts: `nanmedian` has `median` overwrite its copy.
        frame = frame.f_back
    return statistic is not None and statistic.f_locals["overwrite_input"] is False


# Where NumPy is as quick

cdef bint has_shortcut(places, list ranks, const Lane* lane) except -1:
    """NumPy has vector code for one place, and one pass finds a place at either end."""
    if places.size == 1 and lane.itemsize > 1:
        return True
    return lane.length > 8 and all([rank < 3 or rank == lane.length - 1 for rank in ranks])


cdef bint is_shuffled(const Job* job, size_t threads) noexcept:
    """Judges from a sample. NumPy's time goes in branches that the processor cannot foresee.

    Those come where neighbours fall on both sides of a pivot, as a third do in random data.
    """
    cdef size_t[MAX_RANK] position
    cdef size_t place, straddles = 0
    cdef uint64_t state = 0
    cdef int64_t first, second, pivot
    cdef Lane lane = job.first
    cdef const char* same
    for _ in range(SAMPLES):
        same = lane.items = job.first.items
        go_to(&job.lanes, draw(&state, volume_of(&job.lanes)), position, &lane.items, &same)
        place = draw(&state, lane.length - 1)
        first, second = key_at(&lane, place), key_at(&lane, place + 1)
        pivot = key_at(&lane, draw(&state, lane.length))
        if lane.infinity != 0 and first == -1:  # Where -0.0 is common, ties are likely.
            return False
        straddles += min(first, second) < pivot < max(first, second)
    return straddles * min(threads, <size_t>4) >= STRADDLES


cdef inline size_t draw(uint64_t* state, size_t bound) noexcept:
    state[0] = state[0] * 6364136223846793005ULL + 1442695040888963407ULL
    return (state[0] >> 24) % bound


# The work

cdef void select_in_lanes(void* context, size_t worker, size_t begin, size_t end) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef size_t[MAX_RANK] position
    cdef Lane lane = job.first, read = job.first
    cdef size_t index, width = lane.itemsize
    cdef size_t room_nbytes = lane.length * width if job.packs else room_for(&lane) * 8
    cdef int64_t* found = <int64_t*>malloc(job.rank_count * 8 + room_nbytes)
    if found == NULL:
        return
    cdef int64_t* room = found + job.rank_count
    cdef char* undone = job.undone
    go_to(&job.lanes, begin, position, &undone, <const char**>&lane.items)
    for _ in range(begin, end):
        read.items = lane.items
        if job.packs:
            read.items, read.stride = <char*>room, width
            kernels.pieces(read.items, width, lane.items, lane.stride, lane.length, width)
        if find_ranks(&read, job.ranks, job.rank_count, found, room, job.lane_threads):
            for index in range(job.rank_count):
                write_key(&lane, job.ranks[index], found[index])
            undone[0] = False
        advance(&job.lanes, position, &undone, <const char**>&lane.items)
    free(found)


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
