"""Reduces the rows or the columns of a matrix, where an iterator would cost more than the work."""

cimport numpy as cnp
from libc.string cimport memcpy
from numpy cimport npy_intp

from mxstore.hooks.numpy.threads.copies cimport table_type
from mxstore.hooks.numpy.threads.loops cimport take_in
from mxstore.hooks.numpy.threads.sharing cimport is_quiet, share
from mxstore.hooks.numpy.threads.walks cimport buffer_size
from mxstore.kernels.levels cimport BOOL, FLOAT64, INT64, ColumnsKernel, RowsKernel, kernels
from mxstore.system.atomics cimport load_flag, store_flag
from mxstore.system.bits cimport trailing_zeros
from mxstore.system.floats cimport FE_TONEAREST, fegetround

import numpy as np

cnp.import_array()

cdef enum:
    WIDE_COLUMNS = 4096   # Bytes. Threads that shared narrower rows would each fetch all of them.
    TILE = 16384          # Bytes of results that stay in the first-level cache.
    FIRST_LOOK = 4        # Rows are searched for a NaN after so many, and then ever less often...
    ROWS_PER_LOOK = 256   # ...down to this, so that little is added twice.


cdef struct Job:
    Loop loop
    bint has_identity
    char* result
    char* items
    npy_intp result_width
    npy_intp item_width
    npy_intp rows
    npy_intp columns
    npy_intp row_stride
    npy_intp column_stride
    RowsKernel rows_kernel
    # For columns, which may be those of each matrix in a stack
    ColumnsKernel columns_kernel  # Or NULL.
    npy_intp matrix_stride
    npy_intp part   # So many make an item of the job. The last of a matrix takes the rest.
    npy_intp parts  # In each matrix.
    char* tiles
    bint in_doubt   # Atomic.


cdef object add = np.add, maximum = np.maximum, minimum = np.minimum


cdef Outcome reduce_matrix(ufunc, const Loop* loop, Walk walk, size_t threads) except *:
    cdef cnp.ndarray result = walk.operand(0), array = walk.operand(1)
    if walk.rank not in (2, 3) or not cnp.PyArray_ISBEHAVED_RO(array):
        return UNSUITED
    cdef Job job
    job.loop, job.result, job.items = loop[0], walk.origin_of(0), walk.origin_of(1)
    job.has_identity, job.in_doubt = ufunc.identity is not None, False
    job.result_width, job.item_width = result.descr.itemsize, array.descr.itemsize
    job.rows, job.row_stride = walk.shape[1], walk.strides_on(1)[1]
    job.columns, job.column_stride = walk.shape[0], walk.strides_on(0)[1]
    cdef int given = table_type(array.descr), made = table_type(result.descr)
    cdef bint has_kernels = (
        job.column_stride == job.item_width and max(given, made) <= FLOAT64
        and fegetround() == FE_TONEAREST
    )
    cdef size_t count
    if walk.strides_on(0)[0] == 0:
        job.rows_kernel = rows_kernel_for(&job, ufunc, given, made) if has_kernels else NULL
        if walk.rank != 2 or job.rows_kernel == NULL or walk.strides_on(1)[0] == 0:
            return UNSUITED
        return DONE if share(reduce_rows, &job, job.rows, threads) == 0 else IN_DOUBT
    job.columns_kernel = kernels.sum_columns[given][made] if has_kernels and ufunc is add else NULL
    if walk.strides_on(1)[0] != 0 or walk.rank == 3 and walk.strides_on(2)[0] == 0:
        return UNSUITED
    count = cut_columns(&job, walk, threads)
    if job.columns_kernel == NULL and (given != made or walk.rank == 3 or count < 2):
        return UNSUITED
    job.tiles = walk.scratch(threads, 2 * TILE)
    if not is_quiet(share(reduce_columns, &job, count, threads)) or job.in_doubt:
        return IN_DOUBT
    return DONE


# Rows

cdef RowsKernel rows_kernel_for(const Job* job, ufunc, int given, int made) except? NULL:
    if given == BOOL:
        return kernels.sum_rows[given] if ufunc is add and made == INT64 else NULL
    if given != made or job.columns > buffer_size():  # NumPy might take a longer row in parts.
        return NULL
    if ufunc is add:
        return kernels.sum_rows[given]
    if job.columns * job.item_width > SHORT_ROW:
        return NULL
    if ufunc is maximum:
        return kernels.max_rows[given]
    return kernels.min_rows[given] if ufunc is minimum else NULL


cdef void reduce_rows(void* context, size_t worker, size_t begin, size_t end) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef npy_intp done, row = begin, misses = 0
    while row < <npy_intp>end:
        done = job.rows_kernel(
            job.result + row * job.result_width, job.items + row * job.row_stride, job.row_stride,
            end - row, job.columns,
        )
        row += done
        # Where it fails row after row, as among many NaNs, it is tried less and less often.
        misses = 1 if done != 0 else misses + 1
        for _ in range(min(misses, <npy_intp>end - row)):
            take_in(
                &job.loop, job.result + row * job.result_width, 0, job.items + row * job.row_stride,
                job.item_width, job.columns, 0 if job.has_identity else job.item_width,
            )
            row += 1


# Columns

cdef size_t cut_columns(Job* job, Walk walk, size_t threads) noexcept:
    """Returns the number of the job's items. Each is a pass over all rows, so they are few."""
    cdef npy_intp matrices = walk.shape[2] if walk.rank == 3 else 1
    cdef npy_intp step = COLUMNS_STEP // job.result_width
    job.matrix_stride = walk.strides_on(2)[1] if walk.rank == 3 else 0
    job.part = max(job.columns // <npy_intp>threads // step * step, WIDE_COLUMNS // job.item_width)
    job.parts = max(job.columns // job.part, 1)
    return matrices * job.parts


cdef void reduce_columns(void* context, size_t worker, size_t begin, size_t end) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef npy_intp item, matrix, part, first, last, width, tile = TILE // job.result_width
    for item in range(<npy_intp>begin, <npy_intp>end):
        matrix, part = item // job.parts, item % job.parts
        first = part * job.part
        last = job.columns if part == job.parts - 1 else first + job.part
        while first < last and not load_flag(&job.in_doubt):
            width = tile if last - first >= tile + tile // 2 else last - first
            reduce_tile(
                job, job.tiles + worker * 2 * TILE,
                job.result + (matrix * job.columns + first) * job.result_width,
                job.items + matrix * job.matrix_stride + first * job.column_stride, width,
            )
            first += width


cdef void reduce_tile(
    Job* job, char* totals, char* result, char* items, npy_intp width
) noexcept nogil:
    """`totals` is the thread's own. In the result, they would share lines with another's."""
    cdef npy_intp row, done = 0, nbytes = width * job.result_width
    if job.columns_kernel != NULL:
        done = add_rows(job, totals, result, items, width)
    if done == job.rows:
        return
    if job.item_width != job.result_width:  # NumPy's loop would need the items cast.
        store_flag(&job.in_doubt, True)
        return
    memcpy(totals, result, nbytes)
    for row in range(done, job.rows):
        take_in(
            &job.loop, totals, job.result_width, items + row * job.row_stride, job.column_stride,
            width, 0 if job.has_identity or row != 0 else job.item_width,
        )
    memcpy(result, totals, nbytes)


cdef npy_intp add_rows(
    const Job* job, char* totals, char* result, char* items, npy_intp width
) noexcept nogil:
    """Returns how many rows are in the result. Only NumPy's loop can tell a NaN's payload."""
    cdef npy_intp count, row = 0
    memcpy(totals, result, width * job.result_width)
    while row < job.rows:
        count = min(job.rows - row, max(3 * row, <npy_intp>FIRST_LOOK), <npy_intp>ROWS_PER_LOOK)
        job.columns_kernel(totals, items + row * job.row_stride, job.row_stride, count, width)
        if job.item_width != 1 and kernels.has_nan[trailing_zeros(job.result_width)](totals, width):
            break
        memcpy(result, totals, width * job.result_width)
        row += count
    return row
