# A copy, reduced to a nest of loops over two-dimensional blocks.

from libc.stddef cimport ptrdiff_t

from mxstore.kernels.dispatch cimport Kernels, RunKernel

cdef enum:
    MAX_RANK = 64
    MAX_LOOPS = 66
    STAGE = 4096  # Bytes in each of the two buffers, at the start of the scratch, that casts use.


cdef struct Axis:
    size_t length
    ptrdiff_t dst_stride
    ptrdiff_t src_stride


cdef struct Plan:
    # Given
    char* dst
    const char* src
    size_t dst_width        # Bytes per element: 1, 2, 4, 8 or 16.
    size_t src_width
    RunKernel cast          # NULL if the types are the same.
    const Kernels* kernels
    int rank
    Axis[MAX_LOOPS] loops   # The operands' axes; after planning, the loops, innermost first.

    # Planned
    Axis columns            # The axis that is fastest in dst. loops[0] steps over its blocks.
    Axis rows               # The block's other axis, and loops[1] steps over its blocks.
    size_t block_columns
    size_t block_rows
    size_t blocks
    size_t nbytes           # Written.
    bint transposes         # Rows are contiguous in src, and columns in dst.
    bint streams
    size_t scratch_stride   # Of a transposed block's rows in the scratch; 0 to write directly.
    size_t scratch_nbytes   # For each thread.
    char* scratch


# Takes the given fields, for operands that are not empty and do not overlap. Returns False if
# elements of dst may overlap one another, which makes the order of writing matter.
cdef bint make_plan(Plan* plan) noexcept nogil


cdef inline bint is_run(const Plan* plan, const Axis* axis) noexcept nogil:
    """Whether both operands are contiguous along `axis`."""
    return (
        axis.dst_stride == <ptrdiff_t>plan.dst_width
        and axis.src_stride == <ptrdiff_t>plan.src_width
    )
