"""Runs a plan, block by block."""

from libc.stddef cimport ptrdiff_t
from libc.stdint cimport uintptr_t
from libc.string cimport memcpy

from mxstore.kernels.dispatch cimport StridedKernel
from mxstore.kernels.plan cimport MAX_LOOPS, STAGE, Plan, is_run
from mxstore.system.bits cimport trailing_zeros


cdef void run_blocks(void* context, size_t seat, size_t begin, size_t end) noexcept nogil:
    cdef const Plan* plan = <const Plan*>context
    cdef char* scratch = plan.scratch + seat * plan.scratch_nbytes
    cdef char* dst = plan.dst
    cdef const char* src = plan.src
    cdef size_t[MAX_LOOPS] position
    cdef size_t rest = begin
    cdef int loop
    for loop in range(plan.rank):
        position[loop] = rest % plan.loops[loop].length
        rest //= plan.loops[loop].length
        dst += <ptrdiff_t>position[loop] * plan.loops[loop].dst_stride
        src += <ptrdiff_t>position[loop] * plan.loops[loop].src_stride
    for _ in range(begin, end):
        copy_block(
            plan,
            dst,
            src,
            min(plan.block_rows, plan.rows.length - position[1] * plan.block_rows),
            min(plan.block_columns, plan.columns.length - position[0] * plan.block_columns),
            scratch,
        )
        for loop in range(plan.rank):
            if position[loop] + 1 < plan.loops[loop].length:
                position[loop] += 1
                dst += plan.loops[loop].dst_stride
                src += plan.loops[loop].src_stride
                break
            dst -= <ptrdiff_t>position[loop] * plan.loops[loop].dst_stride
            src -= <ptrdiff_t>position[loop] * plan.loops[loop].src_stride
            position[loop] = 0
    if plan.streams:
        plan.kernels.fence()


cdef inline void copy_block(
    const Plan* plan, char* dst, const char* src, size_t rows, size_t columns, char* scratch
) noexcept nogil:
    cdef ptrdiff_t dst_stride = plan.rows.dst_stride
    cdef ptrdiff_t src_stride = plan.rows.src_stride
    cdef ptrdiff_t row
    cdef int width = trailing_zeros(plan.src_width)
    if plan.transposes:
        if plan.scratch_stride == 0:
            plan.kernels.transpose[width](
                dst, dst_stride, src, plan.columns.src_stride, rows, columns
            )
            return
        plan.kernels.transpose[width](
            scratch + 2 * STAGE, plan.scratch_stride, src, plan.columns.src_stride, rows, columns
        )
        src = scratch + 2 * STAGE
        src_stride = plan.scratch_stride
    if plan.transposes or is_run(plan, &plan.columns):
        if (
            dst_stride == <ptrdiff_t>(columns * plan.dst_width)
            and src_stride == <ptrdiff_t>(columns * plan.src_width)
        ):
            columns *= rows
            rows = 1
        for row in range(<ptrdiff_t>rows):
            copy_run(plan, dst + row * dst_stride, src + row * src_stride, columns, scratch)
    else:
        for row in range(<ptrdiff_t>rows):
            copy_strided(plan, dst + row * dst_stride, src + row * src_stride, columns, scratch)


cdef inline void copy_run(
    const Plan* plan, char* dst, const char* src, size_t count, char* stage
) noexcept nogil:
    cdef size_t step
    if plan.cast == NULL:
        if plan.streams:
            plan.kernels.stream(dst, src, count * plan.dst_width)
        else:
            memcpy(dst, src, count * plan.dst_width)
    elif not plan.streams:
        plan.cast(dst, src, count)
    else:
        while count != 0:  # Each piece ends on a cache line, so that none is written in parts.
            step = min(count, (STAGE // 4 - <uintptr_t>dst % 64) // plan.dst_width)
            plan.cast(stage, src, step)
            plan.kernels.stream(dst, stage, step * plan.dst_width)
            dst += step * plan.dst_width
            src += step * plan.src_width
            count -= step


cdef inline void copy_strided(
    const Plan* plan, char* dst, const char* src, size_t count, char* stage
) noexcept nogil:
    cdef StridedKernel gather = plan.kernels.strided[trailing_zeros(plan.src_width)]
    cdef StridedKernel scatter = plan.kernels.strided[trailing_zeros(plan.dst_width)]
    cdef ptrdiff_t dst_step = plan.columns.dst_stride
    cdef ptrdiff_t src_step = plan.columns.src_stride
    cdef size_t step
    if plan.cast == NULL:
        gather(dst, dst_step, src, src_step, count)
        return
    while count != 0:
        step = min(count, STAGE // max(plan.src_width, plan.dst_width))
        gather(stage, plan.src_width, src, src_step, step)
        if dst_step == <ptrdiff_t>plan.dst_width:
            plan.cast(dst, stage, step)
        else:
            plan.cast(stage + STAGE, stage, step)
            scatter(dst, dst_step, stage + STAGE, plan.dst_width, step)
        dst += <ptrdiff_t>step * dst_step
        src += <ptrdiff_t>step * src_step
        count -= step
