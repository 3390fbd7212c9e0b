"""Calls a loop that gives the same bits however it is called, on operands that have short rows.

NumPy would copy each operand that is not one run into a buffer, over and over. Here a row that is
worth a call gets one where it lies, and a broadcast row is repeated into a buffer only once.
"""

cimport numpy as cnp

from mxstore.hooks.numpy.threads.arrays cimport MAX_AXES
from mxstore.hooks.numpy.threads.loops cimport run_loop
from mxstore.hooks.numpy.threads.sharing cimport share
from mxstore.hooks.numpy.threads.walks cimport GRAIN, MAX_OPERANDS, STAGE
from mxstore.kernels.levels cimport kernels
from mxstore.kernels.permute cimport MEMORY_TO_CACHE, Box, Side, add_side, permute

cnp.import_array()

cdef enum:
    LONG_ROW = 4096     # Elements. From here on NumPy makes a call for each row too.
    WORTH_A_CALL = 512  # Bytes.
    BUFFER = 8192       # Bytes.
    OWN_SPACE = STAGE + MAX_OPERANDS * BUFFER


cdef struct Job:
    Loop loop
    int operands
    char* data[MAX_OPERANDS]
    npy_intp[MAX_OPERANDS] widths
    int rank
    const npy_intp* shape  # From the innermost axis, as are the strides.
    const npy_intp* strides[MAX_AXES]
    # A call takes `span` steps along `axis`, and at each the `core` elements of the axes before it.
    int axis
    npy_intp core
    npy_intp span
    npy_intp spans
    bint[MAX_OPERANDS] is_buffered
    npy_intp[MAX_OPERANDS] steps  # As the loop sees them.
    bint streams
    char* scratch


cdef bint has_short_rows(Walk walk, int operands) noexcept:
    if walk.rank < 2 or walk.shape[0] >= LONG_ROW:
        return False
    cdef int output = operands - 1
    cdef npy_intp nbytes = walk.shape[0] * cnp.PyArray_ITEMSIZE(walk.operand(output))
    return nbytes >= WORTH_A_CALL or (
        walk.strides_on(1)[output] == walk.strides_on(0)[output] * walk.shape[0]
    )


cdef int run_by_rows(
    const Loop* loop, Walk walk, int operands, size_t threads, bint streams
) except -1:
    cdef Job job
    job.loop, job.operands, job.rank, job.shape = loop[0], operands, walk.rank, walk.shape
    cdef int index
    cdef npy_intp widest = 1
    for index in range(operands):
        job.data[index] = walk.origin_of(index)
        job.widths[index] = cnp.PyArray_ITEMSIZE(walk.operand(index))
        widest = max(widest, job.widths[index])
    for index in range(job.rank):
        job.strides[index] = walk.strides_on(index)
    shape_calls(&job, widest)
    cdef size_t calls = job.spans
    for index in range(job.axis + 1, job.rank):
        calls *= job.shape[index]
    job.streams = streams and job.core * job.span * job.widths[operands - 1] >= WORTH_A_CALL
    job.scratch = walk.scratch(threads, OWN_SPACE)
    return share(make_calls, &job, calls, threads)


cdef void shape_calls(Job* job, npy_intp widest) noexcept:
    job.axis, job.core = 0, 1
    while job.axis + 1 < job.rank and is_worth_merging(job, widest):
        job.core *= job.shape[job.axis]
        job.axis += 1
    job.span = job.shape[job.axis]
    if job.axis != 0:
        job.span = min(job.span, BUFFER // (job.core * widest))
    job.spans = (job.shape[job.axis] + job.span - 1) // job.span
    cdef int index
    for index in range(job.operands):
        job.is_buffered[index] = not is_one_run(job, index, job.axis)
        job.steps[index] = job.widths[index] if job.is_buffered[index] else job.strides[0][index]


cdef bint is_worth_merging(const Job* job, npy_intp widest) noexcept:
    """Whether calls should reach into the next axis out."""
    cdef int index, outer = job.axis + 1
    cdef npy_intp nbytes = job.core * job.shape[job.axis] * widest
    if 2 * nbytes > BUFFER or not is_one_run(job, job.operands - 1, outer):
        return False
    for index in range(job.operands if nbytes >= WORTH_A_CALL else 0):
        if not is_one_run(job, index, outer) and job.strides[outer][index] != 0:
            return False
    return True


cdef bint is_one_run(const Job* job, int operand, int last_axis) noexcept:
    cdef int axis
    for axis in range(last_axis):
        if job.strides[axis + 1][operand] != job.strides[axis][operand] * job.shape[axis]:
            return False
    return True


cdef void make_calls(void* context, size_t worker, size_t begin, size_t end) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef char* stage = job.scratch + worker * OWN_SPACE
    cdef npy_intp[MAX_AXES] position
    cdef char* data[MAX_OPERANDS]
    cdef char* held[MAX_OPERANDS]  # Where each buffer's contents came from.
    cdef npy_intp[MAX_OPERANDS] held_spans
    cdef npy_intp span, outer = begin // job.spans
    cdef int axis, index
    position[job.axis] = begin % job.spans * job.span
    for axis in range(job.axis + 1, job.rank):
        position[axis], outer = outer % job.shape[axis], outer // job.shape[axis]
    for index in range(job.operands):
        held[index], held_spans[index] = NULL, 0
    for _ in range(begin, end):
        span = min(job.span, job.shape[job.axis] - position[job.axis])
        for index in range(job.operands):
            data[index] = job.data[index]
            for axis in range(job.axis, job.rank):
                data[index] += position[axis] * job.strides[axis][index]
            if job.is_buffered[index]:
                if data[index] != held[index] or span > held_spans[index]:
                    fill(job, index, stage + STAGE + index * BUFFER, data[index], span)
                    held[index], held_spans[index] = data[index], span
                data[index] = stage + STAGE + index * BUFFER
        if job.streams:
            stream_call(&job.loop, job.operands - 1, data, span * job.core, job.steps, stage)
        else:
            run_loop(&job.loop, data, span * job.core, job.steps)
        axis = job.axis
        position[axis] += span
        while position[axis] == job.shape[axis] and axis + 1 < job.rank:
            position[axis] = 0
            axis += 1
            position[axis] += 1
    if job.streams:
        kernels.fence()


cdef void fill(
    const Job* job, int operand, char* buffer, const char* items, npy_intp span
) noexcept nogil:
    cdef Box box
    cdef npy_intp length, stride = job.widths[operand]
    cdef int axis
    box.rank = 0
    for axis in range(job.axis + 1):
        length = span if axis == job.axis else job.shape[axis]
        add_side(&box, Side(length, stride, job.strides[axis][operand]))
        stride *= length
    permute(kernels, buffer, items, &box, job.widths[operand], MEMORY_TO_CACHE)


cdef void stream_call(
    const Loop* loop, int output, char** data, npy_intp count, const npy_intp* strides, char* stage
) noexcept nogil:
    cdef char* staged[MAX_OPERANDS]
    cdef npy_intp part, done = 0, width = strides[output]
    cdef int index
    while done < count:
        part = GRAIN if count - done >= 2 * GRAIN else count - done
        for index in range(output):
            staged[index] = data[index] + done * strides[index]
        staged[output] = stage
        run_loop(loop, staged, part, strides)
        kernels.stream(data[output] + done * width, stage, part * width)
        done += part
