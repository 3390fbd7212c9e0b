# Arithmetic on small arrays of floats or integers, straight to NumPy's loop.
#
# NumPy spends most of such a call on working out what to do, and the pool and the check of size add
# a tenth to that. This shortcut more than pays them back. It makes the one call that NumPy would.

cimport numpy as cnp
from cpython.object cimport PyTypeObject
from cpython.ref cimport Py_XINCREF
from libc.math cimport fabs
from numpy cimport npy_intp

from mxstore.hooks.numpy.threads.arrays cimport (
    PyArray_Type,
    count_in,
    is_array,
    is_writable,
)
from mxstore.hooks.numpy.threads.sharing cimport is_large
from mxstore.hooks.numpy.threads.slots cimport Py_TYPE, is_int
from mxstore.hooks.patching cimport Object
from mxstore.kernels.ndarrays cimport may_overlap
from mxstore.system.floats cimport take_float_flags

ctypedef void (*LegacyLoop)(char**, const npy_intp*, const npy_intp*, void*) noexcept nogil


cdef extern from "numpy/arrayscalars.h":
    PyTypeObject PyDoubleArrType_Type
    PyTypeObject PyFloat_Type
    double PyFloat_AS_DOUBLE(Object)
    long PyLong_AsLongAndOverflow(Object, int* overflow)

    ctypedef struct DTypeClass "PyArray_DTypeMeta":
        void* singleton

    Object dtype_of "(PyObject*)PyArray_DESCR"(cnp.PyArrayObject*)
    Object allocate_array "PyArray_NewFromDescr"(
        PyTypeObject*, cnp.PyArray_Descr*, int, const npy_intp*, const npy_intp*, void*, int, Object
    )


cdef extern from "numpy/ufuncobject.h":
    ctypedef struct Ufunc "PyUFuncObject":
        int ntypes
        const char* types
        LegacyLoop* functions
        void** data


cdef enum:
    GIL_FREE_COUNT = 500  # Above this, NumPy lets other threads run.


cdef union Scalar:
    float single
    double wide
    long whole  # Its first bytes are any narrower integer that holds it.


cdef struct SmallCall:
    Object model  # An operand that is an array.
    Object out    # Or NULL.
    LegacyLoop loop
    void* loop_data
    npy_intp count
    char* data[3]
    npy_intp[3] strides
    Scalar scalar


cdef inline bint is_small_call(
    SmallCall* call, Object ufunc, Object* arguments, Py_ssize_t count
) noexcept:
    if count != 2 and not (count == 3 and arguments[2] == arguments[0] and is_array(arguments[0])):
        return False
    cdef int place = 0 if is_array(arguments[0]) else 1
    cdef Object model = arguments[place]
    cdef Object other = arguments[1 - place]
    if not is_array(model) or not take_operand(call, place, model):
        return False
    cdef int number = cnp.PyArray_TYPE(<cnp.ndarray>model)
    cdef npy_intp width = cnp.PyArray_ITEMSIZE(<cnp.ndarray>model)
    call.model, call.out, call.count = model, model if count == 3 else NULL, count_in(model)
    if not cnp.NPY_BYTE <= number <= cnp.NPY_DOUBLE or call.count == 0:
        return False
    if is_large(call.count * width):
        return False
    if not is_array(other):
        if not take_scalar(call, other, number, width):
            return False
        call.data[1 - place], call.strides[1 - place] = <char*>&call.scalar, 0
    elif not (is_alike(model, other) and take_operand(call, 1, other)):
        return False
    call.strides[2] = width
    if call.out != NULL:
        if call.strides[0] != width or not is_writable(<cnp.ndarray>model):
            return False
        if is_array(other) and may_overlap(<cnp.ndarray>model, <cnp.ndarray>other):
            return False
    return find_loop(call, ufunc, number)


cdef inline bint is_alike(Object first, Object second) noexcept:
    return dtype_of(<cnp.PyArrayObject*>first) == dtype_of(<cnp.PyArrayObject*>second) and (
        cnp.PyArray_SAMESHAPE(<cnp.ndarray>first, <cnp.ndarray>second)
    )


cdef inline bint take_operand(SmallCall* call, int place, Object array) noexcept:
    cdef int rank = cnp.PyArray_NDIM(<cnp.ndarray>array)
    if rank == 0 or not cnp.PyArray_ISALIGNED(<cnp.ndarray>array):
        return False
    cdef Object dtype = dtype_of(<cnp.PyArrayObject*>array)
    if dtype != <Object>(<DTypeClass*>Py_TYPE(dtype)).singleton:  # It may have metadata, say.
        return False
    call.data[place] = cnp.PyArray_BYTES(<cnp.ndarray>array)
    if rank == 1:
        call.strides[place] = cnp.PyArray_STRIDE(<cnp.ndarray>array, 0)
        return True
    call.strides[place] = cnp.PyArray_ITEMSIZE(<cnp.ndarray>array)
    return cnp.PyArray_IS_C_CONTIGUOUS(<cnp.ndarray>array)


cdef inline bint take_scalar(SmallCall* call, Object scalar, int number, npy_intp width) noexcept:
    if number >= cnp.NPY_FLOAT:
        return take_float(call, scalar, number)
    return take_int(call, scalar, number, width)


cdef inline bint take_int(SmallCall* call, Object scalar, int number, npy_intp width) noexcept:
    cdef int overflow
    if not is_int(scalar):
        return False
    call.scalar.whole = PyLong_AsLongAndOverflow(scalar, &overflow)
    cdef bint is_signed = cnp.PyTypeNum_ISSIGNED(number)
    cdef long beyond = call.scalar.whole >> min(8 * width - is_signed, 63)
    return not overflow and (beyond == 0 or is_signed and beyond == -1)


cdef inline bint take_float(SmallCall* call, Object scalar, int number) noexcept:
    cdef double value
    cdef int overflow
    if is_int(scalar):
        value = PyLong_AsLongAndOverflow(scalar, &overflow)
        if overflow or fabs(value) > 1 << 24:
            return False
    elif Py_TYPE(scalar) == &PyFloat_Type or (
        Py_TYPE(scalar) == &PyDoubleArrType_Type and number == cnp.NPY_DOUBLE
    ):
        value = PyFloat_AS_DOUBLE(scalar)
    else:
        return False
    if number == cnp.NPY_DOUBLE:
        call.scalar.wide = value
    elif value == 0 or 1.2e-38 <= fabs(value) <= 3.4e38:
        call.scalar.single = <float>value
    else:
        return False
    return True


cdef inline bint find_loop(SmallCall* call, Object ufunc, int number) noexcept:
    cdef const char* types = (<Ufunc*>ufunc).types
    cdef int index
    for index in range((<Ufunc*>ufunc).ntypes):
        if types[3 * index] == types[3 * index + 1] == types[3 * index + 2] == number:
            call.loop = (<Ufunc*>ufunc).functions[index]
            call.loop_data = (<Ufunc*>ufunc).data[index]
            return True
    return False


cdef inline Object run_small_call(SmallCall* call, int* flags) noexcept:
    """Returns NULL, with an exception set, if there is no memory."""
    cdef Object result = call.out
    cdef Object dtype = dtype_of(<cnp.PyArrayObject*>call.model)
    Py_XINCREF(dtype if result == NULL else result)
    if result == NULL:
        result = allocate_array(
            &PyArray_Type, <cnp.PyArray_Descr*>dtype, cnp.PyArray_NDIM(<cnp.ndarray>call.model),
            cnp.PyArray_DIMS(<cnp.ndarray>call.model), NULL, NULL, 0, NULL,
        )
        if result == NULL:
            return NULL
    call.data[2] = cnp.PyArray_BYTES(<cnp.ndarray>result)
    take_float_flags()
    if call.count <= GIL_FREE_COUNT:
        call.loop(call.data, &call.count, call.strides, call.loop_data)
    else:
        with nogil:
            call.loop(call.data, &call.count, call.strides, call.loop_data)
    flags[0] = take_float_flags()
    return result
