# A copy, cut into blocks that fit in the cache and have long runs in both operands.
#
# A block is first permuted into a stage, which is laid out as the destination is. Its runs are
# then converted and written out. Where one of the two halves would do nothing, it is left out.
# Where the permutation would read the source in small scattered parts, the block is packed first,
# and then goes through the stage in strips, which stay in the first-level cache.
#
# A transpose takes none of these steps if the kernels can do it a cache line at a time: in bands
# that stream (simd/bands.h), or else in squares (simd/squares.h).

from libc.stddef cimport ptrdiff_t
from libc.stdint cimport uint8_t

from mxstore.kernels.conversions cimport Conversion
from mxstore.kernels.levels cimport Kernels
from mxstore.kernels.permute cimport MAX_RANK

cdef enum:
    DST = 0
    SRC = 1
    SCALE = 2
    OFFSET = 3
    OPERANDS = 4
    CHUNK = 4096  # Bytes in each of the two buffers, first in the scratch, that conversions use.


cdef struct Axis:
    size_t length
    ptrdiff_t[OPERANDS] strides
    size_t extent  # Planned: its length within a block.
    size_t strip   # Planned: its length within a strip, or a block that has none.
    size_t packed  # Planned: its stride in the pack, in bytes.
    size_t staged  # Planned: its stride in a stage, in elements.


cdef struct Plan:
    # Given
    const Kernels* kernels
    Conversion conversion
    int operands                # 2, or 4 with a scale and an offset.
    char* bases[OPERANDS]
    size_t[OPERANDS] widths     # Bytes per element: 1, 2, 4, 8 or 16.
    int rank
    size_t job_nbytes           # Written by a larger job that this is a part of, or 0.

    # Planned
    size_t nbytes               # Written.
    size_t blocks
    uint8_t[MAX_RANK] block_order  # The axes, from the one along which blocks follow each other.
    bint streams
    size_t scratch_nbytes       # For each thread.
    char* scratch
    size_t errors               # Atomic. Those of the conversion that the last run met.
    int row_axis                # For bands and squares, the source's contiguous axis. Else 0.
    int next_row_axis           # For squares, one that goes on where that is short. Else 0.

    # Planned, unless it goes in bands or squares
    int run_axes                # How many of the first axes make up one run of the destination.
    bint permutes_directly      # Straight into the destination.
    bint stages                 # The source. A scale and an offset are always staged.
    bint packs                  # The source goes by way of a pack, mostly as it lies.
    uint8_t[MAX_RANK] pack_order   # The axes, from the fastest in the pack.
    size_t pack_at
    size_t[OPERANDS] stage_at   # Offsets into the scratch.

    # Given, and after planning by rising stride in the destination. They come last, so that a
    # plan can be kept without those that it does not use.
    Axis[MAX_RANK] axes


# Takes the given fields, for operands that are not empty and do not overlap. Returns False if
# elements of the destination may overlap one another, which makes the order of writing matter.
cdef bint make_plan(Plan* plan) noexcept nogil
# Whether so many bytes are better written past the cache.
cdef bint is_streamed(size_t nbytes) noexcept nogil
