# distutils: libraries = m
"""Runs a plan, block by block."""

from libc.stddef cimport ptrdiff_t
from libc.stdint cimport uintptr_t
from libc.string cimport memcmp, memcpy, memset

from mxstore.kernels.conversions cimport INVALID, OVERFLOW, SCALED_NAN, UNDERFLOW, Conversion
from mxstore.kernels.permute cimport (
    CACHE_TO_CACHE,
    LINE,
    MAX_RANK,
    MEMORY_TO_CACHE,
    MEMORY_TO_MEMORY,
    Box,
    Route,
    Side,
    add_side,
    advance,
    permute,
)
from mxstore.kernels.plan cimport CHUNK, DST, OFFSET, OPERANDS, SCALE, SRC, Axis, Plan
from mxstore.system.atomics cimport atomic_load, atomic_swap_if
from mxstore.system.bits cimport trailing_zeros
from mxstore.system.cpu cimport prefetch
from mxstore.system.floats cimport (
    FE_DIVBYZERO,
    FE_INVALID,
    FE_OVERFLOW,
    FE_UNDERFLOW,
    feraiseexcept,
    float_flags,
    take_float_flags,
)

cdef enum:
    ROWS_AHEAD = 4
    SHORT_RUN = 4096  # Bytes. The hardware prefetches longer ones.


cdef struct Tile:
    char* starts[OPERANDS]
    size_t[MAX_RANK] extents  # Less than the plan's at an edge.


cdef void run_blocks(void* context, size_t worker, size_t begin, size_t end) noexcept nogil:
    cdef Plan* plan = <Plan*>context
    if plan.conversion.errors == 0:
        copy_blocks(plan, worker, begin, end)
        return
    cdef int earlier = take_float_flags()
    copy_blocks(plan, worker, begin, end)
    cdef size_t errors = errors_in(float_flags()) & plan.conversion.errors
    if earlier != 0:
        feraiseexcept(earlier)
    errors = INVALID if errors == SCALED_NAN else errors
    cdef size_t known = atomic_load(&plan.errors)
    while errors & ~known and not atomic_swap_if(&plan.errors, known, known | errors):
        known = atomic_load(&plan.errors)


cdef inline int errors_in(int flags) noexcept nogil:
    return (
        (INVALID if flags & FE_INVALID else 0)
        | (SCALED_NAN if flags & FE_DIVBYZERO else 0)
        | (OVERFLOW if flags & FE_OVERFLOW else 0)
        | (UNDERFLOW if flags & FE_UNDERFLOW else 0)
    )


cdef void copy_blocks(const Plan* plan, size_t worker, size_t begin, size_t end) noexcept nogil:
    cdef char* scratch = plan.scratch + worker * plan.scratch_nbytes
    cdef Tile block, previous
    cdef size_t index
    cdef int operand
    previous.starts[SCALE] = previous.starts[OFFSET] = NULL
    for index in range(begin, end):
        locate(plan, index, &block)
        if plan.row_axis != 0:
            (stream_bands if plan.streams else turn_squares)(plan, &block, scratch)
            continue
        if plan.permutes_directly:
            gather(plan, &block, SRC, NULL)
            continue
        if plan.operands == OPERANDS:
            # One block's channels are usually the next one's too.
            for operand in range(SCALE, OPERANDS):
                if block.starts[operand] != previous.starts[operand] or memcmp(
                    block.extents, previous.extents, plan.rank * sizeof(size_t)
                ):
                    gather(plan, &block, operand, scratch + plan.stage_at[operand])
            previous = block
        if plan.packs:
            pack(plan, &block, scratch + plan.pack_at)
            write_strips(plan, &block, scratch)
            continue
        if plan.stages:
            gather(plan, &block, SRC, scratch + plan.stage_at[SRC])
        write_runs(plan, &block, scratch)
    if plan.streams:
        plan.kernels.fence()


cdef inline void locate(const Plan* plan, size_t index, Tile* block) noexcept nogil:
    cdef const Axis* axis
    cdef size_t count, first
    cdef int turn, place, operand
    memcpy(block.starts, plan.bases, sizeof(block.starts))
    for turn in range(plan.rank):
        place = plan.block_order[turn]
        axis = &plan.axes[place]
        first = 0
        if index != 0:
            count = (axis.length + axis.extent - 1) // axis.extent
            first = index % count * axis.extent
            index //= count
        block.extents[place] = min(axis.extent, axis.length - first)
        for operand in range(plan.operands):
            block.starts[operand] += <ptrdiff_t>first * axis.strides[operand]


cdef inline void stream_bands(const Plan* plan, const Tile* block, char* scratch) noexcept nogil:
    plan.kernels.bands[trailing_zeros(plan.widths[DST])](
        block.starts[DST],
        plan.axes[plan.row_axis].strides[DST],
        block.starts[SRC],
        plan.axes[0].strides[SRC],
        block.extents[plan.row_axis],
        block.extents[0],
        scratch,
    )


cdef inline void turn_squares(const Plan* plan, const Tile* block, char* scratch) noexcept nogil:
    cdef ptrdiff_t* places = <ptrdiff_t*>scratch
    cdef ptrdiff_t step = plan.axes[plan.row_axis].strides[DST]
    cdef ptrdiff_t jump = plan.axes[plan.next_row_axis].strides[DST]
    cdef size_t row, run, count = 0
    for run in range(block.extents[plan.next_row_axis] if plan.next_row_axis != 0 else 1):
        for row in range(block.extents[plan.row_axis]):
            places[count] = run * jump + row * step
            count += 1
    plan.kernels.squares[trailing_zeros(plan.widths[DST])](
        block.starts[DST], places, block.starts[SRC], plan.axes[0].strides[SRC], count,
        block.extents[0],
    )


cdef void gather(const Plan* plan, const Tile* block, int operand, char* stage) noexcept nogil:
    """Permutes an operand's block into `stage`, or for NULL into the destination."""
    cdef size_t width = plan.widths[operand]
    cdef const Axis* axis
    cdef Box box
    cdef int place
    box.rank = 0
    for place in range(plan.rank):
        axis = &plan.axes[place]
        add_side(
            &box,
            Side(
                block.extents[place],
                axis.strides[DST] if stage == NULL else <ptrdiff_t>(axis.staged * width),
                axis.strides[operand],
            ),
        )
    cdef char* to = block.starts[DST] if stage == NULL else stage
    cdef Route route = MEMORY_TO_MEMORY if stage == NULL else MEMORY_TO_CACHE
    permute(plan.kernels, to, block.starts[operand], &box, width, route)


cdef void pack(const Plan* plan, const Tile* block, char* to) noexcept nogil:
    cdef const Axis* axis
    cdef Box box
    cdef int place, index
    box.rank = 0
    for place in range(plan.rank):
        index = plan.pack_order[place]
        axis = &plan.axes[index]
        add_side(&box, Side(block.extents[index], axis.packed, axis.strides[SRC]))
    permute(plan.kernels, to, block.starts[SRC], &box, plan.widths[SRC], MEMORY_TO_CACHE)


cdef void write_strips(const Plan* plan, const Tile* block, char* scratch) noexcept nogil:
    """Takes a packed block through the stage to the destination."""
    cdef size_t width = plan.widths[SRC]
    cdef size_t[MAX_RANK] position
    cdef const Axis* axis
    cdef Box strips, box
    cdef Tile strip
    cdef int index
    strips.rank = plan.rank
    for index in range(plan.rank):
        axis = &plan.axes[index]
        position[index] = 0
        strips.sides[index] = Side(
            (block.extents[index] + axis.strip - 1) // axis.strip,
            <ptrdiff_t>axis.strip * axis.strides[DST],
            axis.strip * axis.packed,
        )
    strip.starts[DST] = block.starts[DST]
    cdef const char* packed = scratch + plan.pack_at
    while True:
        box.rank = 0
        for index in range(plan.rank):
            axis = &plan.axes[index]
            strip.extents[index] = min(
                axis.strip, block.extents[index] - position[index] * axis.strip
            )
            add_side(&box, Side(strip.extents[index], axis.staged * width, axis.packed))
        permute(plan.kernels, scratch + plan.stage_at[SRC], packed, &box, width, CACHE_TO_CACHE)
        write_runs(plan, &strip, scratch)
        if not advance(&strips, position, &strip.starts[DST], &packed):
            return


cdef void write_runs(const Plan* plan, const Tile* block, char* scratch) noexcept nogil:
    cdef size_t[MAX_RANK] position
    cdef size_t count = 1, staged = 0
    cdef Box rows
    cdef const Axis* axis
    cdef int place
    rows.rank = plan.rank - plan.run_axes
    for place in range(plan.rank):
        axis = &plan.axes[place]
        if place < plan.run_axes:
            count *= block.extents[place]
        else:
            rows.sides[place - plan.run_axes] = Side(
                block.extents[place],
                axis.strides[DST],
                <ptrdiff_t>(axis.staged * plan.widths[SRC]) if plan.stages else axis.strides[SRC],
            )
    memset(position, 0, rows.rank * sizeof(size_t))
    cdef char* dst = block.starts[DST]
    cdef const char* src = scratch + plan.stage_at[SRC] if plan.stages else block.starts[SRC]
    cdef size_t nbytes = count * plan.widths[DST]
    cdef ptrdiff_t ahead = 0
    for place in range(rows.rank - 1, -1, -1):
        if rows.sides[place].length > 1:
            ahead = rows.sides[place].to_stride
    cdef bint ragged = plan.streams and (<uintptr_t>dst | nbytes | ahead) % LINE != 0
    cdef size_t line, lines = 0
    if not plan.streams and ahead != 0 and nbytes <= SHORT_RUN and (
        plan.axes[0].strides[DST] == <ptrdiff_t>plan.widths[DST]
    ):
        lines = (nbytes + LINE - 1) // LINE + 1
    ahead *= ROWS_AHEAD
    while True:
        if ragged:  # A line that is only partly written has to be read first.
            prefetch(dst + ahead)
            prefetch(dst + ahead + nbytes - 1)
        for line in range(lines):  # So has any line that goes through the cache.
            prefetch(dst + ahead + line * LINE)
        if plan.conversion.count == 0:
            write_out(plan, dst, src, count)
        else:
            if plan.operands == OPERANDS:
                staged = 0
                for place in range(rows.rank):
                    staged += position[place] * plan.axes[plan.run_axes + place].staged
            convert_run(plan, dst, src, count, staged, scratch)
        if not advance(&rows, position, &dst, &src):
            return


cdef inline void convert_run(
    const Plan* plan, char* dst, const char* src, size_t count, size_t staged, char* scratch
) noexcept nogil:
    """`staged` is the run's place in the stages of the scale and the offset, in elements."""
    cdef const Conversion* conversion = &plan.conversion
    cdef ptrdiff_t step = plan.axes[0].strides[DST]
    cdef bint lands = not plan.streams and step == <ptrdiff_t>plan.widths[DST]
    cdef const char* given
    cdef char* result = NULL
    cdef size_t chunk = count, place
    cdef int index
    while count != 0:
        if not lands or conversion.count > 1:
            # Each chunk ends on a cache line, so that none is streamed in parts. They are short
            # when streaming, so that reading and writing go on at once.
            chunk = (CHUNK // 4 if plan.streams else CHUNK) >> trailing_zeros(conversion.widest)
            chunk = min(count, chunk - (<uintptr_t>dst % LINE >> trailing_zeros(plan.widths[DST])))
        if plan.streams and not plan.stages:  # Or reading would pause while each chunk is written.
            for place in range(0, chunk * plan.widths[SRC], 64):
                prefetch(src + place + CHUNK // 2)
        given = src
        for index in range(conversion.count):
            result = dst if lands and index == conversion.count - 1 else scratch + index % 2 * CHUNK
            if conversion.steps[index] != NULL:
                conversion.steps[index](result, given, chunk * conversion.parts)
            else:
                place = staged * plan.widths[SCALE]
                conversion.affine(
                    result,
                    given,
                    scratch + plan.stage_at[SCALE] + place,
                    scratch + plan.stage_at[OFFSET] + place,
                    chunk,
                )
            given = result
        if not lands:
            write_out(plan, dst, result, chunk)
        dst += <ptrdiff_t>chunk * step
        src += chunk * plan.widths[SRC]
        staged += chunk
        count -= chunk


cdef inline void write_out(
    const Plan* plan, char* dst, const char* elements, size_t count
) noexcept nogil:
    cdef size_t width = plan.widths[DST]
    cdef ptrdiff_t step = plan.axes[0].strides[DST]
    if plan.streams:
        plan.kernels.stream(dst, elements, count * width)
    elif step == <ptrdiff_t>width:
        memcpy(dst, elements, count * width)
    else:
        plan.kernels.pieces(dst, step, elements, width, count, width)
