"""Picks the two sides of a box that one kernel can do, and loops over the rest."""

from libc.string cimport memcpy, memset

from mxstore.kernels.dispatch cimport PlaneKernel
from mxstore.system.bits cimport trailing_zeros

cdef enum:
    WORTH_A_CALL = 8  # A side shorter than this is better looped over from outside.


cdef struct Call:
    PlaneKernel kernel
    ptrdiff_t to_stride
    ptrdiff_t from_stride
    size_t first
    size_t second


cdef void permute(
    const Kernels* kernels, char* to, const char* source, Box* box, size_t width, bint to_cache
) noexcept nogil:
    # A run that is contiguous on both sides is one wide element.
    if box.rank != 0 and box.sides[0].to_stride == box.sides[0].from_stride == <ptrdiff_t>width:
        width *= take_side(box, 0).length
    if box.rank == 0:
        memcpy(to, source, width)
        return
    cdef Call call = Call(NULL, 0, 0, 0, 0)
    cdef Side rows, columns
    cdef int index = contiguous_in_source(box, width)
    if index > 0:
        rows = take_side(box, index)
        columns = take_side(box, 0)
        if rows.from_stride < 0:
            to += <ptrdiff_t>(rows.length - 1) * rows.to_stride
            source += <ptrdiff_t>(rows.length - 1) * rows.from_stride
            rows.to_stride = -rows.to_stride
        call = Call(NULL, rows.to_stride, columns.from_stride, rows.length, columns.length)
        call.kernel = kernels.transpose[trailing_zeros(width)]
        if width == 3:
            call.kernel = kernels.transpose_pixels
    if to_cache:
        sort_by_source(box)
    if index <= 0:
        rows = take_side(box, first_long_side(box))
        call = Call(kernels.pieces, rows.to_stride, rows.from_stride, rows.length, width)
    cdef size_t[MAX_RANK] position
    memset(position, 0, box.rank * sizeof(size_t))
    while True:
        call.kernel(to, call.to_stride, source, call.from_stride, call.first, call.second)
        if not advance(box, position, &to, &source):
            return


cdef int contiguous_in_source(const Box* box, size_t width) noexcept nogil:
    """The side that a transpose would pair with the first, or 0."""
    cdef int index
    if width in (1, 2, 3, 4, 8, 16) and box.sides[0].to_stride == <ptrdiff_t>width:
        for index in range(box.rank):
            if magnitude(box.sides[index].from_stride) == width:
                return index if box.sides[0].from_stride != 0 else 0
    return 0


cdef int first_long_side(const Box* box) noexcept nogil:
    cdef int index, longest = 0
    for index in range(box.rank):
        if box.sides[index].length >= WORTH_A_CALL:
            return index
        if box.sides[index].length > box.sides[longest].length:
            longest = index
    return longest


cdef void sort_by_source(Box* box) noexcept nogil:
    cdef int index, place
    cdef Side side
    for index in range(1, box.rank):
        side = box.sides[index]
        place = index
        while place > 0 and (
            magnitude(box.sides[place - 1].from_stride) > magnitude(side.from_stride) > 0
        ):
            box.sides[place] = box.sides[place - 1]
            place -= 1
        box.sides[place] = side


cdef Side take_side(Box* box, int place) noexcept nogil:
    cdef Side side = box.sides[place]
    cdef int index
    box.rank -= 1
    for index in range(place, box.rank):
        box.sides[index] = box.sides[index + 1]
    return side
