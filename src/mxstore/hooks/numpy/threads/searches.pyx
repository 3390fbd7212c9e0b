"""`searchsorted` and `interp`. In a table that really is sorted, every search finds one place."""

cimport numpy as cnp
from libc.math cimport isnan
from libc.stdint cimport int32_t, int64_t
from numpy cimport npy_intp

from mxstore.hooks.numpy.threads.arrays cimport is_contiguous, is_plain, new_array
from mxstore.hooks.numpy.threads.copies cimport cast_quietly
from mxstore.hooks.numpy.threads.sharing cimport SORTING_COST, share, threads_for
from mxstore.system.atomics cimport store_flag

import os

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    cnp.dtype PyArray_PromoteTypes(cnp.dtype, cnp.dtype)


cdef enum:
    ABREAST = 32     # Searches that go step by step together, so that none waits for its loads.
    NEAR = 64
    LONG_TABLE = 8   # Times the keys. Checking its order would then cost more than is saved.

ctypedef fused Key:
    int32_t
    int64_t
    float
    double

cdef cnp.dtype INTP = cnp.PyArray_DescrFromType(cnp.NPY_INTP)
cdef cnp.dtype DOUBLE = cnp.PyArray_DescrFromType(cnp.NPY_DOUBLE)
# Elsewhere, NumPy's compiler may have fused a product and a sum.
cdef bint ROUNDS_ALIKE = os.uname().machine == "x86_64"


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
    if not (ROUNDS_ALIKE and is_worth_searching(xp, x) and is_plain(fp)):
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
    job.values, job.passes_equals = <double*>values.data, True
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


cdef inline void search(
    npy_intp* places, const Key* table, npy_intp first, npy_intp length, const Key* keys,
    npy_intp count, bint passes_equals,
) noexcept nogil:
    """Without branches, which random keys would mispredict. A NaN passes everything."""
    cdef npy_intp index, step
    cdef Key item
    for index in range(count):
        places[index] = first
    while length != 0:
        step = max(length // 2, 1)
        length -= step
        for index in range(count):
            item = table[places[index] + step - 1]
            places[index] += step & -<npy_intp>(
                not keys[index] < item if passes_equals else not item >= keys[index]
            )


cdef inline void search_near(
    npy_intp* places, const Job* job, npy_intp guess, const Key* keys, npy_intp count
) noexcept nogil:
    """Keys often come in order. A short way from the last place found then holds all of them."""
    cdef const Key* table = <Key*>job.table
    cdef npy_intp index, first = guess - 1, length = NEAR
    cdef bint are_near = 0 <= first and first + length < job.length
    for index in range(count if are_near else 0):
        if not table[first] < keys[index] < table[first + length]:
            are_near = False
            break
    if not are_near:
        first, length = 0, job.length
    if job.passes_equals:
        search(places, table, first, length, keys, count, True)
    else:
        search(places, table, first, length, keys, count, False)


cdef void search_range(const Job* job, const Key* keys, size_t at, size_t end) noexcept nogil:
    cdef npy_intp* places = <npy_intp*>job.result
    cdef npy_intp count, guess = 0
    while at < end:
        count = min(end - at, <size_t>ABREAST)
        search_near(places + at, job, guess, keys + at, count)
        guess = places[at + count - 1] - 1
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
    cdef const double* keys
    cdef npy_intp[ABREAST] places
    cdef npy_intp index, count, guess = 0
    while begin < end:
        keys, count = <double*>job.keys + begin, min(end - begin, <size_t>ABREAST)
        search_near(&places[0], job, guess, keys, count)
        guess = places[count - 1] - 1
        for index in range(count):
            (<double*>job.result)[begin + index] = value_at(job, keys[index], places[index] - 1)
        begin += count


cdef inline double value_at(Job* job, double key, npy_intp below) noexcept nogil:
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
    if isnan(value):  # NumPy then tries from the other end.
        store_flag(&job.failed, True)
    return value
