"""Stands in front of NumPy's built-in functions and methods."""

cimport numpy as cnp
from cpython.ref cimport Py_INCREF
from libc.string cimport memcpy

from mxstore.hooks.numpy.threads.arrays cimport count_in, is_array, itemsize_of, nbytes_in
from mxstore.hooks.numpy.threads.sharing cimport SORTING_COST, is_large
from mxstore.hooks.numpy.threads.slots cimport (
    Py_NotImplemented,
    PyObject_Vectorcall,
    is_answer,
    is_int,
    is_tuple,
    tuple_item,
    tuple_size,
)
from mxstore.hooks.patching cimport (
    METH_FASTCALL,
    METH_KEYWORDS,
    METH_NOARGS,
    METH_VARARGS,
    Binary,
    Fast,
    FastWithNames,
    Object,
    Patch,
    PyMethodDef,
    TupleWithDict,
    define_patch,
    definition_of,
    switch_patch,
)

import numpy as np
from numpy._core import _multiarray_umath as core

from mxstore.hooks.numpy.threads import (
    accumulations,
    copies,
    joins,
    lanes,
    masks,
    quantiles,
    reductions,
    searches,
    selections,
)

cnp.import_array()


cdef extern from "Python.h":
    long PyLong_AsLongAndOverflow(Object, int* overflow)
    bint is_list "PyList_CheckExact"(Object)
    Object PyObject_VectorcallDict(Object, Object*, size_t, Object)


cdef extern from "numpy/arrayobject.h":
    bint is_c_contiguous "PyArray_IS_C_CONTIGUOUS"(cnp.PyArrayObject*)


cdef enum:
    MAX_ARGUMENTS = 10

cdef enum Entry:
    COPY, COPY_KEEPING_ORDER, ASTYPE, FLATTEN, RAVEL, RESHAPE, FILL, ARRAY, ASARRAY, ASANYARRAY
    ASCONTIGUOUSARRAY, ASFORTRANARRAY, COPYTO, CONCATENATE, REDUCE, ACCUMULATE, WHERE, TAKE
    PUTMASK, REPEAT, SORT, ARGSORT, ARGMAX, ARGMIN, NONZERO, SEARCHSORTED, INTERP, PARTITION
    ENTRIES


cdef Patch[<int>ENTRIES] patches
cdef Object[<int>ENTRIES] handlers  # Their modules keep them alive.
cdef object array_of = joins.array_of


def patch_methods(bint on):
    cdef int entry
    for entry in range(<int>ENTRIES):
        switch_patch(&patches[entry], on)


# Handing over

cdef Object ask(
    Entry entry, Object owner, Object* arguments, Py_ssize_t count, Object names
) noexcept:
    """Calls the handler, with `owner` first unless that is NULL."""
    cdef Object[MAX_ARGUMENTS] joined
    cdef Py_ssize_t total = count + (0 if names == NULL else tuple_size(names))
    if owner == NULL:
        return PyObject_Vectorcall(handlers[<int>entry], arguments, count, names)
    if total >= MAX_ARGUMENTS:
        Py_INCREF(<object>Py_NotImplemented)
        return Py_NotImplemented
    joined[0] = owner
    if total != 0:
        memcpy(&joined[1], arguments, total * sizeof(Object))
    return PyObject_Vectorcall(handlers[<int>entry], joined, count + 1, names)


cdef inline Object method(
    Entry entry, bint wanted, Object owner, Object* arguments, Py_ssize_t count, Object names
) noexcept:
    cdef Object result
    if wanted:
        result = ask(entry, owner, arguments, count, names)
        if is_answer(result):
            return result
    return (<FastWithNames>patches[<int>entry].original)(owner, arguments, count, names)


cdef inline Object function(
    Entry entry, bint wanted, Object module, Object* arguments, Py_ssize_t count, Object names
) noexcept:
    cdef Object result
    if wanted:
        result = ask(entry, NULL, arguments, count, names)
        if is_answer(result):
            return result
    return (<FastWithNames>patches[<int>entry].original)(module, arguments, count, names)


cdef Object tuple_method(
    Entry entry, bint wanted, Object owner, Object arguments, Object options
) noexcept:
    cdef Object[MAX_ARGUMENTS] joined
    cdef Object result
    cdef Py_ssize_t index, count = 0 if arguments == NULL else tuple_size(arguments)
    if wanted and count < MAX_ARGUMENTS:
        joined[0] = owner
        for index in range(count):
            joined[index + 1] = tuple_item(arguments, index)
        result = PyObject_VectorcallDict(handlers[<int>entry], joined, count + 1, options)
        if is_answer(result):
            return result
    if entry == RESHAPE or entry == REPEAT:
        return (<TupleWithDict>patches[<int>entry].original)(owner, arguments, options)
    return (<Binary>patches[<int>entry].original)(owner, arguments)


# Which calls may be large

cdef inline bint is_large_to_cast(Object array) noexcept:
    """Whether it would be with elements of 8 bytes."""
    return is_array(array) and is_large(8 * count_in(array))


cdef inline bint is_large_to_search(Object keys) noexcept:
    return is_array(keys) and is_large(SORTING_COST * 8 * count_in(keys))


cdef inline bint is_large_to_order(Object array, bint has_options) noexcept:
    """For a call that by default copies only what is not in C order."""
    if has_options:
        return is_large_to_cast(array)
    return is_large(nbytes_in(array)) and not is_c_contiguous(<cnp.PyArrayObject*>array)


cdef inline bint is_large_list(Object arrays) noexcept:
    """Of equal arrays, going by the first. NumPy is as quick with those of a few elements."""
    if is_list(arrays) or is_tuple(arrays):
        for first in <object>arrays:
            return nbytes_in(<Object>first) >= 256 and (
                is_large(len(<object>arrays) * nbytes_in(<Object>first))
            )
    return False


cdef inline bint is_large_repeat(Object array, Object repeats) noexcept:
    cdef int overflow
    return is_int(repeats) and is_array(array) and (
        is_large(max(PyLong_AsLongAndOverflow(repeats, &overflow), 0) * nbytes_in(array))
    )


cdef inline size_t reduction_nbytes(Object array) noexcept:
    """Narrow integers and booleans are usually cast on the way."""
    if not is_array(array):
        return 0
    return count_in(array) * max(itemsize_of(<cnp.PyArrayObject*>array), 4)


cdef size_t total_nbytes(Object arrays) noexcept:
    cdef size_t nbytes = 0
    if is_list(arrays) or is_tuple(arrays):
        for array in <object>arrays:
            nbytes += nbytes_in(<Object>array)
    return nbytes


# The stubs

cdef Object copy(Object array, Object* given, Py_ssize_t count, Object names) noexcept:
    return method(COPY, is_large(nbytes_in(array)), array, given, count, names)


cdef Object flatten(Object array, Object* given, Py_ssize_t count, Object names) noexcept:
    return method(FLATTEN, is_large(nbytes_in(array)), array, given, count, names)


cdef Object argmax(Object array, Object* given, Py_ssize_t count, Object names) noexcept:
    return method(ARGMAX, is_large(nbytes_in(array)), array, given, count, names)


cdef Object argmin(Object array, Object* given, Py_ssize_t count, Object names) noexcept:
    return method(ARGMIN, is_large(nbytes_in(array)), array, given, count, names)


cdef Object astype(Object array, Object* given, Py_ssize_t count, Object names) noexcept:
    return method(ASTYPE, is_large_to_cast(array), array, given, count, names)


cdef Object ravel(Object array, Object* given, Py_ssize_t count, Object names) noexcept:
    return method(RAVEL, is_large_to_order(array, False), array, given, count, names)


cdef Object sort(Object array, Object* given, Py_ssize_t count, Object names) noexcept:
    return method(SORT, is_large(SORTING_COST * nbytes_in(array)), array, given, count, names)


cdef Object argsort(Object array, Object* given, Py_ssize_t count, Object names) noexcept:
    return method(ARGSORT, is_large(SORTING_COST * nbytes_in(array)), array, given, count, names)


cdef Object partition(Object array, Object* given, Py_ssize_t count, Object names) noexcept:
    return method(PARTITION, is_large_to_search(array), array, given, count, names)


cdef Object take(Object array, Object* given, Py_ssize_t count, Object names) noexcept:
    cdef bint wanted = count != 0 and is_array(array) and is_array(given[0]) and (
        is_large(nbytes_in(array)) or is_large_to_cast(given[0])
    )
    return method(TAKE, wanted, array, given, count, names)


cdef Object nonzero(Object array, Object given) noexcept:
    return tuple_method(NONZERO, is_large_to_cast(array), array, given, NULL)


cdef Object searchsorted(Object array, Object* given, Py_ssize_t count, Object names) noexcept:
    cdef bint wanted = count != 0 and is_array(array) and is_large_to_search(given[0])
    return method(SEARCHSORTED, wanted, array, given, count, names)


cdef Object interp(Object module, Object* given, Py_ssize_t count, Object names) noexcept:
    cdef bint wanted = count != 0 and is_large_to_search(given[0])
    return function(INTERP, wanted, module, given, count, names)


cdef Object reduce(Object ufunc, Object* given, Py_ssize_t count, Object names) noexcept:
    cdef bint wanted = count != 0 and is_large(reduction_nbytes(given[0]))
    return method(REDUCE, wanted, ufunc, given, count, names)


cdef Object accumulate(Object ufunc, Object* given, Py_ssize_t count, Object names) noexcept:
    cdef bint wanted = count != 0 and is_large(nbytes_in(given[0]))
    return method(ACCUMULATE, wanted, ufunc, given, count, names)


cdef Object array(Object module, Object* given, Py_ssize_t count, Object names) noexcept:
    return convert(ARRAY, True, module, given, count, names)


cdef Object asarray(Object module, Object* given, Py_ssize_t count, Object names) noexcept:
    return convert(ASARRAY, count > 1 or names != NULL, module, given, count, names)


cdef Object asanyarray(Object module, Object* given, Py_ssize_t count, Object names) noexcept:
    return convert(ASANYARRAY, count > 1 or names != NULL, module, given, count, names)


cdef inline Object convert(
    Entry entry, bint may_copy, Object module, Object* given, Py_ssize_t count, Object names
) noexcept:
    cdef Object result
    if count != 0 and is_large_list(given[0]):
        result = PyObject_Vectorcall(<Object>array_of, given, count, names)
        if is_answer(result):
            return result
    cdef bint wanted = count != 0 and may_copy and is_large_to_cast(given[0])
    return function(entry, wanted, module, given, count, names)


cdef Object ascontiguousarray(
    Object module, Object* given, Py_ssize_t count, Object names
) noexcept:
    cdef bint wanted = count != 0 and is_large_to_order(given[0], count > 1 or names != NULL)
    return function(ASCONTIGUOUSARRAY, wanted, module, given, count, names)


cdef Object asfortranarray(Object module, Object* given, Py_ssize_t count, Object names) noexcept:
    cdef bint wanted = count != 0 and is_large_to_cast(given[0])
    return function(ASFORTRANARRAY, wanted, module, given, count, names)


cdef Object copyto(Object module, Object* given, Py_ssize_t count, Object names) noexcept:
    cdef bint wanted = count != 0 and is_large(nbytes_in(given[0]))
    return function(COPYTO, wanted, module, given, count, names)


cdef Object putmask(Object module, Object* given, Py_ssize_t count, Object names) noexcept:
    cdef bint wanted = count != 0 and is_large_to_cast(given[0])
    return function(PUTMASK, wanted, module, given, count, names)


cdef Object concatenate(Object module, Object* given, Py_ssize_t count, Object names) noexcept:
    cdef bint wanted = count != 0 and is_large(total_nbytes(given[0]))
    return function(CONCATENATE, wanted, module, given, count, names)


cdef Object where(Object module, Object* given, Py_ssize_t count) noexcept:
    cdef Object result
    if count in (1, 3) and is_large_to_cast(given[0]):
        result = ask(WHERE if count == 3 else NONZERO, NULL, given, count, NULL)
        if is_answer(result):
            return result
    return (<Fast>patches[<int>WHERE].original)(module, given, count)


cdef Object reshape(Object array, Object* given, Py_ssize_t count, Object names) noexcept:
    return method(RESHAPE, is_large_to_order(array, False), array, given, count, names)


cdef Object reshape_by_tuple(Object array, Object given, Object options) noexcept:
    return tuple_method(RESHAPE, is_large_to_order(array, False), array, given, options)


cdef Object repeat(Object array, Object* given, Py_ssize_t count, Object names) noexcept:
    cdef bint wanted = count != 0 and is_large_repeat(array, given[0])
    return method(REPEAT, wanted, array, given, count, names)


cdef Object repeat_by_tuple(Object array, Object given, Object options) noexcept:
    cdef bint wanted = tuple_size(given) != 0 and is_large_repeat(array, tuple_item(given, 0))
    return tuple_method(REPEAT, wanted, array, given, options)


cdef Object fill(Object array, Object* given, Py_ssize_t count) noexcept:
    cdef Object result
    if is_large(nbytes_in(array)):
        result = ask(FILL, array, given, count, NULL)
        if is_answer(result):
            return result
    return (<Fast>patches[<int>FILL].original)(array, given, count)


cdef Object fill_by_tuple(Object array, Object given) noexcept:
    return tuple_method(FILL, is_large(nbytes_in(array)), array, given, NULL)


cdef Object copy_keeping_order(Object array, Object given) noexcept:
    return tuple_method(COPY_KEEPING_ORDER, is_large(nbytes_in(array)), array, given, NULL)


cdef int define(Entry entry, target, void* stub, handler, int convention=0) except -1:
    cdef PyMethodDef* definition = definition_of(target)
    if definition.ml_flags != (convention or METH_FASTCALL | METH_KEYWORDS):
        raise ImportError(f"{target!r} does not take its arguments as expected")
    handlers[<int>entry] = <Object>handler
    define_patch(&patches[<int>entry], definition, stub)
    return 0


define(COPY, np.ndarray.copy, <void*>copy, copies.copy)
define(FLATTEN, np.ndarray.flatten, <void*>flatten, copies.flatten)
define(ASTYPE, np.ndarray.astype, <void*>astype, copies.astype)
define(RAVEL, np.ndarray.ravel, <void*>ravel, copies.ravel)
define(TAKE, np.ndarray.take, <void*>take, selections.take)
define(SORT, np.ndarray.sort, <void*>sort, lanes.sort)
define(ARGSORT, np.ndarray.argsort, <void*>argsort, lanes.argsort)
define(PARTITION, np.ndarray.partition, <void*>partition, quantiles.partition)
define(ARGMAX, np.ndarray.argmax, <void*>argmax, lanes.argmax)
define(ARGMIN, np.ndarray.argmin, <void*>argmin, lanes.argmin)
define(SEARCHSORTED, np.ndarray.searchsorted, <void*>searchsorted, searches.searchsorted)
define(INTERP, core.interp, <void*>interp, searches.interp)
define(REDUCE, np.ufunc.reduce, <void*>reduce, reductions.reduce)
define(ACCUMULATE, np.ufunc.accumulate, <void*>accumulate, accumulations.accumulate)
define(ARRAY, core.array, <void*>array, copies.array)
define(ASARRAY, core.asarray, <void*>asarray, copies.asarray)
define(ASANYARRAY, core.asanyarray, <void*>asanyarray, copies.asarray)
define(
    ASCONTIGUOUSARRAY, core.ascontiguousarray, <void*>ascontiguousarray, copies.ascontiguousarray
)
define(ASFORTRANARRAY, core.asfortranarray, <void*>asfortranarray, copies.asfortranarray)
define(COPYTO, core.copyto, <void*>copyto, masks.copyto)
define(CONCATENATE, core.concatenate, <void*>concatenate, joins.concatenate)
define(PUTMASK, core.putmask, <void*>putmask, masks.fill_masked)
define(WHERE, core.where, <void*>where, selections.where, METH_FASTCALL)

cdef bint takes_tuples = definition_of(np.ndarray.fill).ml_flags == METH_VARARGS  # Before 2.6.
cdef int with_dict = METH_VARARGS | METH_KEYWORDS
cdef int with_nothing = METH_VARARGS if takes_tuples else METH_NOARGS
if takes_tuples:
    define(FILL, np.ndarray.fill, <void*>fill_by_tuple, copies.fill, METH_VARARGS)
    define(RESHAPE, np.ndarray.reshape, <void*>reshape_by_tuple, copies.reshape, with_dict)
    define(REPEAT, np.ndarray.repeat, <void*>repeat_by_tuple, joins.repeat, with_dict)
else:
    define(FILL, np.ndarray.fill, <void*>fill, copies.fill, METH_FASTCALL)
    define(RESHAPE, np.ndarray.reshape, <void*>reshape, copies.reshape)
    define(REPEAT, np.ndarray.repeat, <void*>repeat, joins.repeat)
define(
    COPY_KEEPING_ORDER, np.ndarray.__copy__, <void*>copy_keeping_order, copies.copy_keeping_order,
    with_nothing,
)
define(NONZERO, np.ndarray.nonzero, <void*>nonzero, masks.nonzero, with_nothing)
