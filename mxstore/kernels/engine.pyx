"""The copy engine's entry: picks kernels for a pair of arrays, plans, and runs."""

cimport cython
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

from mxstore.kernels.audit cimport audit_plan
from mxstore.kernels.blocks cimport run_blocks
from mxstore.kernels.conversions cimport find_conversion
from mxstore.kernels.dispatch cimport kernels
from mxstore.kernels.plan cimport DST, SCALE, make_plan
from mxstore.kernels.workers cimport run_in_parallel, thread_count
from mxstore.system.pages cimport aligned_free, aligned_malloc

import numpy as np

cnp.import_array()

cdef enum:
    GIL_FREE_MIN = 16384       # Below this, giving up the GIL costs more than the copy.
    BYTES_PER_THREAD = 262144


cpdef check_copy(cnp.ndarray dst, cnp.ndarray src):
    if not cnp.PyArray_SAMESHAPE(dst, src):
        raise ValueError(
            f"cannot copy shape {(<object>src).shape} into shape {(<object>dst).shape}"
        )
    if not cnp.PyArray_ISWRITEABLE(dst):
        raise ValueError("the destination is read-only")


cpdef copy_array(cnp.ndarray dst, cnp.ndarray src, tuple affine=None):
    check_copy(dst, src)
    if cnp.PyArray_SIZE(dst) == 0:
        return
    if may_overlap(dst, src):
        apart = np.empty_like(src)
        copy_array(apart, src)
        src = apart
    cdef Plan plan
    cdef bint ran
    if not plan_copy(&plan, dst, src, affine):
        copy_with_numpy(dst, src, affine)
        return
    cdef size_t threads = threads_for(&plan)
    if plan.nbytes < GIL_FREE_MIN:
        ran = run_plan(&plan, threads)
    else:
        with nogil:
            ran = run_plan(&plan, threads)
    if not ran:
        raise MemoryError("no memory for the copy engine's scratch space")


@cython.no_gc  # A task lets go of it when done, so it is in no cycle that could be collected.
cdef class PreparedCopy:
    def __dealloc__(self):
        free(self.plan)

    cdef bint run(self) noexcept nogil:
        return run_plan(self.plan, self.threads)


def prepare_copy(cnp.ndarray dst not None, cnp.ndarray src not None, tuple affine=None):
    """Returns `copy_array`'s work in a form that runs without the GIL, or None if it needs it."""
    check_copy(dst, src)
    cdef Plan plan
    if cnp.PyArray_SIZE(dst) == 0 or may_overlap(dst, src):
        return None
    if not plan_copy(&plan, dst, src, affine):
        return None
    cdef size_t nbytes = <char*>&plan.axes[plan.rank] - <char*>&plan
    cdef PreparedCopy prepared = PreparedCopy()
    prepared.plan = <Plan*>malloc(nbytes)
    if prepared.plan == NULL:
        raise MemoryError("no memory for a copy's plan")
    memcpy(prepared.plan, &plan, nbytes)
    prepared.threads = threads_for(&plan)
    prepared.arrays = (dst, src, affine)
    return prepared


cdef inline bint may_overlap(cnp.ndarray dst, cnp.ndarray src) noexcept:
    cdef Reach written = reach_of(dst)
    cdef Reach read = reach_of(src)
    return written.start < read.end and read.start < written.end


cdef bint plan_copy(Plan* plan, cnp.ndarray dst, cnp.ndarray src, tuple affine) except -1:
    plan.kernels = kernels
    plan.rank = cnp.PyArray_NDIM(dst)
    plan.operands = plan.widths[SCALE] = 0
    add_operand(plan, dst)
    add_operand(plan, src)
    cdef cnp.dtype work = None
    cdef cnp.ndarray values
    if affine is not None:
        for values in affine:
            add_operand(plan, values)
            work = values.descr
    if not find_conversion(&plan.conversion, kernels, dst.descr, src.descr, work):
        return False
    return make_plan(plan)


cdef inline void add_operand(Plan* plan, cnp.ndarray array) noexcept:
    cdef int axis
    plan.bases[plan.operands] = cnp.PyArray_BYTES(array)
    plan.widths[plan.operands] = cnp.PyArray_ITEMSIZE(array)
    for axis in range(plan.rank):
        plan.axes[axis].length = cnp.PyArray_DIM(array, axis)
        plan.axes[axis].strides[plan.operands] = cnp.PyArray_STRIDE(array, axis)
    plan.operands += 1


cdef Reach reach_of(cnp.ndarray array) noexcept:
    cdef uintptr_t start = <uintptr_t>cnp.PyArray_DATA(array)
    cdef Reach reach = Reach(start, start + cnp.PyArray_ITEMSIZE(array))
    cdef Py_ssize_t distance
    cdef int axis
    for axis in range(cnp.PyArray_NDIM(array)):
        if cnp.PyArray_DIM(array, axis) == 0:
            return Reach(start, start)
        distance = (cnp.PyArray_DIM(array, axis) - 1) * cnp.PyArray_STRIDE(array, axis)
        if distance < 0:
            reach.start += distance
        else:
            reach.end += distance
    return reach


cdef inline size_t threads_for(const Plan* plan) noexcept:
    cdef size_t nbytes = plan.nbytes // plan.widths[DST] * plan.conversion.widest
    cdef size_t threads = nbytes // BYTES_PER_THREAD
    return min(threads, thread_count()) if threads > 1 else 1


cdef bint run_plan(Plan* plan, size_t threads) noexcept nogil:
    audit_plan(plan)
    plan.scratch = NULL
    if plan.scratch_nbytes != 0:
        plan.scratch = <char*>aligned_malloc(threads * plan.scratch_nbytes, 64)
        if plan.scratch == NULL:
            return False
    run_in_parallel(run_blocks, plan, plan.blocks, threads)
    aligned_free(plan.scratch)
    return True


cdef copy_with_numpy(dst, src, tuple affine):
    # Overflow to infinity is no error in the kernels, so it is none here.
    with np.errstate(all="ignore"):
        if affine is not None:
            scale, offset = affine
            src = src.astype(scale.dtype)
            # Multiplying by a complex 1 would turn an infinity's other part into NaN.
            src = (src if src.dtype.kind == "c" and (scale == 1).all() else src * scale) + offset
        if not np.can_cast(src.dtype, dst.dtype, "unsafe"):
            # ml_dtypes has no casts between some of its own types. float32 holds them exactly.
            src = src.astype(np.complex64 if "complex" in src.dtype.name else np.float32)
        np.copyto(dst, src, casting="unsafe")
