from cpython.object cimport PyObject


# For a call of one of `numpy.fft`'s ufuncs. Returns its result, with the floating-point flags that
# it raised, or NotImplemented.
cdef object call_transform(
    PyObject* ufunc, PyObject** arguments, Py_ssize_t count, PyObject* names, size_t threads,
    int* flags,
)
