# The axes of an array, or of two with one shape, for work that may visit them in any order.

cimport numpy as cnp
from libc.stddef cimport ptrdiff_t

from mxstore.kernels.permute cimport Box, Side, add_side, magnitude


cdef inline void read_box(Box* box, cnp.ndarray to, cnp.ndarray source, int skipped) noexcept:
    """By rising stride in the source, merged where both allow it, and without the skipped axis."""
    cdef int axis, place, count = 0
    cdef Side side
    for axis in range(source.ndim):
        if axis != skipped:
            side, place = Side(source.shape[axis], to.strides[axis], source.strides[axis]), count
            while place > 0 and (
                magnitude(box.sides[place - 1].from_stride) > magnitude(side.from_stride)
            ):
                box.sides[place] = box.sides[place - 1]
                place -= 1
            box.sides[place] = side
            count += 1
    box.rank = 0
    for place in range(count):
        add_side(box, box.sides[place])
    if box.rank == 0:
        box.rank, box.sides[0] = 1, Side(1, 0, 0)


cdef inline Side cut_first_side(Box* box, size_t extent) noexcept:
    """Makes the first side step over pieces of that extent, and returns it as it was."""
    cdef Side whole = box.sides[0]
    cdef ptrdiff_t step = extent
    box.sides[0] = Side(
        (whole.length + extent - 1) // extent, whole.to_stride * step, whole.from_stride * step
    )
    return whole


cdef inline size_t volume_of(const Box* box) noexcept:
    cdef size_t volume = 1
    cdef int index
    for index in range(box.rank):
        volume *= box.sides[index].length
    return volume


cdef inline void go_to(
    const Box* box, size_t element, size_t* position, char** to, const char** source
) noexcept nogil:
    """From the box's first element, so that `advance` can go on from there."""
    cdef int index
    for index in range(box.rank):
        position[index] = element % box.sides[index].length
        element //= box.sides[index].length
        to[0] += <ptrdiff_t>position[index] * box.sides[index].to_stride
        source[0] += <ptrdiff_t>position[index] * box.sides[index].from_stride
