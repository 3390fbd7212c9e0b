"""Turns shapes and strides into loops and cache-sized blocks."""

from mxstore.system.bits cimport round_up
from mxstore.system.cpu cimport last_level_cache

cdef enum:
    LINE = 64
    RUN_BLOCK = 65536       # Bytes in a block whose rows are runs in both operands.
    TILE_SRC_RUN = 1024     # Bytes that a transposed block reads in a row...
    TILE_DST_RUN = 512      # ...and writes in a row, before any cast.
    GATHER_COLUMNS = 64
    DIRECT_MAX = 16384      # A transposed block that is this small needs no scratch.

# Past this, what is written would push itself out of the cache before anyone read it. Large
# servers report a cache that no one core can use.
cdef size_t stream_min = min(last_level_cache(), <size_t>32 << 20) // 2


cdef bint make_plan(Plan* plan) noexcept nogil:
    order_axes(plan)
    if not is_one_to_one(plan):
        return False
    fuse_axes(plan)
    widen_elements(plan)
    choose_block_axes(plan)
    size_blocks(plan)
    nest_loops(plan)
    return True


cdef void order_axes(Plan* plan) noexcept nogil:
    """Drops axes of length 1, turns dst's strides positive, and sorts by them."""
    cdef int given = plan.rank
    cdef int index, place
    cdef Axis axis
    plan.rank = 0
    plan.nbytes = plan.dst_width
    for index in range(given):
        axis = plan.loops[index]
        if axis.length == 1:
            continue
        plan.nbytes *= axis.length
        if axis.dst_stride < 0:
            reverse(plan, &axis)
        place = plan.rank
        while place > 0 and plan.loops[place - 1].dst_stride > axis.dst_stride:
            plan.loops[place] = plan.loops[place - 1]
            place -= 1
        plan.loops[place] = axis
        plan.rank += 1


cdef void reverse(Plan* plan, Axis* axis) noexcept nogil:
    plan.dst += <ptrdiff_t>(axis.length - 1) * axis.dst_stride
    plan.src += <ptrdiff_t>(axis.length - 1) * axis.src_stride
    axis.dst_stride = -axis.dst_stride
    axis.src_stride = -axis.src_stride


cdef bint is_one_to_one(const Plan* plan) noexcept nogil:
    cdef size_t reach = plan.dst_width
    cdef int index
    for index in range(plan.rank):
        if <size_t>plan.loops[index].dst_stride < reach:
            return False
        reach += (plan.loops[index].length - 1) * plan.loops[index].dst_stride
    return True


cdef void fuse_axes(Plan* plan) noexcept nogil:
    cdef int index = 1
    cdef Axis* inner
    while index < plan.rank:
        inner = &plan.loops[index - 1]
        if (
            plan.loops[index].dst_stride == inner.dst_stride * <ptrdiff_t>inner.length
            and plan.loops[index].src_stride == inner.src_stride * <ptrdiff_t>inner.length
        ):
            inner.length *= take_axis(plan, index).length
        else:
            index += 1


cdef void widen_elements(Plan* plan) noexcept nogil:
    """Treats a short run that is contiguous in both operands as one element."""
    if plan.rank < 2 or plan.cast != NULL or not is_run(plan, &plan.loops[0]):
        return
    cdef size_t run = plan.loops[0].length * plan.dst_width
    if run <= 16 and run & (run - 1) == 0:
        take_axis(plan, 0)
        plan.dst_width = plan.src_width = run


cdef void choose_block_axes(Plan* plan) noexcept nogil:
    """Pairs dst's fastest axis with src's, or with dst's next if they are the same."""
    plan.columns = take_axis(plan, 0)
    cdef int fastest = 0
    cdef size_t least = magnitude(plan.columns.src_stride)
    cdef int index
    for index in range(plan.rank):
        if 0 < magnitude(plan.loops[index].src_stride) < least:
            fastest = index
            least = magnitude(plan.loops[index].src_stride)
    plan.rows = take_axis(plan, fastest)
    plan.transposes = (
        least == plan.src_width != magnitude(plan.columns.src_stride)
        and plan.columns.dst_stride == <ptrdiff_t>plan.dst_width
    )
    if plan.transposes and plan.rows.src_stride < 0:
        reverse(plan, &plan.rows)


cdef void size_blocks(Plan* plan) noexcept nogil:
    cdef size_t width = max(plan.src_width, plan.dst_width)
    cdef size_t columns = RUN_BLOCK // width
    cdef size_t area = columns
    if plan.transposes:
        columns = TILE_DST_RUN // plan.src_width
        area = columns * (TILE_SRC_RUN // width)
        if plan.rows.length * width < LINE:  # A few channels: the runs can be long.
            columns = round_up(DIRECT_MAX // 2 // (plan.rows.length * width), LINE)
    elif plan.rows.length > 1 and (
        0 < magnitude(plan.rows.src_stride) < magnitude(plan.columns.src_stride)
    ):
        columns = GATHER_COLUMNS
    plan.block_columns = min(columns, plan.columns.length)
    if plan.transposes and plan.block_columns * width < LINE:
        area = DIRECT_MAX // width
    plan.block_rows = min(max(area // plan.block_columns, <size_t>1), plan.rows.length)

    cdef size_t run = plan.block_columns * plan.dst_width
    plan.streams = plan.nbytes >= stream_min and run >= 4 * LINE
    plan.scratch_stride = plan.scratch_nbytes = 0
    if plan.transposes and (
        plan.cast != NULL or plan.streams or run * plan.block_rows > DIRECT_MAX
    ):
        # An odd number of lines, so that the rows spread over all the sets of the cache.
        plan.scratch_stride = plan.block_columns * plan.src_width
        if plan.scratch_stride > LINE:
            plan.scratch_stride = round_up(plan.scratch_stride, LINE) | LINE
    if plan.scratch_stride != 0 or (
        plan.cast != NULL and (plan.streams or not is_run(plan, &plan.columns))
    ):
        plan.scratch_nbytes = round_up(2 * STAGE + plan.scratch_stride * plan.block_rows, LINE)


cdef void nest_loops(Plan* plan) noexcept nogil:
    cdef int index
    for index in range(plan.rank - 1, -1, -1):
        plan.loops[index + 2] = plan.loops[index]
    plan.loops[0] = in_blocks(plan.columns, plan.block_columns)
    plan.loops[1] = in_blocks(plan.rows, plan.block_rows)
    plan.rank += 2
    plan.blocks = 1
    for index in range(plan.rank):
        plan.blocks *= plan.loops[index].length


cdef inline Axis in_blocks(Axis axis, size_t block) noexcept nogil:
    return Axis(
        (axis.length + block - 1) // block,
        axis.dst_stride * <ptrdiff_t>block,
        axis.src_stride * <ptrdiff_t>block,
    )


cdef Axis take_axis(Plan* plan, int place) noexcept nogil:
    """Removes and returns an axis; with none left, a contiguous one of length 1."""
    if plan.rank == 0:
        return Axis(1, plan.dst_width, plan.src_width)
    cdef Axis axis = plan.loops[place]
    cdef int index
    plan.rank -= 1
    for index in range(place, plan.rank):
        plan.loops[index] = plan.loops[index + 1]
    return axis


cdef inline size_t magnitude(ptrdiff_t stride) noexcept nogil:
    return -stride if stride < 0 else stride
