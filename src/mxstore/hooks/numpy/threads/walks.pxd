# NumPy's own iterator, with a copy for each thread.
#
# An inner loop's result can depend on how it is called: its vector code and its scalar code may
# round differently or keep different NaNs, and a sum depends on where its runs end. So a walk makes
# the very calls that NumPy would, with the same buffers and strides. It is cut into *units* only
# between two calls, or inside a long one at a multiple of every vector's length.

cimport numpy as cnp
from numpy cimport npy_intp

from mxstore.hooks.numpy.threads.arrays cimport MAX_AXES


cdef extern from "numpy/arrayobject.h" nogil:
    ctypedef struct Iterator "NpyIter":
        pass

    ctypedef int (*Advance "NpyIter_IterNextFunc *")(Iterator*) noexcept nogil
    int set_range "NpyIter_ResetToIterIndexRange"(Iterator*, npy_intp, npy_intp, char** error)
    bint is_first_visit "NpyIter_IsFirstVisit"(Iterator*, int operand)

    enum:
        NPY_ITER_ALIGNED, NPY_ITER_ALLOCATE, NPY_ITER_NO_BROADCAST, NPY_ITER_NO_SUBTYPE
        NPY_ITER_READONLY, NPY_ITER_READWRITE, NPY_ITER_WRITEONLY, NPY_ITER_DONT_NEGATE_STRIDES

cdef enum:
    MAX_OPERANDS = 4
    GRAIN = 1024  # Elements.
    STAGE = 2 * GRAIN * 16  # Bytes, for the longest unit of the widest type.


cdef struct Cursor:  # One thread's. The pointers show the current call.
    Iterator* iterator
    Advance advance
    char** data
    npy_intp* strides
    npy_intp* count


cdef struct Cuts:
    npy_intp period  # NumPy's calls start afresh after so many elements.
    npy_intp step
    npy_intp steps   # In a period. The last takes whatever is left.
    npy_intp units


cdef class Walk:
    cdef Iterator* first
    cdef Cursor* cursors
    cdef void* space
    cdef size_t threads
    cdef npy_intp size
    cdef npy_intp call_size  # The longest of NumPy's calls, unless it is reducing in its buffers.
    cdef bint is_long        # They are longer than a buffer, so they use none.
    cdef int rank            # Once axes that follow on are merged.
    cdef npy_intp[MAX_AXES] shape  # From the innermost axis.
    cdef npy_intp period

    cdef cnp.ndarray operand(self, int index)
    # Where the walk starts in an operand, and each operand's stride along one of its axes.
    cdef char* origin_of(self, int index) noexcept
    cdef const npy_intp* strides_on(self, int axis) noexcept
    # Gives each of `threads` a cursor.
    cdef int prepare(self, size_t threads) except -1
    # Once: `nbytes` for each thread, in whole cache lines. The caller's stack may be tiny.
    cdef char* scratch(self, size_t threads, size_t nbytes) except NULL
    # With `inside_calls` false, each unit is one whole call.
    cdef Cuts cuts(self, bint inside_calls) noexcept


cdef npy_intp buffer_size() except -1
# An operand of None is allocated. `axes` is for the first operand, or NULL.
cdef Walk start_walk(
    list operands, tuple dtypes, unsigned* flags, unsigned own_flags, int* axes, npy_intp buffered
)


cdef inline npy_intp start_of(const Cuts* cuts, npy_intp unit) noexcept nogil:
    return unit // cuts.steps * cuts.period + unit % cuts.steps * cuts.step


cdef inline void seek(Cursor* cursor, npy_intp begin, npy_intp end) noexcept nogil:
    """The range is not empty, and the cursor has come to the end of its last one."""
    cdef char* error  # Giving it a place keeps NumPy from touching Python. Numbers cause none.
    set_range(cursor.iterator, begin, end, &error)
