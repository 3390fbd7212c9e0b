from mxstore.hooks.numpy.threads.loops cimport Loop
from mxstore.hooks.numpy.threads.walks cimport Walk

cdef enum:
    COLUMNS_STEP = 256  # Bytes. No loop's vector code takes more at a time.
    SHORT_ROW = 2048    # Bytes. NumPy's own loop finds the extreme of a longer one sooner.

cdef enum Outcome:
    UNSUITED  # Nothing was written.
    IN_DOUBT  # NumPy has to do it.
    DONE


# The walk's first operand is the result, which holds the identity if the ufunc has one.
cdef Outcome reduce_matrix(ufunc, const Loop* loop, Walk walk, size_t threads) except *
