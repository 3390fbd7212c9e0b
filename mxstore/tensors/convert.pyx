"""Tensors on other libraries' memory."""

cimport numpy as cnp
from cpython.buffer cimport PyObject_CheckBuffer

from mxstore.kernels.engine cimport Reach, reach_of
from mxstore.tensors.block cimport borrow_block
from mxstore.tensors.tensor cimport Tensor, tensor_like

import sys

import numpy as np

from mxstore.dtypes import as_dtype
from mxstore.tensors.from_torch import array_on_torch
from mxstore.tensors.storage import Storage

cnp.import_array()


def astensor(x, *, copy=None):
    """Returns a tensor on the memory of an array, or of any DLPack or buffer exporter.

    Lists and scalars are copied. `copy=True` always copies, and `copy=False` raises ValueError
    where a copy is needed. Raises TypeError if the elements are not numbers.

    >>> array = np.arange(6).reshape(2, 3)
    >>> astensor(array).ptr == array.ctypes.data
    True
    """
    if isinstance(x, Tensor):
        tensor = x
    elif isinstance(x, Storage):
        tensor = x.view(np.uint8, x.nbytes)
    else:
        tensor = borrow(x if isinstance(x, cnp.ndarray) else as_array(x, copy))
    return tensor.to(copy=True) if copy else tensor


cdef cnp.ndarray as_array(x, copy):
    cdef bint must_share = copy is not None and not copy
    if isinstance(x, np.generic):
        pass  # Its buffer holds its bytes, and not its type.
    elif hasattr(x, "__dlpack__"):
        torch = sys.modules.get("torch")
        if isinstance(x, getattr(torch, "Tensor", ())):
            return array_on_torch(torch, x, must_share)
        return np.from_dlpack(x)
    elif PyObject_CheckBuffer(x):
        return np.asarray(memoryview(x))
    try:
        return np.asarray(x, copy=False if must_share else None)
    except ValueError as error:
        if must_share:
            raise ValueError(f"a tensor cannot share the memory of a {type(x).__name__}") from error
        raise


cdef Tensor borrow(cnp.ndarray array):
    cdef int number = cnp.PyArray_TYPE(array)
    if not cnp.PyTypeNum_ISNUMBER(number):
        as_dtype(array.descr)
    cdef Reach reach = reach_of(array)
    block = borrow_block(
        array, <char*>reach.start, reach.end - reach.start, not cnp.PyArray_ISWRITEABLE(array)
    )
    return tensor_like(block, array)
