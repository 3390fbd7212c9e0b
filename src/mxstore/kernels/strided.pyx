"""Plans and runs a copy between plain descriptors."""

from mxstore.kernels.audit cimport audit_plan
from mxstore.kernels.blocks cimport run_blocks
from mxstore.kernels.levels cimport kernels
from mxstore.kernels.plan cimport DST, SCALE, make_plan
from mxstore.kernels.workers cimport run_in_parallel
from mxstore.system.pages cimport aligned_free, aligned_malloc

cdef enum:
    BYTES_PER_THREAD = 262144


cdef bint plan_copy(
    Plan* plan, const Strided* operands, int count, size_t job_nbytes=0
) noexcept nogil:
    cdef int operand, axis
    plan.kernels = kernels
    plan.rank = operands[0].rank
    plan.operands = count
    plan.job_nbytes = job_nbytes
    plan.widths[SCALE] = 0
    for operand in range(count):
        plan.bases[operand] = operands[operand].data
        plan.widths[operand] = operands[operand].itemsize
        for axis in range(plan.rank):
            plan.axes[axis].length = operands[operand].shape[axis]
            plan.axes[axis].strides[operand] = operands[operand].strides[axis]
    return make_plan(plan)


cdef size_t threads_wanted(const Plan* plan) noexcept nogil:
    if plan.nbytes * plan.conversion.widest < BYTES_PER_THREAD:  # It saves a division.
        return 1
    cdef size_t nbytes = plan.nbytes // plan.widths[DST] * plan.conversion.widest
    return max(nbytes // BYTES_PER_THREAD, <size_t>1)


cdef bint run_plan(Plan* plan, size_t threads) noexcept nogil:
    return run_plan_on(run_in_parallel, plan, threads)


cdef bint run_plan_on(ParallelFor parallel_for, Plan* plan, size_t threads) noexcept nogil:
    audit_plan(plan)
    plan.scratch = NULL
    plan.errors = 0
    if plan.scratch_nbytes != 0:
        plan.scratch = <char*>aligned_malloc(threads * plan.scratch_nbytes, 64)
        if plan.scratch == NULL:
            return False
    parallel_for(run_blocks, plan, plan.blocks, threads)
    aligned_free(plan.scratch)
    return True
