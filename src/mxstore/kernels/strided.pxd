# The copy engine, over plain descriptors. Nothing here needs the GIL.

from libc.stdint cimport uintptr_t

from mxstore.kernels.plan cimport Plan
from mxstore.kernels.workers cimport ParallelFor


cdef struct Strided:  # It owns nothing.
    char* data
    size_t itemsize
    int rank
    const Py_ssize_t* shape
    const Py_ssize_t* strides  # In bytes.


cdef struct Reach:  # The addresses that an array's elements lie between.
    uintptr_t start
    uintptr_t end


# Takes a plan that has only its conversion, and the destination, the source and optionally a scale
# and an offset, which have one shape, are not empty and do not overlap. False: see `make_plan`.
cdef bint plan_copy(
    Plan* plan, const Strided* operands, int count, size_t job_nbytes=*
) noexcept nogil
# How many threads the plan has work for.
cdef size_t threads_wanted(const Plan* plan) noexcept nogil
# False means that there was no memory for scratch space, and nothing was written.
cdef bint run_plan(Plan* plan, size_t threads) noexcept nogil
cdef bint run_plan_on(ParallelFor parallel_for, Plan* plan, size_t threads) noexcept nogil


cdef inline size_t plan_nbytes(const Plan* plan) noexcept nogil:
    """How much of it has to be kept."""
    return <char*>&plan.axes[plan.rank] - <char*>plan


cdef inline Reach reach_of(Strided array) noexcept nogil:
    cdef uintptr_t start = <uintptr_t>array.data
    cdef Reach reach = Reach(start, start + array.itemsize)
    cdef Py_ssize_t distance
    cdef int axis
    for axis in range(array.rank):
        if array.shape[axis] == 0:
            return Reach(start, start)
        distance = (array.shape[axis] - 1) * array.strides[axis]
        if distance < 0:
            reach.start += distance
        else:
            reach.end += distance
    return reach


cdef inline bint reaches_meet(Reach first, Reach second) noexcept nogil:
    return first.start < second.end and second.start < first.end
