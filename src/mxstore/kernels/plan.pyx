"""Turns shapes and strides into cache-sized blocks."""

from mxstore.kernels.permute cimport LINE, magnitude
from mxstore.system.bits cimport round_up, trailing_zeros
from mxstore.system.cpu cimport last_level_cache

cdef enum:
    DST_RUN = 1024     # Bytes that a block should write in a row...
    SRC_RUN = 1024     # ...and read in a row.
    BLOCK_MIN = 32768  # Bytes. Up to this, a whole copy is one block.
    BLOCK_MAX = 131072
    STREAMED_BLOCK_MAX = 262144  # What is written then takes no room in the cache.
    STRIP = 16384      # Bytes, which the first-level cache holds beside what they are made from.
    ALIASING = 512     # Rows that are a multiple of this apart crowd into a few sets of the cache.
    LONG_RUN = 512     # From this many bytes, a run needs no stage to be written efficiently.
    SQUARES_RUN = 256  # Bytes. Squares need runs of this length in both operands.
    PLANE_MIN = 8192   # Bytes. Smaller planes go faster several at a time, through a stage.
    BAND_RUN = 4096    # Bytes that a band reads from each of its rows...
    BAND_ROWS = 1024   # ...unless that writes to more rows than this, which the TLB has to hold.
    RAGGED_BANDS_RUN = 8192  # For DST_RUN, where both ends of each run go through the cache.

# Past this, what is written would push itself out of the cache before anyone read it. Large
# servers report a cache that no one core can use.
cdef size_t stream_min = min(last_level_cache(), <size_t>32 << 20) // 2


def stream_from(size_t nbytes):
    """Sets the size from which copies stream, for tests, and returns what it was."""
    global stream_min
    before, stream_min = stream_min, nbytes
    return before


cdef bint is_streamed(size_t nbytes) noexcept nogil:
    return nbytes >= stream_min


cdef inline bint outgrows_cache(const Plan* plan) noexcept nogil:
    return is_streamed(max(plan.nbytes, plan.job_nbytes))


cdef bint make_plan(Plan* plan) noexcept nogil:
    order_axes(plan)
    if not is_one_to_one(plan):
        return False
    fuse_axes(plan)
    plan.row_axis, plan.next_row_axis = find_row_axis(plan), 0
    if plan.row_axis != 0 and (plan_bands if outgrows_cache(plan) else plan_squares)(plan):
        return True
    plan.row_axis = 0
    size_blocks(plan)
    choose_route(plan)
    order_blocks(plan, by_source=plan.streams and plan.stages)
    order_pack(plan)
    size_strips(plan)
    lay_out_stages(plan)
    lay_out_pack(plan)
    return True


cdef void order_axes(Plan* plan) noexcept nogil:
    """Drops axes of length 1, turns the destination's strides positive, and sorts by them."""
    cdef int given = plan.rank
    cdef int index, place, operand
    cdef Axis axis
    plan.rank = 0
    plan.nbytes = plan.widths[DST]
    for index in range(given):
        axis = plan.axes[index]
        if axis.length == 1:
            continue
        plan.nbytes *= axis.length
        if axis.strides[DST] < 0:
            for operand in range(plan.operands):
                plan.bases[operand] += <ptrdiff_t>(axis.length - 1) * axis.strides[operand]
                axis.strides[operand] = -axis.strides[operand]
        place = plan.rank
        while place > 0 and plan.axes[place - 1].strides[DST] > axis.strides[DST]:
            plan.axes[place] = plan.axes[place - 1]
            place -= 1
        plan.axes[place] = axis
        plan.rank += 1
    if plan.rank == 0:
        plan.rank = plan.axes[0].length = 1
        for operand in range(plan.operands):
            plan.axes[0].strides[operand] = plan.widths[operand]


cdef bint is_one_to_one(const Plan* plan) noexcept nogil:
    cdef size_t reach = plan.widths[DST]
    cdef int index
    for index in range(plan.rank):
        if <size_t>plan.axes[index].strides[DST] < reach:
            return False
        reach += (plan.axes[index].length - 1) * plan.axes[index].strides[DST]
    return True


cdef void fuse_axes(Plan* plan) noexcept nogil:
    cdef int last = 0
    cdef int index, operand
    cdef bint fuses
    for index in range(1, plan.rank):
        fuses = True
        for operand in range(plan.operands):
            fuses &= continues(&plan.axes[last], &plan.axes[index], operand)
        if fuses:
            plan.axes[last].length *= plan.axes[index].length
        else:
            last += 1
            plan.axes[last] = plan.axes[index]
    plan.rank = last + 1


cdef inline bint continues(const Axis* inner, const Axis* outer, int operand) noexcept nogil:
    return outer.strides[operand] == inner.strides[operand] * <ptrdiff_t>inner.length


# Bands and squares

cdef int find_row_axis(const Plan* plan) noexcept nogil:
    """The source's contiguous axis, if it is not the destination's and the kernels can turn it."""
    cdef size_t width = plan.widths[DST]
    if plan.nbytes <= BLOCK_MIN and not outgrows_cache(plan) or plan.conversion.count != 0:
        return 0
    cdef int fastest = next_in_source(plan, 0)
    if (
        plan.kernels.bands[trailing_zeros(width)] == NULL
        or fastest <= 0
        or plan.axes[0].strides[DST] != <ptrdiff_t>width
        or plan.axes[fastest].strides[SRC] != <ptrdiff_t>width
    ):
        return 0
    return fastest


cdef bint has_whole_lines(const Plan* plan) noexcept nogil:
    """Whether each row of the destination starts and ends on a cache line."""
    cdef size_t places = <size_t>plan.bases[DST] | plan.axes[0].length * plan.widths[DST]
    cdef int index
    for index in range(1, plan.rank):
        places |= plan.axes[index].strides[DST]
    return places % LINE == 0


cdef bint plan_bands(Plan* plan) noexcept nogil:
    """A block is part of one plane. It need not fit in the cache, since nothing is read twice."""
    cdef size_t width = plan.widths[DST], run = plan.axes[0].length * width
    cdef size_t dst_run = DST_RUN if has_whole_lines(plan) else RAGGED_BANDS_RUN
    cdef Axis* rows = &plan.axes[plan.row_axis]
    if rows.length * width < LINE or rows.length * run < PLANE_MIN:
        return False
    if run < LONG_RUN and not has_whole_lines(plan):
        return False
    reset_extents(plan)
    plan.axes[0].extent = even_extent(plan.axes[0].length, dst_run // width, width)
    rows.extent = even_extent(rows.length, min(BAND_RUN // width, <size_t>BAND_ROWS), width)
    count_blocks(plan)
    order_blocks(plan, by_source=True)
    plan.streams = True
    plan.scratch_nbytes = rows.extent * LINE
    return True


cdef bint plan_squares(Plan* plan) noexcept nogil:
    """Its scratch has the place of each of a block's rows in the destination."""
    cdef size_t width = plan.widths[DST], run = plan.axes[0].length * width
    cdef Axis* rows = &plan.axes[plan.row_axis]
    cdef size_t read = rows.length * width
    cdef int following = next_in_source(plan, width)
    if read < SQUARES_RUN and following > 0 and continues(rows, &plan.axes[following], SRC):
        read *= plan.axes[following].length
    else:
        following = 0
    if min(read, run) < SQUARES_RUN or read // width * run < PLANE_MIN:
        return False
    reset_extents(plan)
    cdef size_t taken = 1, columns = min(BAND_RUN // width, <size_t>BAND_ROWS)
    plan.axes[0].extent = even_extent(plan.axes[0].length, columns, width)
    if lengthen(rows, &taken, 2 * SQUARES_RUN // width, width) and following != 0:
        lengthen(&plan.axes[following], &taken, 2 * SQUARES_RUN // width, width)
    count_blocks(plan)
    order_blocks(plan, by_source=False)
    plan.next_row_axis, plan.streams = following, False
    plan.scratch_nbytes = round_up(taken * sizeof(ptrdiff_t), LINE)
    return True


# Blocks

cdef void size_blocks(Plan* plan) noexcept nogil:
    cdef size_t staged_width = plan.widths[SRC] + (plan.operands - 2) * plan.widths[SCALE]
    cdef size_t elements = plan.nbytes // plan.widths[DST]
    cdef size_t dst_run = DST_RUN // plan.widths[DST], src_run = SRC_RUN // plan.widths[SRC]
    cdef size_t most = STREAMED_BLOCK_MAX if outgrows_cache(plan) else BLOCK_MAX
    cdef int index
    if elements * staged_width <= BLOCK_MIN:
        plan.blocks = 1
        for index in range(plan.rank):
            plan.axes[index].extent = plan.axes[index].length
        return
    while cover(plan, dst_run, src_run) * staged_width < BLOCK_MIN:
        dst_run *= 2
        src_run *= 2
    while cover(plan, dst_run, src_run) * staged_width > most and dst_run + src_run > 2:
        if dst_run * plan.widths[DST] >= src_run * plan.widths[SRC] and dst_run > 1 or src_run == 1:
            dst_run //= 2
        else:
            src_run //= 2
    count_blocks(plan)


cdef inline void reset_extents(Plan* plan) noexcept nogil:
    cdef int index
    for index in range(plan.rank):
        plan.axes[index].extent = 1


cdef void count_blocks(Plan* plan) noexcept nogil:
    cdef int index
    plan.blocks = 1
    for index in range(plan.rank):
        plan.blocks *= pieces_of(plan.axes[index].length, plan.axes[index].extent)


cdef size_t cover(Plan* plan, size_t dst_run, size_t src_run) noexcept nogil:
    """Sets the smallest extents that give runs of so many elements, and returns their product."""
    cdef size_t volume = 1, run = 1
    cdef size_t passed = 0
    cdef int index, fastest
    reset_extents(plan)
    for index in range(plan.rank):
        if not lengthen(&plan.axes[index], &run, dst_run, plan.widths[DST]):
            break
    run = 1
    while True:
        fastest = next_in_source(plan, passed)
        if fastest < 0 or not lengthen(&plan.axes[fastest], &run, src_run, plan.widths[SRC]):
            break
        passed = magnitude(plan.axes[fastest].strides[SRC])
    for index in range(plan.rank):
        volume *= plan.axes[index].extent
    return volume


cdef bint lengthen(Axis* axis, size_t* run, size_t wanted, size_t width) noexcept nogil:
    """Extends a run along `axis`. Returns whether it has to go on into the next."""
    cdef size_t extent = even_extent(axis.length, pieces_of(wanted, run[0]), run[0] * width)
    axis.extent = max(axis.extent, extent)
    run[0] *= axis.extent
    return axis.extent == axis.length and run[0] < wanted


cdef inline size_t even_extent(size_t length, size_t wanted, size_t nbytes) noexcept nogil:
    """Cuts things of `nbytes` each in even parts of whole lines, so that no block is a sliver."""
    if wanted >= length:
        return length
    return min(to_whole_lines(pieces_of(length, pieces_of(length, wanted)), nbytes), length)


cdef int next_in_source(const Plan* plan, size_t passed) noexcept nogil:
    """The axis with the smallest stride in the source that is above `passed`, or -1."""
    cdef int index, found = -1
    cdef size_t stride
    for index in range(plan.rank):
        stride = magnitude(plan.axes[index].strides[SRC])
        if stride > passed and (found < 0 or stride < magnitude(plan.axes[found].strides[SRC])):
            found = index
    return found


cdef inline size_t pieces_of(size_t length, size_t piece) noexcept nogil:
    return (length + piece - 1) // piece


cdef inline size_t to_whole_lines(size_t count, size_t nbytes) noexcept nogil:
    """Rounds up a count of things of `nbytes` each, so that together they fill whole lines."""
    return round_up(count, LINE // min(nbytes & -nbytes, <size_t>LINE))


# What is done with a block

cdef void choose_route(Plan* plan) noexcept nogil:
    cdef const Axis* first = &plan.axes[0]
    cdef size_t run = first.extent
    plan.run_axes = 1
    while plan.run_axes < plan.rank and (
        plan.axes[plan.run_axes - 1].extent == plan.axes[plan.run_axes - 1].length
        and continues(&plan.axes[plan.run_axes - 1], &plan.axes[plan.run_axes], DST)
    ):
        run *= plan.axes[plan.run_axes].extent
        plan.run_axes += 1
    plan.streams = (
        outgrows_cache(plan)
        and first.strides[DST] == <ptrdiff_t>plan.widths[DST]
        and run * plan.widths[DST] >= 4 * LINE
    )
    cdef bint is_run = first.strides[SRC] == <ptrdiff_t>plan.widths[SRC]
    plan.permutes_directly = plan.conversion.count == 0 and not plan.streams and (
        plan.blocks == 1 or not (tiles(plan) or flips_channels(plan))
    )
    plan.stages = not plan.permutes_directly and not (
        is_run
        and (plan.rank == 1 or first.extent * plan.widths[DST] >= LONG_RUN and is_lined(plan))
    )
    if not plan.stages:
        plan.run_axes = 1


cdef void order_blocks(Plan* plan, bint by_source) noexcept nogil:
    """Streamed writes cost the same in any order, but reads are faster in the source's."""
    cdef int index, place
    cdef size_t stride
    for index in range(plan.rank):
        stride = magnitude(plan.axes[index].strides[SRC])
        place = index
        while by_source and place > 0 and (
            magnitude(plan.axes[plan.block_order[place - 1]].strides[SRC]) > stride > 0
        ):
            plan.block_order[place] = plan.block_order[place - 1]
            place -= 1
        plan.block_order[place] = index


cdef bint tiles(const Plan* plan) noexcept nogil:
    """Whether a block's writes would be scattered over more rows than the cache can keep open."""
    cdef int fastest = next_in_source(plan, 0)
    return fastest > 0 and plan.axes[fastest].extent >= 8 and (
        plan.axes[fastest].strides[DST] >= 4 * LINE
    )


cdef bint flips_channels(const Plan* plan) noexcept nogil:
    """As BGR to RGB does. No kernel does that, but two shuffles do, by way of planes."""
    cdef ptrdiff_t width = plan.widths[SRC]
    return (
        plan.rank > 1
        and plan.axes[0].strides[SRC] == -width
        and 0 < plan.axes[1].strides[SRC] <= 16
        and plan.axes[0].length * width <= 16
    )


cdef int planar_axes(const Plan* plan) noexcept nogil:
    """If the pack should have a plane for each channel, how many axes make one. Else 0."""
    cdef size_t width = plan.widths[SRC]
    if flips_channels(plan):
        return 1
    # The rows of a patch, say, are too short to be interleaved one by one.
    if plan.run_axes > 2 and plan.axes[0].length * width <= 16 and next_in_source(plan, 0) == 1:
        return plan.run_axes - 1 if plan.axes[1].length * width < 2 * LINE else 0
    return 0


cdef bint is_lined(const Plan* plan) noexcept nogil:
    """Whether streaming the first axis's runs one by one would leave few lines half written."""
    cdef size_t nbytes = plan.axes[0].extent * plan.widths[DST]
    cdef bint whole_lines = (nbytes | <size_t>plan.bases[DST]) % LINE == 0
    return not plan.streams or nbytes >= 8 * LONG_RUN or whole_lines


cdef void order_pack(Plan* plan) noexcept nogil:
    cdef int planar = planar_axes(plan)
    plan.packs = plan.stages and plan.blocks > 1 and (planar or reads_in_scraps(plan))
    cdef size_t passed = 0
    cdef int place, index
    for place in range(plan.rank if plan.packs else 0):
        if planar:
            index = place + 1 if place < planar else 0 if place == planar else place
        else:
            index = next_in_source(plan, passed)
        if index < 0:  # A stride is zero, or two are equal.
            plan.packs = False
            return
        plan.pack_order[place] = index
        passed = magnitude(plan.axes[index].strides[SRC])


cdef void size_strips(Plan* plan) noexcept nogil:
    """A strip has whole runs of the destination, and takes whole lines from the pack."""
    cdef size_t nbytes = plan.widths[SRC], read = nbytes
    cdef int place, index
    cdef Axis* axis
    for index in range(plan.rank):
        plan.axes[index].strip = plan.axes[index].extent
        if index < plan.run_axes:
            nbytes *= plan.axes[index].extent
    if not plan.packs or plan.operands == OPERANDS:
        return
    for place in range(plan.rank):
        axis = &plan.axes[plan.pack_order[place]]
        if plan.pack_order[place] >= plan.run_axes:
            axis.strip = pieces_of(STRIP, nbytes)
            if read < LINE:
                axis.strip = to_whole_lines(axis.strip, read)
            if 2 * axis.strip > axis.extent:
                axis.strip = axis.extent
            nbytes *= axis.strip
        read *= axis.strip


cdef void lay_out_stages(Plan* plan) noexcept nogil:
    plan.scratch_nbytes = 0
    if plan.permutes_directly:
        return
    cdef size_t line = LINE // plan.widths[SRC]
    cdef size_t elements = 1
    cdef int index, operand
    for index in range(plan.rank):
        if index >= plan.run_axes and plan.axes[index].strip > 1:
            elements = padded(elements, line)
        plan.axes[index].staged = elements
        elements *= plan.axes[index].strip
    if plan.conversion.count != 0:
        plan.scratch_nbytes = 2 * CHUNK
    for operand in range(<int>SRC if plan.stages else <int>SCALE, plan.operands):
        plan.stage_at[operand] = plan.scratch_nbytes
        plan.scratch_nbytes += round_up(elements * plan.widths[operand], LINE)


cdef void lay_out_pack(Plan* plan) noexcept nogil:
    if not plan.packs:
        return
    cdef size_t nbytes = plan.widths[SRC], stride
    cdef size_t reach = nbytes  # In the source, for as long as it is contiguous.
    cdef int place
    cdef Axis* axis
    for place in range(plan.rank):
        axis = &plan.axes[plan.pack_order[place]]
        stride = magnitude(axis.strides[SRC])
        if stride != reach and axis.extent > 1:
            nbytes = padded(nbytes, LINE)
        axis.packed = nbytes
        nbytes *= axis.extent
        reach = stride * axis.extent
    plan.pack_at = plan.scratch_nbytes
    plan.scratch_nbytes += round_up(nbytes, LINE)


cdef bint reads_in_scraps(const Plan* plan) noexcept nogil:
    """Whether a transpose would keep many far-apart rows open, or take little from each."""
    cdef const Axis* first = &plan.axes[0]
    cdef size_t width = plan.widths[SRC]
    cdef int fastest = next_in_source(plan, 0)
    if fastest == 0 and plan.rank > 2 and first.length * width < LINE // 4:  # Pixels.
        fastest = next_in_source(plan, width)
        width *= first.length
        first = &plan.axes[1]
    if fastest <= 0 or first.extent < 8 or magnitude(first.strides[SRC]) < 2 * SRC_RUN:
        return False
    return width < 4 or (
        plan.axes[fastest].extent * width < 4 * LINE and first.strides[SRC] % ALIASING == 0
    )


cdef inline size_t padded(size_t length, size_t line) noexcept nogil:
    """An odd number of lines, so that rows spread over all the sets of the cache."""
    return length if length < 4 * line else round_up(length, line) | line
