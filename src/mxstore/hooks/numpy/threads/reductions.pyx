"""`ufunc.reduce`, split only where each result still comes from NumPy's own order of operations.

A result that might yet depend on the split, or an error to report, sends the call to NumPy.
"""

cimport numpy as cnp
from libc.math cimport isfinite
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcmp, memcpy
from numpy cimport npy_intp

from mxstore.hooks.numpy.threads.arrays cimport (
    MAX_AXES,
    axis_of,
    holds_numbers,
    magnitude,
)
from mxstore.hooks.numpy.threads.copies cimport table_type
from mxstore.hooks.numpy.threads.loops cimport Choice, Loop, choose_reduction, fold, take_in
from mxstore.hooks.numpy.threads.matrices cimport (
    COLUMNS_STEP,
    DONE,
    SHORT_ROW,
    UNSUITED,
    Outcome,
    reduce_matrix,
)
from mxstore.hooks.numpy.threads.sharing cimport is_quiet, share, threads_for
from mxstore.hooks.numpy.threads.sums cimport FloatSum, add_floats, count_true
from mxstore.hooks.numpy.threads.walks cimport (
    GRAIN,
    NPY_ITER_ALIGNED,
    NPY_ITER_ALLOCATE,
    NPY_ITER_DONT_NEGATE_STRIDES,
    NPY_ITER_NO_BROADCAST,
    NPY_ITER_NO_SUBTYPE,
    NPY_ITER_READONLY,
    NPY_ITER_READWRITE,
    Cursor,
    Cuts,
    Walk,
    buffer_size,
    is_first_visit,
    seek,
    start_of,
    start_walk,
)
from mxstore.kernels.levels cimport kernels
from mxstore.system.atomics cimport store_flag
from mxstore.system.bits cimport round_up
from mxstore.system.floats cimport FE_TONEAREST, fegetround

import numpy as np

cnp.import_array()

cdef enum:
    REDUCED = 1 << 30        # Added to an axis, it tells the iterator that a reduction may use it.
    LINE = 64
    WORTH_A_SEEK = 16384     # Bytes of a row.
    SMALL_RESULT = 65536     # Bytes. Each thread can have a copy.
    PAIRWISE_BLOCK = 128     # NumPy adds up to so many elements without halving them.


ctypedef fused Float:
    float
    double


cdef struct Job:
    Loop loop
    Loop combine  # For two results.
    Cursor* cursors
    npy_intp itemsize
    bint has_identity
    char* result
    # The axes in the order of the walk: first reduced ones, then kept ones, and then any.
    npy_intp outer
    npy_intp kept
    npy_intp inner
    npy_intp part       # So many of `kept` make an item of the job. The last takes the rest.
    size_t parts
    # Without the iterator
    char* items
    npy_intp stride
    # With partial results
    Cuts cuts
    char* partials
    size_t partial_nbytes
    bint in_doubt       # Atomic.


cdef object no_value = np._NoValue
cdef object add = np.add
cdef frozenset KEEP_NANS = frozenset([np.maximum, np.minimum])
# The other two depend on the order, since a signalling NaN can wipe out what came before it.
cdef frozenset EXTREMES = KEEP_NANS | {np.fmax, np.fmin}
cdef frozenset LOGICAL = frozenset([np.logical_and, np.logical_or])
cdef frozenset REDUCERS = EXTREMES | LOGICAL | {np.add, np.multiply}


def reduce(
    ufunc, array, /, axis=0, dtype=None, out=None, keepdims=False, initial=no_value, where=True
):
    if not (
        ufunc in REDUCERS and holds_numbers(array) and out is None
        and type(keepdims) is bool and initial is no_value and where is True
    ):
        return NotImplemented
    cdef size_t threads = threads_for(cnp.PyArray_SIZE(array) * max(array.itemsize, 4))
    cdef uint64_t reduced = axes_in(axis, cnp.PyArray_NDIM(array))
    cdef Job job
    if reduced == 0 or not group_axes(&job, array, reduced):
        return NotImplemented
    if job.kept == 1 and ufunc in LOGICAL:  # NumPy stops at the first element that settles it.
        return NotImplemented
    if threads < 2 and not has_own_kernel(&job, ufunc, array):
        return NotImplemented
    cdef Choice choice = choose_reduction(ufunc, array, dtype)
    if choice is None or not cnp.PyArray_EquivTypes(choice.dtypes[0], choice.dtypes[1]):
        return NotImplemented
    if not cnp.PyArray_CanCastSafely(cnp.PyArray_TYPE(array), choice.dtypes[1].num):
        return NotImplemented
    if ufunc in EXTREMES and cnp.PyArray_TYPE(array) != choice.dtypes[1].num:
        return NotImplemented  # NumPy casts the first items on their own, and may warn of them.

    job.loop = job.combine = choice.loop
    cdef tuple dtypes = choice.dtypes
    if ufunc is add and cnp.PyArray_TYPE(array) == cnp.NPY_BOOL and dtypes[0].num == cnp.NPY_INT64:
        job.loop.function, dtypes = count_true, (dtypes[0], array.dtype)
    cdef FloatSum sum = FloatSum(choice.loop, NULL, dtypes[0].itemsize)
    if ufunc is add and dtypes[0].char in "fd" and fegetround() == FE_TONEAREST:
        sum.kernel = kernels.sum_rows[table_type(dtypes[0])]
        job.loop.function, job.loop.context = add_floats, &sum
    cdef Walk walk = start_reduction(array, dtypes, reduced, keepdims)
    cdef cnp.ndarray result = walk.operand(0)
    job.has_identity = ufunc not in EXTREMES
    if job.has_identity:
        cnp.PyArray_FillWithScalar(result, ufunc.identity)
    cdef Outcome outcome = reduce_matrix(ufunc, &choice.loop, walk, threads)
    if outcome == UNSUITED and (threads > 1 or job.loop.function != choice.loop.function):
        walk.prepare(threads)
        job.cursors = walk.cursors
        job.result, job.itemsize = cnp.PyArray_BYTES(result), cnp.PyArray_ITEMSIZE(result)
        if split(&job, ufunc, walk, array, result, reduced):
            outcome = DONE
    if outcome != DONE:
        return NotImplemented
    return result if result.ndim != 0 else result[()]


cdef bint has_own_kernel(const Job* job, ufunc, cnp.ndarray array) except -1:
    """Whether the call is likely to be faster than NumPy's even on one thread."""
    cdef bint is_float = array.descr.type_num in (cnp.NPY_FLOAT, cnp.NPY_DOUBLE)
    if job.stride != array.descr.itemsize:
        return False
    if ufunc is add:
        return is_float or array.descr.type_num == cnp.NPY_BOOL
    return is_float and ufunc in KEEP_NANS and job.outer == 1 and (
        job.inner * array.descr.itemsize <= SHORT_ROW
    )


cdef uint64_t axes_in(axis, int rank) except? 0:
    """A bit for each, or 0 if NumPy might object."""
    cdef uint64_t axes = 0
    cdef int number
    for each in range(rank) if axis is None else axis if type(axis) is tuple else (axis,):
        number = axis_of(each, rank)
        if number < 0 or axes >> number & 1:
            return 0
        axes |= <uint64_t>1 << number
    return axes


cdef bint group_axes(Job* job, cnp.ndarray array, uint64_t reduced) noexcept:
    """Follows the walk's order, which is by falling stride. False if that leaves it in doubt."""
    cdef npy_intp stride, passed = -1
    cdef int axis, found
    job.outer = job.kept = job.inner = 1
    while True:
        found = -1
        for axis in range(array.ndim):
            stride = magnitude(array.strides[axis])
            if array.shape[axis] > 1 and (passed < 0 or stride < passed):
                if found < 0 or stride > magnitude(array.strides[found]):
                    found = axis
        if found < 0:
            return passed > 0 and job.outer * job.kept * job.inner == cnp.PyArray_SIZE(array)
        passed, job.stride = magnitude(array.strides[found]), array.strides[found]
        if job.kept == 1 and reduced >> found & 1:
            job.outer *= array.shape[found]
        elif job.inner == 1 and not reduced >> found & 1:
            job.kept *= array.shape[found]
        else:
            job.inner *= array.shape[found]


cdef Walk start_reduction(cnp.ndarray array, tuple dtypes, uint64_t reduced, bint keepdims):
    cdef int[MAX_AXES] axes
    cdef int axis, place = 0
    for axis in range(array.ndim):
        axes[axis] = place
        if reduced >> axis & 1:
            axes[axis] = REDUCED + (place if keepdims else -1)
        place += keepdims or not reduced >> axis & 1
    cdef unsigned[2] uses
    uses[0] = NPY_ITER_READWRITE | NPY_ITER_ALIGNED | NPY_ITER_ALLOCATE | NPY_ITER_NO_SUBTYPE
    uses[1] = NPY_ITER_READONLY | NPY_ITER_ALIGNED | NPY_ITER_NO_BROADCAST
    cdef unsigned flags = NPY_ITER_DONT_NEGATE_STRIDES
    return start_walk([None, array], dtypes, uses, flags, axes, buffer_size())


cdef bint split(
    Job* job, ufunc, Walk walk, cnp.ndarray array, cnp.ndarray result, uint64_t reduced
) except -1:
    cdef int number = result.descr.type_num
    cdef bint is_float = number == cnp.NPY_FLOAT or number == cnp.NPY_DOUBLE
    cdef bint is_direct = (
        cnp.PyArray_ISALIGNED(array) and cnp.PyArray_EquivTypes(array.descr, result.descr)
    )
    cdef npy_intp step = COLUMNS_STEP // job.itemsize
    job.items = cnp.PyArray_BYTES(array)
    if job.outer == 1:
        return job.inner > 1 and by_kept(job, walk, 1)
    if job.kept == 1 and is_float and ufunc is add:
        return by_runs(job, walk, is_direct)
    if job.inner > 1 and job.kept * job.inner >= 2 * GRAIN:
        return by_kept(job, walk, even_part(job, 1, walk.threads))
    if (number < cnp.NPY_FLOAT or is_float and ufunc in KEEP_NANS) and (
        cnp.PyArray_NBYTES(result) <= SMALL_RESULT
    ):
        return by_totals(job, walk, array, result, reduced)
    if job.inner > 1 or walk.shape[0] != job.kept or walk.call_size < job.kept:
        return False
    cdef npy_intp part = max(even_part(job, step, walk.threads), WORTH_A_SEEK // job.itemsize)
    return job.kept // part > 1 and by_kept(job, walk, part)


cdef inline npy_intp even_part(const Job* job, npy_intp step, size_t threads) noexcept:
    """One part for each thread, since each part is a pass over all of the outer axes."""
    return max(job.kept // <npy_intp>threads // step, 1) * step


# Each thread has some of the results, and makes NumPy's calls for them.

cdef bint by_kept(Job* job, Walk walk, npy_intp part) except -1:
    job.part, job.parts = part, job.kept // part
    return is_quiet(share(reduce_kept, job, job.parts, walk.threads))


cdef inline npy_intp part_start(const Job* job, size_t part) noexcept nogil:
    return job.kept if part == job.parts else <npy_intp>part * job.part


cdef void reduce_kept(void* context, size_t worker, size_t begin, size_t end) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef Cursor* cursor = &job.cursors[worker]
    cdef npy_intp outer
    for outer in range(job.outer):
        seek(
            cursor,
            (outer * job.kept + part_start(job, begin)) * job.inner,
            (outer * job.kept + part_start(job, end)) * job.inner,
        )
        while True:
            take_in(
                &job.loop, cursor.data[0], cursor.strides[0], cursor.data[1], cursor.strides[1],
                cursor.count[0],
                job.itemsize if not job.has_identity and is_first_visit(cursor.iterator, 0) else 0,
            )
            if not cursor.advance(cursor.iterator):
                break


# A whole sum of floats. NumPy adds up its calls in turn, and within a call it adds by halves.

cdef bint by_runs(Job* job, Walk walk, bint is_direct) except -1:
    job.cuts = walk.cuts(inside_calls=False)
    cdef bint halves = job.cuts.units == 1
    # One call may still be of a buffer, if the program has made those as large as the array.
    if halves and not (is_direct and walk.rank == 1) or walk.call_size < PAIRWISE_BLOCK:
        return False
    job.parts = 1 if halves else job.cuts.units
    while halves and job.parts < 16 * walk.threads and job.outer // job.parts >= 4 * PAIRWISE_BLOCK:
        job.parts *= 2
    cdef bytearray partials = bytearray(job.parts * job.itemsize)
    job.partials = partials
    if job.itemsize == 4:
        return sum_runs(job, <float*>job.partials, halves, walk.threads)
    return sum_runs(job, <double*>job.partials, halves, walk.threads)


cdef bint sum_runs(Job* job, Float* sums, bint halves, size_t threads) noexcept:
    cdef size_t index, count = job.parts
    for index in range(count):
        sums[index] = -0.0  # Adding to it changes nothing.
    if share(sum_halves if halves else sum_calls, job, count, threads) != 0:
        return False
    while halves and count > 1:
        count //= 2
        for index in range(count):
            sums[index] = sums[2 * index]
            if not add_to(&sums[index], sums[2 * index + 1]):
                return False
    for index in range(count):
        if not add_to(<Float*>job.result, sums[index]):
            return False
    return True


cdef inline bint add_to(Float* total, Float item) noexcept:
    """False if the sum is an error, or depends on which operand a compiler puts first."""
    cdef Float before = total[0]
    total[0] += item
    if before != before and item != item:
        return not memcmp(&before, &item, sizeof(Float))
    return isfinite(total[0]) or before != before or item != item or total[0] in (before, item)


cdef void sum_halves(void* context, size_t worker, size_t begin, size_t end) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef npy_intp first, count, half
    cdef size_t part, bit
    for part in range(begin, end):
        first, count, bit = 0, job.outer, job.parts // 2
        while bit != 0:
            half = count // 2 // 8 * 8
            first, count = (first + half, count - half) if part & bit else (first, half)
            bit //= 2
        fold(
            &job.loop, job.partials + part * job.itemsize, 0, job.items + first * job.stride,
            job.stride, count,
        )


cdef void sum_calls(void* context, size_t worker, size_t begin, size_t end) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef Cursor* cursor = &job.cursors[worker]
    cdef char* total = job.partials + begin * job.itemsize
    seek(cursor, start_of(&job.cuts, begin), start_of(&job.cuts, end))
    while True:
        fold(&job.loop, total, 0, cursor.data[1], cursor.strides[1], cursor.count[0])
        total += job.itemsize
        if not cursor.advance(cursor.iterator):
            return


# Integers, and the extremes of floats, come out the same in any order. Each thread keeps totals.

cdef bint by_totals(
    Job* job, Walk walk, cnp.ndarray array, cnp.ndarray result, uint64_t reduced
) except -1:
    cdef size_t worker, nbytes = cnp.PyArray_NBYTES(result)
    cdef npy_intp count = cnp.PyArray_SIZE(result)
    if not job.has_identity:  # An extreme may see an item twice.
        firsts = [slice(1 if reduced >> axis & 1 else None) for axis in range(array.ndim)]
        cnp.PyArray_CopyAnyInto(result, array[tuple(firsts)])
    job.partial_nbytes = round_up(nbytes, LINE) + LINE
    job.partials = walk.scratch(walk.threads, job.partial_nbytes)
    for worker in range(walk.threads):
        memcpy(job.partials + worker * job.partial_nbytes, job.result, nbytes)
    cdef npy_intp slab = job.kept * job.inner  # NumPy's buffers cannot be entered within one.
    job.cuts.period, job.cuts.step = walk.size, (GRAIN + slab - 1) // slab * slab
    job.cuts.units = job.cuts.steps = max(walk.size // job.cuts.step, 1)
    if share(reduce_to_totals, job, job.cuts.units, walk.threads) != 0:
        return False
    for worker in range(walk.threads):
        fold(
            &job.combine, job.result, job.itemsize, job.partials + worker * job.partial_nbytes,
            job.itemsize, count,
        )
    if result.descr.type_num == cnp.NPY_FLOAT:
        return is_settled(job, <float*>job.result, count, walk.threads)
    if result.descr.type_num == cnp.NPY_DOUBLE:
        return is_settled(job, <double*>job.result, count, walk.threads)
    return True


cdef void reduce_to_totals(void* context, size_t worker, size_t begin, size_t end) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef Cursor* cursor = &job.cursors[worker]
    cdef char* totals = job.partials + worker * job.partial_nbytes
    seek(cursor, start_of(&job.cuts, begin), start_of(&job.cuts, end))
    while True:
        fold(
            &job.loop, totals + (cursor.data[0] - job.result), cursor.strides[0], cursor.data[1],
            cursor.strides[1], cursor.count[0],
        )
        if not cursor.advance(cursor.iterator):
            return


cdef bint is_settled(Job* job, const Float* extremes, npy_intp count, size_t threads) noexcept:
    """The order decides among NaNs, and between the two zeros."""
    cdef bint has_zero = False
    cdef npy_intp index
    for index in range(count):
        if extremes[index] != extremes[index]:
            return False
        has_zero |= extremes[index] == 0
    job.in_doubt = False
    if has_zero:
        share(find_negative_zero, job, job.cuts.units, threads)
    return not job.in_doubt


cdef void find_negative_zero(void* context, size_t worker, size_t begin, size_t end) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef Cursor* cursor = &job.cursors[worker]
    cdef bint found = False
    cdef npy_intp index, stride
    cdef char* items
    seek(cursor, start_of(&job.cuts, begin), start_of(&job.cuts, end))
    while True:
        items, stride = cursor.data[1], cursor.strides[1]
        if job.itemsize == 4:
            for index in range(cursor.count[0]):
                found |= (<uint32_t*>(items + index * stride))[0] == <uint32_t>1 << 31
        else:
            for index in range(cursor.count[0]):
                found |= (<uint64_t*>(items + index * stride))[0] == <uint64_t>1 << 63
        if not cursor.advance(cursor.iterator):
            break
    if found:
        store_flag(&job.in_doubt, True)
