# What blocks.pyx relies on in a plan. A checked build verifies it. AddressSanitizer alone would not
# see one part of the scratch run into the next, or into another thread's.

from mxstore.kernels.permute cimport LINE, MAX_RANK
from mxstore.kernels.plan cimport CHUNK, DST, SCALE, SRC, Axis, Plan
from mxstore.system.checks cimport CHECKED, check


cdef inline void audit_plan(const Plan* plan) noexcept nogil:
    if not CHECKED:
        return
    cdef size_t nbytes = plan.widths[DST], reach = plan.widths[DST], blocks = 1
    cdef const Axis* axis
    cdef int index
    check(1 <= plan.rank <= MAX_RANK, "the plan has room for its axes")
    for index in range(plan.rank):
        axis = &plan.axes[index]
        check(1 <= axis.extent <= axis.length, "a block lies within its axis")
        check(axis.strides[DST] >= <Py_ssize_t>reach, "no element is written twice")
        reach += (axis.length - 1) * axis.strides[DST]
        nbytes *= axis.length
        blocks *= (axis.length + axis.extent - 1) // axis.extent
    check(nbytes == plan.nbytes, "the axes cover the destination")
    check(blocks == plan.blocks, "the blocks cover the axes")
    if plan.row_axis != 0:
        audit_transpose(plan)
        return
    check(1 <= plan.run_axes <= plan.rank, "a run is made of the plan's axes")
    if plan.permutes_directly:
        check(plan.conversion.count == 0, "a direct permutation converts nothing")
    else:
        audit_scratch(plan)


cdef inline void audit_transpose(const Plan* plan) noexcept nogil:
    cdef int index
    check(0 < plan.row_axis < plan.rank, "the source's rows run along one of the plan's axes")
    check(plan.conversion.count == 0, "bands and squares convert nothing")
    cdef const Axis* axis = &plan.axes[plan.row_axis]
    cdef size_t rows = axis.extent
    if plan.next_row_axis != 0:
        check(not plan.streams and axis.extent == axis.length, "only whole rows go on in squares")
        rows *= plan.axes[plan.next_row_axis].extent
    for index in range(1, plan.rank):
        check(
            index == plan.row_axis or index == plan.next_row_axis or plan.axes[index].extent == 1,
            "a block is in one plane",
        )
    check(
        rows * (LINE if plan.streams else sizeof(size_t)) <= plan.scratch_nbytes,
        "each row has its part of the scratch",
    )


cdef inline void audit_scratch(const Plan* plan) noexcept nogil:
    cdef size_t used = 2 * CHUNK if plan.conversion.count != 0 else 0
    cdef size_t elements = 1
    cdef const Axis* axis
    cdef int index, operand
    for index in range(plan.rank):
        axis = &plan.axes[index]
        check(1 <= axis.strip <= axis.extent, "a strip lies within its block")
        check(
            axis.strip == axis.extent or plan.packs and index >= plan.run_axes,
            "only a pack is cut into strips, and never within a run",
        )
        check(axis.staged >= elements, "no two elements share a place in a stage")
        elements += (axis.strip - 1) * axis.staged
    for operand in range(<int>SRC if plan.stages else <int>SCALE, plan.operands):
        check(plan.stage_at[operand] >= used, "the stages lie apart")
        used = plan.stage_at[operand] + elements * plan.widths[operand]
    if plan.packs:
        check(plan.stages and plan.pack_at >= used, "the pack lies after the stages")
        used = plan.pack_at + plan.widths[SRC]
        for index in range(plan.rank):
            axis = &plan.axes[plan.pack_order[index]]
            check(axis.packed >= used - plan.pack_at, "no two elements share a place in the pack")
            used += (axis.extent - 1) * axis.packed
    check(used <= plan.scratch_nbytes, "the scratch holds all its parts")
