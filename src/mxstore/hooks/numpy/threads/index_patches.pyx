"""Stands in front of `array[index]` and `array[index] = value`."""

cimport numpy as cnp
from cpython.exc cimport PyErr_Clear
from cpython.object cimport PyTypeObject
from cpython.ref cimport Py_XDECREF

from mxstore.hooks.numpy.threads.arrays cimport (
    PyArray_Type,
    count_in,
    is_array,
    itemsize_of,
    nbytes_in,
    rank_of,
    shape_of,
)
from mxstore.hooks.numpy.threads.copies cimport assign
from mxstore.hooks.numpy.threads.sharing cimport is_large
from mxstore.hooks.numpy.threads.slots cimport (
    Py_None,
    Py_TYPE,
    PyObject_Vectorcall,
    is_answer,
    is_int,
    is_tuple,
    tuple_item,
    tuple_size,
)
from mxstore.hooks.patching cimport Object, swap

import numpy as np

from mxstore.hooks.numpy.threads import masks, selections

cnp.import_array()

ctypedef Object (*Load)(Object, Object) noexcept
ctypedef int (*Store)(Object, Object, Object) noexcept
ctypedef Object (*StoreHandler)(Object, Object, Object) noexcept


cdef extern from "Python.h":
    ctypedef struct PyMappingMethods:
        void* mp_subscript
        void* mp_ass_subscript

    ctypedef struct MappingType "PyTypeObject":
        PyMappingMethods* tp_as_mapping

    ctypedef struct PySliceObject:
        Object start
        Object stop
        Object step

    Object Py_Ellipsis
    bint is_slice "PySlice_Check"(Object)
    int PySlice_Unpack(Object, Py_ssize_t*, Py_ssize_t*, Py_ssize_t*)
    Py_ssize_t PySlice_AdjustIndices(Py_ssize_t, Py_ssize_t*, Py_ssize_t*, Py_ssize_t)


cdef PyMappingMethods* indexing = (<MappingType*>&PyArray_Type).tp_as_mapping
cdef Load numpy_get = <Load>indexing.mp_subscript
cdef Store numpy_set = <Store>indexing.mp_ass_subscript
cdef object numpy_int = np.intp
cdef object index_handler = selections.index
cdef object mask_handler = masks.put_masked


def patch_indexing(bint on):
    swap(&indexing.mp_subscript, <void*>numpy_get, <void*>get_item, on)
    swap(&indexing.mp_ass_subscript, <void*>numpy_set, <void*>set_item, on)


cdef Object get_item(Object array, Object index) noexcept:
    cdef Object[2] arguments
    cdef Object result
    arguments[0], arguments[1] = array, index
    if is_tuple(index) and tuple_size(index) == 2 and is_everything(tuple_item(index, 1), array):
        arguments[1] = tuple_item(index, 0)
    if is_array(arguments[1]) and is_array(array) and is_large(picked_nbytes(array, arguments[1])):
        if arguments[1] == index or rank_of(<cnp.PyArrayObject*>arguments[1]) == 1:
            result = PyObject_Vectorcall(<Object>index_handler, arguments, 2, NULL)
            if is_answer(result):
                return result
    return numpy_get(array, index)


cdef inline bint is_everything(Object index, Object array) noexcept:
    """As a second index."""
    cdef PySliceObject* span = <PySliceObject*>index
    return index == Py_Ellipsis or (
        is_slice(index) and span.start == span.stop == span.step == Py_None
        and rank_of(<cnp.PyArrayObject*>array) > 1
    )


cdef inline size_t picked_nbytes(Object array, Object index) noexcept:
    cdef size_t nbytes = nbytes_in(array)
    if nbytes == 0 or rank_of(<cnp.PyArrayObject*>array) == 0:
        return 0
    if cnp.PyArray_TYPE(<cnp.ndarray>index) == cnp.NPY_BOOL:
        return nbytes
    return count_in(index) * max(nbytes // shape_of(<cnp.PyArrayObject*>array)[0], <size_t>8)


cdef int set_item(Object array, Object index, Object value) noexcept:
    cdef Object result
    if value != NULL and is_large(nbytes_in(array)):
        if is_array(index) or is_large(view_nbytes(array, index)):
            result = (<StoreHandler><void*>try_store)(array, index, value)
            if is_answer(result):
                Py_XDECREF(result)
                return -1 if result == NULL else 0
    return numpy_set(array, index, value)


cdef object try_store(Object array, Object index, Object value):
    if is_array(index):
        return mask_handler(<object>array, <object>index, <object>value)
    view = (<object>array)[<object>index]
    if is_array(<Object>view) and assign(view, <object>value, cnp.NPY_UNSAFE_CASTING):
        return None
    return NotImplemented


cdef size_t view_nbytes(Object given, Object index) noexcept:
    """0 unless the index has only plain integers, slices of those, None and an ellipsis."""
    cdef cnp.PyArrayObject* array = <cnp.PyArrayObject*>given
    cdef Py_ssize_t start, stop, step, place, count = tuple_size(index) if is_tuple(index) else 1
    cdef size_t nbytes = itemsize_of(array)
    cdef int axis = 0, rank = rank_of(array), later
    cdef Object item
    for place in range(count):
        item = tuple_item(index, place) if is_tuple(index) else index
        if item == Py_Ellipsis:
            later = count - 1 - place
            while axis < rank - later:
                nbytes *= shape_of(array)[axis]
                axis += 1
        elif item != Py_None:
            if axis == rank or not (is_int(item) or is_plain_slice(item)):
                return 0
            if not is_int(item):
                if PySlice_Unpack(item, &start, &stop, &step) < 0:
                    PyErr_Clear()
                    return 0
                nbytes *= PySlice_AdjustIndices(shape_of(array)[axis], &start, &stop, step)
            axis += 1
    for axis in range(axis, rank):
        nbytes *= shape_of(array)[axis]
    return nbytes


cdef inline bint is_plain_slice(Object item) noexcept:
    cdef PySliceObject* span = <PySliceObject*>item
    return is_slice(item) and is_bound(span.start) and is_bound(span.stop) and is_bound(span.step)


cdef inline bint is_bound(Object bound) noexcept:
    return bound == Py_None or is_int(bound) or Py_TYPE(bound) == <PyTypeObject*>numpy_int
