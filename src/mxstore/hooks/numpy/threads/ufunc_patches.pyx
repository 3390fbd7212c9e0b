"""Stands in front of each ufunc's vectorcall, which operators go through too."""

cimport numpy as cnp
from cpython.ref cimport Py_XDECREF

from mxstore.hooks.numpy.threads.arrays cimport (
    count_in,
    is_array,
    itemsize_of,
    nbytes_in,
    rank_of,
    shape_of,
)
from mxstore.hooks.numpy.threads.elementwise cimport call_ufunc
from mxstore.hooks.numpy.threads.fourier cimport call_transform
from mxstore.hooks.numpy.threads.sharing cimport is_large, threads_for
from mxstore.hooks.numpy.threads.slots cimport Py_None, is_answer, tuple_size
from mxstore.hooks.numpy.threads.small_calls cimport SmallCall, is_small_call, run_small_call
from mxstore.hooks.patching cimport Object, swap
from mxstore.system.atomics cimport load_pointer
from mxstore.system.floats cimport FE_DIVBYZERO, FE_INVALID, FE_OVERFLOW, FE_UNDERFLOW

import numpy as np

cnp.import_array()
cnp.import_umath()

ctypedef Object (*Vectorcall)(Object, Object*, size_t, Object) noexcept
ctypedef Object (*UfuncHandler)(Object, Object*, Py_ssize_t, Object, size_t, bint, int*) noexcept
ctypedef Object (*TransformHandler)(Object, Object*, Object, size_t, int*) noexcept


cdef extern from "Python.h":
    bint is_float "PyFloat_CheckExact"(Object)
    Py_ssize_t PyVectorcall_NARGS(size_t)


cdef extern from "numpy/ufuncobject.h":
    enum:
        NPY_FPE_DIVIDEBYZERO, NPY_FPE_INVALID, NPY_FPE_OVERFLOW, NPY_FPE_UNDERFLOW

    ctypedef struct PyUFuncObject:
        int nin
        const char* name
        void* vectorcall

    int PyUFunc_GiveFloatingpointErrors(const char* name, int errors)


cdef enum:
    COSTLY = 8  # A function such as `exp` is worth sharing at this fraction of the size.
    FOURIER_COST = 4
    FEW_COLUMNS = 1024

cdef Vectorcall numpy_call = <Vectorcall>(<PyUFuncObject*><Object>np.add).vectorcall
cdef tuple ARITHMETIC = (np.add, np.subtract, np.multiply, np.divide)
cdef object scipy_actions = None  # `scipy.special.geterr`


def patch_ufunc(ufunc, bint on, *, bint costly=False, geterr=None):
    """One of SciPy's comes with its `geterr`. One with a signature must be `numpy.fft`'s."""
    global scipy_actions
    if not isinstance(ufunc, np.ufunc):
        raise TypeError(f"expected a ufunc, not {ufunc!r}")
    cdef Vectorcall stub = call_costly if costly else call_cheap
    if geterr is not None:
        stub, scipy_actions = call_special, geterr
    elif ufunc in ARITHMETIC:
        stub = call_arithmetic
    elif ufunc.signature is not None:
        stub = call_fourier
    swap(&(<PyUFuncObject*><Object>ufunc).vectorcall, <void*>numpy_call, <void*>stub, on)


cdef Object call_arithmetic(Object ufunc, Object* arguments, size_t count, Object names) noexcept:
    cdef SmallCall small
    cdef int flags = 0
    if names != NULL or not is_small_call(&small, ufunc, arguments, PyVectorcall_NARGS(count)):
        return call(ufunc, arguments, count, names, 1, False)
    cdef Object result = run_small_call(&small, &flags)
    return result if flags == 0 else reported(ufunc, result, flags)


cdef Object call_cheap(Object ufunc, Object* arguments, size_t count, Object names) noexcept:
    return call(ufunc, arguments, count, names, 1, False)


cdef Object call_costly(Object ufunc, Object* arguments, size_t count, Object names) noexcept:
    return call(ufunc, arguments, count, names, COSTLY, False)


cdef Object call_special(Object ufunc, Object* arguments, size_t count, Object names) noexcept:
    return call(ufunc, arguments, count, names, COSTLY, True)


cdef Object call_fourier(Object ufunc, Object* arguments, size_t count, Object names) noexcept:
    if PyVectorcall_NARGS(count) != 2 or names == NULL or tuple_size(names) != 2:
        return numpy_call(ufunc, arguments, count, names)
    cdef size_t threads = threads_for(FOURIER_COST * nbytes_in(arguments[3]))  # That is `out`.
    cdef int flags = 0
    cdef Object result
    if threads > 1:
        result = (<TransformHandler><void*>call_transform)(ufunc, arguments, names, threads, &flags)
        if is_answer(result):
            return reported(ufunc, result, flags)
    return numpy_call(ufunc, arguments, count, names)


cdef inline Object call(
    Object ufunc, Object* arguments, size_t count, Object names, size_t cost, bint special
) noexcept:
    cdef int inputs = (<PyUFuncObject*>ufunc).nin
    cdef size_t nbytes = 0
    if PyVectorcall_NARGS(count) >= inputs:
        nbytes = joint_nbytes(arguments[0], Py_None if inputs == 1 else arguments[1])
    if is_large(cost * nbytes):
        return call_large(ufunc, arguments, count, names, threads_for(cost * nbytes), special)
    return numpy_call(ufunc, arguments, count, names)


cdef inline size_t joint_nbytes(Object first, Object second) noexcept:
    """About those of the result, if the two can be broadcast."""
    if not is_array(first):
        first, second = second, first
        if not is_array(first):
            return 0
    cdef cnp.PyArrayObject* array = <cnp.PyArrayObject*>first
    cdef cnp.PyArrayObject* other = <cnp.PyArrayObject*>second
    if not is_array(second):
        return count_in(first) * max(itemsize_of(array), 4 * is_float(second))
    cdef size_t nbytes = max(itemsize_of(array), itemsize_of(other))
    cdef int back, rank = rank_of(array), other_rank = rank_of(other)
    for back in range(1, max(rank, other_rank) + 1):
        nbytes *= max(
            shape_of(array)[rank - back] if back <= rank else 1,
            shape_of(other)[other_rank - back] if back <= other_rank else 1,
        )
    return nbytes


cdef Object call_large(
    Object ufunc, Object* arguments, size_t count, Object names, size_t threads, bint special
) noexcept:
    cdef int flags = 0
    cdef Object result
    if threads < 2 and not broadcasts_rows(ufunc, arguments):
        return numpy_call(ufunc, arguments, count, names)
    result = (<UfuncHandler><void*>try_ufunc)(
        ufunc, arguments, PyVectorcall_NARGS(count), names, threads, special, &flags
    )
    if not is_answer(result):
        return numpy_call(ufunc, arguments, count, names)
    return reported(ufunc, result, flags)


cdef inline bint broadcasts_rows(Object ufunc, Object* arguments) noexcept:
    """Whether it is arithmetic that is likely to be faster than NumPy's even on one thread."""
    if load_pointer(&(<PyUFuncObject*>ufunc).vectorcall) != <void*>call_arithmetic:
        return False
    if not (is_array(arguments[0]) and is_array(arguments[1])):
        return False
    cdef Object small = arguments[0]
    cdef Object large = arguments[1]
    if count_in(small) > count_in(large):
        small, large = large, small
    cdef cnp.PyArrayObject* array = <cnp.PyArrayObject*>large
    return 1 < count_in(small) < count_in(large) and (
        cnp.PyArray_TYPE(<cnp.ndarray>small) == cnp.PyArray_TYPE(<cnp.ndarray>large)
        and shape_of(array)[rank_of(array) - 1] <= FEW_COLUMNS
    )


cdef inline Object reported(Object ufunc, Object result, int flags) noexcept:
    cdef int errors = (
        (NPY_FPE_DIVIDEBYZERO if flags & FE_DIVBYZERO else 0)
        | (NPY_FPE_OVERFLOW if flags & FE_OVERFLOW else 0)
        | (NPY_FPE_UNDERFLOW if flags & FE_UNDERFLOW else 0)
        | (NPY_FPE_INVALID if flags & FE_INVALID else 0)
    )
    if errors != 0 and PyUFunc_GiveFloatingpointErrors((<PyUFuncObject*>ufunc).name, errors) < 0:
        Py_XDECREF(result)
        return NULL
    return result


cdef object try_ufunc(
    Object ufunc, Object* arguments, Py_ssize_t count, Object names, size_t threads, bint special,
    int* flags,
):
    if special:  # SciPy's setting belongs to a thread, so a worker would not follow it.
        for error, action in scipy_actions().items():
            if action != "ignore" and error != "memory":
                return NotImplemented
    keywords = () if names == NULL else <tuple>names
    return call_ufunc(<object>ufunc, arguments, count, keywords, threads, flags)
