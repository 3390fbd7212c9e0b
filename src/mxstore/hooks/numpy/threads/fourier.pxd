from cpython.object cimport PyObject


# For a call of one of `numpy.fft`'s ufuncs, with two positional arguments and two named ones.
# Returns its result, with the floating-point flags that it raised, or NotImplemented.
cdef object call_transform(
    PyObject* ufunc, PyObject** arguments, PyObject* names, size_t threads, int* flags
)
