"""The C table's functions for work on the calling thread and the workers."""

from libc.stdint cimport uint8_t

from mxstore.capi.header cimport (
    MX_INVALID,
    MX_NO_MEMORY,
    MX_OK,
    MX_OVERLAP,
    MX_TYPE_COMPLEX64,
    MX_TYPE_COMPLEX128,
    MX_TYPE_FLOAT32,
    MX_TYPE_SWAPPED,
    MX_UNSUPPORTED,
    mx_parallel_for,
    mx_range_function,
)
from mxstore.capi.memory cimport NativeDevice, api
from mxstore.kernels.conversions cimport Element, find_conversion, keep_bytes
from mxstore.kernels.levels cimport kernels
from mxstore.kernels.permute cimport MAX_RANK
from mxstore.kernels.strided cimport plan_copy, reach_of, reaches_meet, run_plan_on, threads_wanted
from mxstore.kernels.thread_limits cimport MAX_THREADS, known_thread_count, thread_count
from mxstore.kernels.workers cimport run_in_parallel, spare_thread_count

cdef uint8_t[17] ITEMSIZES = [1, 1, 1, 2, 2, 4, 4, 8, 8, 4, 8, 2, 2, 1, 1, 8, 16]  # By mx_type.


cdef bint is_valid(const mx_array* array) noexcept nogil:
    cdef int axis
    if array.device == NULL or not 0 <= array.rank <= MAX_RANK:
        return False
    for axis in range(array.rank):
        if array.shape[axis] < 0:
            return False
    return 0 <= array.type & ~MX_TYPE_SWAPPED <= MX_TYPE_COMPLEX128


cdef Element element_of(const mx_array* array) noexcept nogil:
    """The header's types are in the kernels' order, and then come the complex ones."""
    cdef int type = array.type & ~MX_TYPE_SWAPPED
    cdef bint is_complex = type >= MX_TYPE_COMPLEX64
    cdef int number = type - MX_TYPE_COMPLEX64 + MX_TYPE_FLOAT32 if is_complex else type
    return Element(number, ITEMSIZES[type], is_complex, type != array.type)


cdef Strided strided_of(const mx_array* array) noexcept nogil:
    return Strided(
        <char*>array.data, element_of(array).itemsize, array.rank,
        <const Py_ssize_t*>array.shape, <const Py_ssize_t*>array.strides,
    )


cdef int plan_arrays(
    Plan* plan, const mx_array* dst, const mx_array* src, size_t job_nbytes=0
) noexcept nogil:
    cdef int axis
    if not (is_valid(dst) and is_valid(src) and dst.rank == src.rank):
        return MX_INVALID
    for axis in range(dst.rank):
        if dst.shape[axis] != src.shape[axis]:
            return MX_INVALID
    cdef Strided[2] operands
    operands[0], operands[1] = strided_of(dst), strided_of(src)
    if reach_of(operands[0]).start == reach_of(operands[0]).end:
        return EMPTY
    if not ((<NativeDevice*>dst.device).addressable and (<NativeDevice*>src.device).addressable):
        return MX_UNSUPPORTED
    if reaches_meet(reach_of(operands[0]), reach_of(operands[1])):
        return MX_OVERLAP
    cdef bint found
    if dst.type == src.type:
        found = keep_bytes(&plan.conversion, operands[0].itemsize)
    else:
        found = find_conversion(&plan.conversion, kernels, element_of(dst), element_of(src), NULL)
    return MX_OK if found and plan_copy(plan, operands, 2, job_nbytes) else MX_UNSUPPORTED


cdef inline size_t allowed(size_t threads) noexcept nogil:
    return known_thread_count() if threads == 0 else min(threads, <size_t>MAX_THREADS)


cdef int copy(
    const mx_array* dst, const mx_array* src, size_t threads, int* float_errors
) noexcept nogil:
    return copy_on(run_in_parallel, dst, src, 0, threads, float_errors)


cdef int copy_on(
    mx_parallel_for run, const mx_array* dst, const mx_array* src, size_t job_nbytes,
    size_t threads, int* float_errors,
) noexcept nogil:
    cdef Plan plan
    cdef int status = plan_arrays(&plan, dst, src, job_nbytes)
    if status == MX_OK:
        if not run_plan_on(run, &plan, min(threads_wanted(&plan), allowed(threads))):
            status = MX_NO_MEMORY
    if float_errors != NULL:
        float_errors[0] = plan.errors if status == MX_OK else 0
    return MX_OK if status == EMPTY else status


cdef void parallel_for(
    mx_range_function function, void* context, size_t count, size_t threads
) noexcept nogil:
    if count != 0:
        run_in_parallel(function, context, count, allowed(threads))


thread_count()
api.num_threads, api.spare_threads = known_thread_count, spare_thread_count
api.copy, api.copy_on, api.parallel_for = copy, copy_on, parallel_for
