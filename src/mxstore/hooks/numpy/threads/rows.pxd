from numpy cimport npy_intp

from mxstore.hooks.numpy.threads.loops cimport Loop
from mxstore.hooks.numpy.threads.walks cimport Walk


# Whether NumPy's own way of making the calls would be the slower. The one output comes last.
cdef bint has_short_rows(Walk walk, int operands) noexcept
# For operands that need no cast. Returns the floating-point flags.
cdef int run_by_rows(
    const Loop* loop, Walk walk, int operands, size_t threads, bint streams
) except -1
# One call of a loop. It writes by way of a stage of STAGE bytes, so that the output's old contents
# are never read from memory.
cdef void stream_call(
    const Loop* loop, int output, char** data, npy_intp count, const npy_intp* strides, char* stage
) noexcept nogil
