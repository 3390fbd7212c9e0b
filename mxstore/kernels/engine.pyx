"""The copy engine's entry: picks kernels for a pair of arrays, plans, and runs."""

from mxstore.kernels.blocks cimport run_blocks
from mxstore.kernels.dispatch cimport BFLOAT16, FLOAT16, FLOAT32, kernels
from mxstore.kernels.plan cimport Axis, make_plan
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


cpdef copy_array(cnp.ndarray dst, cnp.ndarray src):
    check_copy(dst, src)
    if cnp.PyArray_SIZE(dst) == 0:
        return
    if may_overlap(dst, src):
        apart = np.empty_like(src)
        copy_array(apart, src)
        src = apart
    cdef Plan plan
    cdef bint ran
    if not plan_copy(&plan, dst, src):
        copy_with_numpy(dst, src)
        return
    cdef size_t threads = threads_for(&plan)
    if plan.nbytes < GIL_FREE_MIN:
        ran = run_plan(&plan, threads)
    else:
        with nogil:
            ran = run_plan(&plan, threads)
    if not ran:
        raise MemoryError("no memory for the copy engine's scratch space")


cdef class PreparedCopy:
    cdef bint run(self) noexcept nogil:
        return run_plan(&self.plan, self.threads)


def prepare_copy(cnp.ndarray dst not None, cnp.ndarray src not None):
    """Returns `copy_array`'s work in a form that runs without the GIL, or None if it needs it."""
    check_copy(dst, src)
    cdef PreparedCopy prepared = PreparedCopy()
    if cnp.PyArray_SIZE(dst) == 0 or may_overlap(dst, src):
        return None
    if not plan_copy(&prepared.plan, dst, src):
        return None
    prepared.threads = threads_for(&prepared.plan)
    prepared.arrays = (dst, src)
    return prepared


cdef inline bint may_overlap(cnp.ndarray dst, cnp.ndarray src) noexcept:
    cdef Reach written = reach_of(dst)
    cdef Reach read = reach_of(src)
    return written.start < read.end and read.start < written.end


cdef bint plan_copy(Plan* plan, cnp.ndarray dst, cnp.ndarray src) except -1:
    cdef int axis
    plan.dst = cnp.PyArray_BYTES(dst)
    plan.src = cnp.PyArray_BYTES(src)
    plan.rank = cnp.PyArray_NDIM(dst)
    for axis in range(plan.rank):
        plan.loops[axis] = Axis(
            cnp.PyArray_DIM(dst, axis), cnp.PyArray_STRIDE(dst, axis), cnp.PyArray_STRIDE(src, axis)
        )
    return choose_kernels(plan, dst, src) and make_plan(plan)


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


cdef bint choose_kernels(Plan* plan, cnp.ndarray dst, cnp.ndarray src) except -1:
    plan.kernels = kernels
    plan.dst_width = cnp.PyArray_ITEMSIZE(dst)
    plan.src_width = cnp.PyArray_ITEMSIZE(src)
    plan.cast = NULL
    if dst.descr is src.descr or dst.descr == src.descr:
        return plan.dst_width <= 16 and plan.dst_width & (plan.dst_width - 1) == 0
    cdef int source = cast_type(src)
    cdef int target = cast_type(dst)
    if source >= 0 and target >= 0:
        plan.cast = kernels.cast[source][target]
    return plan.cast != NULL


cdef int cast_type(cnp.ndarray array) except -2:
    cdef int number = cnp.PyArray_TYPE(array)
    if not cnp.PyArray_ISNOTSWAPPED(array):
        return -1
    if number == cnp.NPY_FLOAT32:
        return FLOAT32
    if number == cnp.NPY_FLOAT16:
        return FLOAT16
    if cnp.PyTypeNum_ISUSERDEF(number) and (<object>array.descr).type.__name__ == "bfloat16":
        return BFLOAT16
    return -1


cdef inline size_t threads_for(const Plan* plan) noexcept:
    cdef size_t threads = plan.nbytes // BYTES_PER_THREAD
    return min(threads, thread_count()) if threads > 1 else 1


cdef bint run_plan(Plan* plan, size_t threads) noexcept nogil:
    plan.scratch = NULL
    if plan.scratch_nbytes != 0:
        plan.scratch = <char*>aligned_malloc(threads * plan.scratch_nbytes, 64)
        if plan.scratch == NULL:
            return False
    run_in_parallel(run_blocks, plan, plan.blocks, threads)
    aligned_free(plan.scratch)
    return True


cdef copy_with_numpy(dst, src):
    if not np.can_cast(src.dtype, dst.dtype, "unsafe"):
        # ml_dtypes has no casts between some of its own types. float32 holds them all exactly.
        src = src.astype(np.complex64 if "complex" in src.dtype.name else np.float32)
    # Overflow to infinity is no error in the kernels, so it is none here.
    with np.errstate(all="ignore"):
        np.copyto(dst, src, casting="unsafe")
