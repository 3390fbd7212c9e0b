"""`searchsorted` and `interp`. In a table that really is sorted, every search finds one place."""

cimport numpy as cnp
from libc.math cimport isnan
from libc.stdint cimport int32_t, int64_t
from numpy cimport npy_intp

from mxstore.hooks.numpy.threads.arrays cimport is_contiguous, is_plain, new_array
from mxstore.hooks.numpy.threads.copies cimport cast_quietly
from mxstore.hooks.numpy.threads.sharing cimport SORTING_COST, share, threads_for
from mxstore.system.atomics cimport store_flag

import numpy as np

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    cnp.dtype PyArray_PromoteTypes(cnp.dtype, cnp.dtype)


cdef enum:
    ABREAST = 32     # Searches that go step by step together, so that none waits for its loads.
    NEAR = 12        # Items of the table that are tried in turn before it is halved.
    LONG_TABLE = 2   # Times the keys. Checking its order would then cost more than is saved.

ctypedef fused Key:
    int32_t
    int64_t
    float
    double

cdef cnp.dtype INTP = cnp.PyArray_DescrFromType(cnp.NPY_INTP)
cdef cnp.dtype DOUBLE = cnp.PyArray_DescrFromType(cnp.NPY_DOUBLE)
cdef bint rounds_alike = True  # Until it is checked, below.


cdef struct Job:
    int type
    bint passes_equals
    const char* table
    npy_intp length
    const char* keys
    char* result
    # For `interp`
    const double* values
    double left
    double right
    bint failed  # Atomic.


def searchsorted(cnp.ndarray table, /, v, side="left", sorter=None):
    if sorter is not None or type(side) is not str or side not in ("left", "right"):
        return NotImplemented
    if not is_worth_searching(table, v):
        return NotImplemented
    cdef cnp.dtype common = PyArray_PromoteTypes(table.descr, (<cnp.ndarray>v).descr)
    if common.type_num not in (cnp.NPY_INT32, cnp.NPY_INT64, cnp.NPY_FLOAT, cnp.NPY_DOUBLE):
        return NotImplemented
    cdef Job job
    job.type, job.passes_equals = common.type_num, side == "right"
    table = sorted_as(table, common)
    cdef cnp.ndarray keys = None if table is None else contiguous_as(v, common)
    if keys is None:
        return NotImplemented
    return run(&job, search_keys, table, keys, INTP)


def interp(x, xp, fp, left=None, right=None):
    if not (rounds_alike and is_worth_searching(xp, x) and is_plain(fp)):
        return NotImplemented
    if not cnp.PyArray_SAMESHAPE(xp, fp) or len(xp) < 2:
        return NotImplemented
    if not (is_limit(left) and is_limit(right)):
        return NotImplemented
    cdef cnp.ndarray table = sorted_as(xp, DOUBLE), values = contiguous_as(fp, DOUBLE)
    cdef cnp.ndarray keys = None if table is None or values is None else contiguous_as(x, DOUBLE)
    if keys is None:
        return NotImplemented
    cdef Job job
    job.values = <double*>values.data
    job.left = job.values[0] if left is None else left
    job.right = job.values[values.shape[0] - 1] if right is None else right
    return run(&job, interpolate, table, keys, DOUBLE)


cdef inline bint is_limit(value) noexcept:
    return value is None or type(value) is float or type(value) is int


cdef bint is_worth_searching(table, keys) noexcept:
    return is_plain(table) and is_plain(keys) and cnp.PyArray_NDIM(keys) != 0 and (
        cnp.PyArray_NDIM(table) == 1
        and 0 < cnp.PyArray_SIZE(table) <= LONG_TABLE * cnp.PyArray_SIZE(keys)
    )


cdef cnp.ndarray contiguous_as(cnp.ndarray array, cnp.dtype dtype):
    if is_contiguous(array) and cnp.PyArray_EquivTypes(array.descr, dtype):
        return array
    return cast_quietly(array, dtype)


cdef cnp.ndarray sorted_as(cnp.ndarray table, cnp.dtype dtype):
    """None if it has a NaN or is out of order, where NumPy's answer depends on how it searches."""
    table = contiguous_as(table, dtype)
    if table is None:
        return None
    if dtype.type_num == cnp.NPY_DOUBLE:
        return table if is_sorted(<double*>table.data, table.shape[0]) else None
    if dtype.type_num == cnp.NPY_FLOAT:
        return table if is_sorted(<float*>table.data, table.shape[0]) else None
    if dtype.type_num == cnp.NPY_INT32:
        return table if is_sorted(<int32_t*>table.data, table.shape[0]) else None
    return table if is_sorted(<int64_t*>table.data, table.shape[0]) else None


cdef bint is_sorted(const Key* table, npy_intp length) noexcept:
    cdef npy_intp index
    for index in range(length):
        if not table[max(index - 1, 0)] <= table[index]:
            return False
    return True


cdef object run(
    Job* job, void (*function)(void*, size_t, size_t, size_t) noexcept nogil, cnp.ndarray table,
    cnp.ndarray keys, cnp.dtype dtype,
):
    cdef cnp.ndarray result = new_array(dtype, keys.ndim, keys.shape, NULL, False)
    cdef size_t count = cnp.PyArray_SIZE(keys)
    job.table, job.length, job.keys, job.result = table.data, table.shape[0], keys.data, result.data
    job.failed = False
    share(function, job, count, threads_for(SORTING_COST * 8 * count))
    return NotImplemented if job.failed else result


cdef inline bint passes(Key key, Key item, bint passes_equals) noexcept nogil:
    """A NaN passes everything."""
    return not key < item if passes_equals else not item >= key


cdef inline npy_intp search(
    npy_intp* places, const Job* job, npy_intp place, const Key* keys, npy_intp count,
    bint passes_equals,
) noexcept nogil:
    """Takes the place of the key before these, and returns that of the last."""
    cdef const Key* table = <Key*>job.table
    cdef npy_intp index, step, done = 0, length = job.length
    while done < count:  # Keys often come in order, and then each lies just after the last.
        step = 0
        while step < NEAR and place < length and passes(keys[done], table[place], passes_equals):
            place, step = place + 1, step + 1
        if step == NEAR or place != 0 and not passes(keys[done], table[place - 1], passes_equals):
            break
        places[done] = place
        done += 1
    for index in range(done, count):
        places[index] = 0
    while length != 0 and done < count:  # Without branches, which random keys would mispredict.
        step = max(length // 2, 1)
        length -= step
        for index in range(done, count):
            places[index] += step & -<npy_intp>passes(
                keys[index], table[places[index] + step - 1], passes_equals
            )
    return places[count - 1]


cdef void search_range(const Job* job, const Key* keys, size_t at, size_t end) noexcept nogil:
    cdef npy_intp* places = <npy_intp*>job.result
    cdef npy_intp count, place = 0
    while at < end:
        count = min(end - at, <size_t>ABREAST)
        if job.passes_equals:
            place = search(places + at, job, place, keys + at, count, True)
        else:
            place = search(places + at, job, place, keys + at, count, False)
        at += count


cdef void search_keys(void* context, size_t worker, size_t begin, size_t end) noexcept nogil:
    cdef const Job* job = <Job*>context
    if job.type == cnp.NPY_DOUBLE:
        search_range(job, <double*>job.keys, begin, end)
    elif job.type == cnp.NPY_FLOAT:
        search_range(job, <float*>job.keys, begin, end)
    elif job.type == cnp.NPY_INT32:
        search_range(job, <int32_t*>job.keys, begin, end)
    else:
        search_range(job, <int64_t*>job.keys, begin, end)


cdef void interpolate(void* context, size_t worker, size_t begin, size_t end) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef bint failed = False
    cdef const double* keys = <double*>job.keys
    cdef double* results = <double*>job.result
    cdef npy_intp[ABREAST] places
    cdef npy_intp index, count, place = 0
    while begin < end:
        count = min(end - begin, <size_t>ABREAST)
        place = search(&places[0], job, place, keys + begin, count, True)
        for index in range(count):
            results[begin + index] = value_at(job, keys[begin + index], places[index] - 1, &failed)
        begin += count
    if failed:
        store_flag(&job.failed, True)


cdef inline double value_at(
    const Job* job, double key, npy_intp below, bint* failed
) noexcept nogil:
    """`below` is the last point that is not beyond the key."""
    cdef const double* table = <double*>job.table
    cdef const double* values = job.values
    if below < 0:
        return job.left
    if table[below] == key:
        return values[below]
    if below == job.length - 1:
        return key if isnan(key) else job.right
    cdef double slope = (values[below + 1] - values[below]) / (table[below + 1] - table[below])
    cdef double value = slope * (key - table[below]) + values[below]
    failed[0] |= value != value  # NumPy then tries from the other end.
    return value


cdef bint agrees_with_numpy() except -1:
    """It does not if NumPy's compiler has fused the product with the sum."""
    keys = np.sqrt(np.arange(60.0))
    given = keys, np.array([0.1, 2.3, 4.9, 7.1]), np.array([0.7, -1.3, 2.9, -0.1])
    return interp(*given).tobytes() == np._core.multiarray.interp(*given).tobytes()


rounds_alike = agrees_with_numpy()  # NumPy is not patched yet.
