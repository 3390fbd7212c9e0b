"""The copy engine's entry: picks kernels for a pair of arrays, plans, and runs."""

from mxstore.kernels.blocks cimport run_blocks
from mxstore.kernels.dispatch cimport BFLOAT16, FLOAT16, FLOAT32, kernels
from mxstore.kernels.plan cimport Axis, Plan, make_plan
from mxstore.kernels.workers cimport run_in_parallel, thread_count
from mxstore.system.pages cimport aligned_free, aligned_malloc

import numpy as np

cnp.import_array()

cdef enum:
    GIL_FREE_MIN = 16384       # Below this, giving up the GIL costs more than the copy.
    BYTES_PER_THREAD = 262144


cpdef copy_array(cnp.ndarray dst, cnp.ndarray src):
    if cnp.PyArray_SIZE(dst) == 0:
        return
    cdef Reach written = reach_of(dst)
    cdef Reach read = reach_of(src)
    if written.start < read.end and read.start < written.end:
        apart = np.empty_like(src)
        copy_array(apart, src)
        src = apart

    cdef Plan plan
    cdef int axis
    plan.dst = cnp.PyArray_BYTES(dst)
    plan.src = cnp.PyArray_BYTES(src)
    plan.rank = cnp.PyArray_NDIM(dst)
    for axis in range(plan.rank):
        plan.loops[axis] = Axis(
            cnp.PyArray_DIM(dst, axis), cnp.PyArray_STRIDE(dst, axis), cnp.PyArray_STRIDE(src, axis)
        )
    if choose_kernels(&plan, dst, src) and make_plan(&plan):
        run(&plan)
    else:
        copy_with_numpy(dst, src)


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


cdef int run(Plan* plan) except -1:
    cdef size_t threads = plan.nbytes // BYTES_PER_THREAD
    threads = min(threads, thread_count()) if threads > 1 else 1
    plan.scratch = NULL
    if plan.scratch_nbytes != 0:
        plan.scratch = <char*>aligned_malloc(threads * plan.scratch_nbytes, 64)
        if plan.scratch == NULL:
            raise MemoryError("no memory for the copy engine's scratch space")
    if plan.nbytes < GIL_FREE_MIN:
        run_blocks(plan, 0, 0, plan.blocks)
    else:
        with nogil:
            run_in_parallel(run_blocks, plan, plan.blocks, threads)
    aligned_free(plan.scratch)
    return 0


cdef copy_with_numpy(dst, src):
    if not np.can_cast(src.dtype, dst.dtype, "unsafe"):
        # ml_dtypes has no casts between some of its own types. float32 holds them all exactly.
        src = src.astype(np.complex64 if "complex" in src.dtype.name else np.float32)
    # Overflow to infinity is no error in the kernels, so it is none here.
    with np.errstate(all="ignore"):
        np.copyto(dst, src, casting="unsafe")
