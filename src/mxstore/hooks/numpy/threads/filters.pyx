"""The filters along one axis that `scipy.ndimage` builds its Gaussian, uniform and edge filters of.

SciPy takes one line at a time into a buffer of doubles, which is slow for any axis but the last.
Here a *band* of neighbouring lines goes there together, and the kernels make SciPy's roundings.
"""

cimport numpy as cnp
from libc.float cimport DBL_EPSILON
from libc.math cimport fabs, isnan
from libc.stddef cimport ptrdiff_t
from libc.string cimport memcpy

from mxstore.hooks.numpy.threads.arrays cimport (
    count_in,
    is_array,
    is_contiguous,
    is_plain,
    is_same_view,
    is_writable,
)
from mxstore.hooks.numpy.threads.boxes cimport cut_first_side, go_to, read_box, volume_of
from mxstore.hooks.numpy.threads.copies cimport can_copy, table_type
from mxstore.hooks.numpy.threads.nans cimport has_nan
from mxstore.hooks.numpy.threads.sharing cimport is_large, share, threads_for
from mxstore.hooks.numpy.threads.slots cimport is_answer, tuple_item, tuple_size
from mxstore.hooks.patching cimport (
    METH_VARARGS,
    Binary,
    Object,
    Patch,
    define_patch,
    definition_of,
    switch_patch,
)
from mxstore.kernels.levels cimport BOOL, FLOAT64, kernels
from mxstore.kernels.ndarrays cimport may_overlap
from mxstore.kernels.permute cimport (
    MAX_RANK,
    MEMORY_TO_CACHE,
    MEMORY_TO_MEMORY,
    Box,
    Side,
    add_side,
    advance,
    magnitude,
    permute,
)
from mxstore.system.bits cimport round_up
from mxstore.system.pages cimport aligned_free, aligned_malloc

cnp.import_array()


cdef extern from "Python.h":
    Object PyObject_Call(Object, Object, Object)


cdef enum:
    COST = 64           # For each element, in bytes that a copy would move in that time.
    LONG_LINE = 64      # Elements. If such a line is the fastest axis, it makes a band alone.
    BAND = 32768        # Elements, which stay in the second-level cache.
    LARGEST_BAND = 131072
    FEW_LANES = 16      # A cache line of float32.
    MANY_LANES = 256

cdef enum Mode:  # What lies beyond the ends of a line, by SciPy's numbers.
    NEAREST, WRAP, REFLECT, MIRROR, CONSTANT, GRID_WRAP, GRID_CONSTANT


cdef struct Job:
    char* to
    const char* source
    int to_type
    int from_type
    size_t to_width
    size_t from_width
    Side line
    Side across   # The axis along which lines are neighbours.
    size_t lanes  # Lines in a band.
    Box bands
    const double* weights  # NULL for a moving mean.
    size_t size
    int parity
    ptrdiff_t before       # Items of a window that come before its own place.
    int mode
    double constant
    char* scratch
    size_t band_nbytes
    size_t scratch_nbytes  # For each thread: a band of doubles, and one of an array's own type.


cdef Patch correlate_patch, mean_patch
cdef object INTP_SCALAR = cnp.PyArray_TypeObjectFromType(cnp.NPY_INTP)
cdef object DOUBLE = cnp.PyArray_DescrFromType(cnp.NPY_DOUBLE)


def patch_filters(module, bint on):
    """Takes `scipy.ndimage._nd_image`. It leaves alone functions that are not as expected."""
    if mean_patch.definition == NULL:
        if not (takes_tuple(module.correlate1d) and takes_tuple(module.uniform_filter1d)):
            return
        define_patch(&correlate_patch, definition_of(module.correlate1d), <void*>correlate_stub)
        define_patch(&mean_patch, definition_of(module.uniform_filter1d), <void*>mean_stub)
    switch_patch(&correlate_patch, on)
    switch_patch(&mean_patch, on)


cdef bint takes_tuple(function) except -1:
    return type(function) is type(len) and definition_of(function).ml_flags == METH_VARARGS


cdef Object correlate_stub(Object module, Object given) noexcept:
    return try_handler(&correlate_patch, <Object>correlate_handler, module, given)


cdef Object mean_stub(Object module, Object given) noexcept:
    return try_handler(&mean_patch, <Object>mean_handler, module, given)


cdef inline Object try_handler(Patch* patch, Object handler, Object module, Object given) noexcept:
    cdef Object result
    cdef Object first = tuple_item(given, 0) if tuple_size(given) != 0 else module
    if is_array(first) and is_large(COST * count_in(first)):
        result = PyObject_Call(handler, given, NULL)
        if is_answer(result):
            return result
    return (<Binary>patch.original)(module, given)


# The handlers

def correlate(source, weights, axis, to, mode, constant, origin, /):
    if not is_contiguous(weights) or cnp.PyArray_TYPE(weights) != cnp.NPY_DOUBLE:
        return NotImplemented
    cdef Job job
    job.weights, job.size = <double*>cnp.PyArray_DATA(weights), cnp.PyArray_SIZE(weights)
    job.parity = parity_of(job.weights, job.size)
    if not start(&job, source, axis, to, mode, constant, origin):
        return NotImplemented
    if may_overlap(weights, to) or has_nan(weights):
        return NotImplemented
    return run(&job, source)


def moving_mean(source, size, axis, to, mode, constant, origin, /):
    if not is_whole(size) or not 0 < size < 1 << 30:
        return NotImplemented
    cdef Job job
    job.weights, job.size = NULL, size
    if not start(&job, source, axis, to, mode, constant, origin):
        return NotImplemented
    return run(&job, source)


cdef object correlate_handler = correlate, mean_handler = moving_mean


cdef inline bint is_whole(value) noexcept:
    return type(value) is int or type(value) is INTP_SCALAR


cdef int parity_of(const double* weights, size_t size) noexcept:
    """SciPy multiplies only once for two weights that are the same, or nearly, but for the sign."""
    cdef bint is_even = size % 2, is_odd = is_even
    cdef size_t index
    for index in range(size // 2):
        is_even &= not fabs(weights[index] - weights[size - 1 - index]) > DBL_EPSILON
        is_odd &= not fabs(weights[index] + weights[size - 1 - index]) > DBL_EPSILON
    return 1 if is_even else -1 if is_odd else 0


cdef bint start(Job* job, source, axis, to, mode, constant, origin) except -1:
    """False if the call is not an ordinary one."""
    if not (is_plain(source) and is_plain(to) and cnp.PyArray_SAMESHAPE(source, to)):
        return False
    if not (is_whole(axis) and is_whole(mode) and is_whole(origin)):
        return False
    if not (type(constant) is float or is_whole(constant) or type(constant) is DOUBLE.type):
        return False
    cdef cnp.ndarray given = source, made = to
    if not (0 <= axis < given.ndim and 0 <= mode <= GRID_CONSTANT and is_writable(made)):
        return False
    if may_overlap(given, made) and not is_same_view(given, made):
        return False
    job.from_type, job.to_type = table_type(given.descr), table_type(made.descr)
    if not (BOOL < job.from_type <= FLOAT64 and BOOL < job.to_type <= FLOAT64):
        return False
    cdef int index, along = axis
    for index in range(made.ndim):
        if made.strides[index] < 0:
            return False
    job.source, job.from_width = given.data, given.descr.itemsize
    job.to, job.to_width = made.data, made.descr.itemsize
    job.line = Side(given.shape[along], made.strides[along], given.strides[along])
    job.before, job.mode, job.constant = <object>(job.size // 2) + int(origin), mode, constant
    read_box(&job.bands, made, given, along)
    return (
        0 <= job.before < <ptrdiff_t>job.size and not isnan(job.constant)
        and can_copy(made.descr, DOUBLE)
    )


cdef object run(Job* job, cnp.ndarray source):
    if has_nan(source):
        return NotImplemented
    cdef size_t extended = job.line.length + job.size - 1
    if job.line.length * job.bands.sides[0].length < LONG_LINE:
        put_longest_side_first(&job.bands)
    job.lanes = lanes_for(job, extended)
    job.across = cut_first_side(&job.bands, job.lanes)
    job.band_nbytes = round_up(8 * job.lanes * extended, 64)
    cdef size_t cast_width = max(
        job.from_width * (job.from_type != FLOAT64), job.to_width * (job.to_type != FLOAT64)
    )
    job.scratch_nbytes = job.band_nbytes + round_up(cast_width * job.lanes * job.line.length, 64)
    cdef size_t count = volume_of(&job.bands)
    cdef size_t threads = min(threads_for(COST * cnp.PyArray_SIZE(source)), count)
    if extended > LARGEST_BAND:  # The threads' bands should not be much of the array.
        threads = min(threads, max(count // 8, <size_t>1))
    job.scratch = <char*>aligned_malloc(threads * job.scratch_nbytes, 64)
    if job.scratch == NULL:
        return NotImplemented
    share(filter_bands, job, count, threads)
    aligned_free(job.scratch)
    return None


cdef void put_longest_side_first(Box* box) noexcept:
    cdef int index
    for index in range(1, box.rank):
        if box.sides[index].length > box.sides[0].length:
            box.sides[0], box.sides[index] = box.sides[index], box.sides[0]


cdef size_t lanes_for(const Job* job, size_t extended) noexcept:
    cdef const Side* across = &job.bands.sides[0]
    if magnitude(job.line.from_stride) < magnitude(across.from_stride):
        if job.line.length >= LONG_LINE and job.weights != NULL:
            return 1
    cdef size_t lanes = min(BAND // extended, <size_t>MANY_LANES) // FEW_LANES * FEW_LANES
    if lanes == 0:
        lanes = max(min(LARGEST_BAND // extended, <size_t>FEW_LANES), <size_t>1)
    return min(lanes, across.length)


# On the workers

cdef void filter_bands(void* context, size_t worker, size_t begin, size_t end) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef double* band = <double*>(job.scratch + worker * job.scratch_nbytes)
    cdef size_t[MAX_RANK] position
    cdef char* to = job.to
    cdef const char* source = job.source
    cdef size_t lanes
    go_to(&job.bands, begin, position, &to, &source)
    for _ in range(begin, end):
        lanes = min(job.lanes, job.across.length - position[0] * job.lanes)
        read_band(job, band, source, lanes)
        extend(job, band + job.before * lanes, lanes)
        if job.weights != NULL:
            kernels.correlate(band, job.line.length, lanes, job.weights, job.size, job.parity)
        else:
            kernels.moving_mean(band, job.line.length, lanes, job.size)
        write_band(job, to, band, lanes)
        advance(&job.bands, position, &to, &source)


cdef void read_band(const Job* job, double* band, const char* source, size_t lanes) noexcept nogil:
    cdef char* items = <char*>(band + job.before * lanes)
    cdef char* given = items if job.from_type == FLOAT64 else <char*>band + job.band_nbytes
    cdef Box box
    box.rank = 0
    add_side(&box, Side(lanes, job.from_width, job.across.from_stride))
    add_side(&box, Side(job.line.length, lanes * job.from_width, job.line.from_stride))
    permute(kernels, given, source, &box, job.from_width, MEMORY_TO_CACHE)
    if given != items:
        kernels.cast[job.from_type][<int>FLOAT64](items, given, lanes * job.line.length)


cdef void write_band(const Job* job, char* to, const double* band, size_t lanes) noexcept nogil:
    cdef char* made = <char*>band
    if job.to_type != FLOAT64:
        made += job.band_nbytes
        kernels.cast[<int>FLOAT64][job.to_type](made, <char*>band, lanes * job.line.length)
    cdef Side inner = Side(lanes, job.across.to_stride, job.to_width)
    cdef Side outer = Side(job.line.length, job.line.to_stride, lanes * job.to_width)
    if outer.to_stride < inner.to_stride:
        inner, outer = outer, inner
    cdef Box box
    box.rank = 0
    add_side(&box, inner)
    add_side(&box, outer)
    permute(kernels, to, made, &box, job.to_width, MEMORY_TO_MEMORY)


cdef void extend(const Job* job, double* items, ptrdiff_t lanes) noexcept nogil:
    """Fills in the items before and after the lines."""
    cdef ptrdiff_t turn, place, repeated, lane, length = job.line.length
    for turn in range(<ptrdiff_t>job.size - 1):
        place = turn - job.before + (0 if turn < job.before else length)
        if job.mode == CONSTANT or job.mode == GRID_CONSTANT:
            for lane in range(lanes):
                items[place * lanes + lane] = job.constant
        else:
            repeated = within(place, length, job.mode)
            memcpy(items + place * lanes, items + repeated * lanes, 8 * lanes)


cdef inline ptrdiff_t within(ptrdiff_t place, ptrdiff_t length, int mode) noexcept nogil:
    """The place in a line whose item is repeated at a place beyond it."""
    if mode == NEAREST or length == 1:
        return 0 if place < 0 else length - 1
    cdef ptrdiff_t period = 2 * length if mode == REFLECT else 2 * length - 2
    if mode == WRAP or mode == GRID_WRAP:
        period = length
    place = (place % period + period) % period
    return place if place < length else period - place - (mode == REFLECT)
