"""Looks for NaNs. Without them, the basic operations give the same bits by any instructions."""

from libc.stddef cimport ptrdiff_t
from libc.string cimport memmove

from mxstore.hooks.numpy.threads.boxes cimport cut_first_side, go_to, read_box, volume_of
from mxstore.hooks.numpy.threads.sharing cimport share, threads_for
from mxstore.kernels.levels cimport TestKernel, kernels
from mxstore.kernels.permute cimport MAX_RANK, Box, Side, advance
from mxstore.system.atomics cimport load_flag, store_flag
from mxstore.system.bits cimport trailing_zeros

cnp.import_array()

cdef enum:
    PIECE = 4096  # Bytes.
    GIL_FREE_PIECES = 16


cdef struct Search:
    const char* data
    size_t width
    Side row
    Box pieces
    bint found  # Atomic.


cdef bint has_nan(cnp.ndarray array) noexcept:
    if not cnp.PyArray_ISFLOAT(array):
        return False
    cdef Search job
    job.data, job.width, job.found = cnp.PyArray_BYTES(array), cnp.PyArray_ITEMSIZE(array), False
    read_box(&job.pieces, array, array, -1)
    while job.pieces.rank > 1 and job.pieces.sides[0].from_stride == 0:  # These sort first.
        job.pieces.rank -= 1
        memmove(job.pieces.sides, job.pieces.sides + 1, job.pieces.rank * sizeof(Side))
    job.row = cut_first_side(&job.pieces, PIECE // job.width)
    cdef size_t count = volume_of(&job.pieces)
    if count < GIL_FREE_PIECES:
        search_pieces(&job, 0, 0, count)
    else:
        share(search_pieces, &job, count, threads_for(cnp.PyArray_NBYTES(array)))
    return job.found


cdef void search_pieces(void* context, size_t worker, size_t begin, size_t end) noexcept nogil:
    cdef Search* job = <Search*>context
    cdef TestKernel test = kernels.has_nan[trailing_zeros(job.width)]
    cdef size_t[MAX_RANK] position
    cdef char[PIECE] gathered
    cdef char* same = <char*>job.data
    cdef const char* items = job.data
    cdef size_t count, extent = PIECE // job.width
    cdef bint is_spaced = job.row.from_stride != <ptrdiff_t>job.width
    go_to(&job.pieces, begin, position, &same, &items)
    while begin < end and not load_flag(&job.found):
        count = min(extent, job.row.length - position[0] * extent)
        if is_spaced:
            kernels.pieces(gathered, job.width, items, job.row.from_stride, count, job.width)
        if test(<const char*>gathered if is_spaced else items, count):
            store_flag(&job.found, True)
        advance(&job.pieces, position, &same, &items)
        begin += 1
