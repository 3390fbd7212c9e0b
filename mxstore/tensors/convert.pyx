"""Tensors on other libraries' memory."""

cimport numpy as cnp
from cpython.buffer cimport PyObject_CheckBuffer
from cpython.pycapsule cimport PyCapsule_CheckExact

from mxstore.kernels.engine cimport Reach, reach_of
from mxstore.tensors.block cimport borrow_block
from mxstore.tensors.tensor cimport Tensor, tensor_like

import sys

import numpy as np

from mxstore.dtypes import as_dtype
from mxstore.errors import DeviceError, SharingError
from mxstore.tensors.imports import from_capsule, from_dlpack
from mxstore.tensors.storage import Storage

cnp.import_array()


def astensor(x, *, copy=None):
    """Returns a tensor on the memory of an array, or of any DLPack or buffer exporter.

    Lists and scalars are copied. `copy=True` always copies, and `copy=False` raises ValueError
    where a copy is needed. Raises TypeError if the elements are not numbers, or are masked.

    >>> array = np.arange(6).reshape(2, 3)
    >>> astensor(array).ptr == array.ctypes.data
    True
    """
    if isinstance(x, cnp.ndarray):
        if not cnp.PyArray_CheckExact(x):
            refuse_mask(x)
        tensor = borrow(x)
    elif isinstance(x, Tensor):
        tensor = x
    elif isinstance(x, Storage):
        tensor = x.view(np.uint8, x.nbytes)
    else:
        tensor = tensor_from(x, copy is not None and not copy)
    return tensor.to(copy=True) if copy else tensor


cdef Tensor tensor_from(x, bint must_share):
    if isinstance(x, np.generic):
        pass  # Its buffer holds its bytes, and not its type.
    elif hasattr(x, "__dlpack__"):
        try:
            return from_dlpack(x, must_share)
        except (BufferError, RuntimeError) as error:
            # JAX has types and shardings that DLPack lacks, and gives NumPy a copy of them.
            if isinstance(error, DeviceError) or not hasattr(x, "__array__"):
                raise
            if must_share:
                raise SharingError(f"cannot share this {type(x).__name__}: {error}") from error
    elif PyCapsule_CheckExact(x):
        return from_capsule(x)
    elif PyObject_CheckBuffer(x):
        return borrow(np.asarray(memoryview(x)))
    try:
        return borrow(np.asarray(x, copy=False if must_share else None))
    except ValueError as error:
        if must_share:
            raise SharingError(
                f"a tensor cannot share the memory of a {type(x).__name__}"
            ) from error
        raise


cdef int refuse_mask(array) except -1:
    masked = sys.modules.get("numpy.ma")  # It is slow to import.
    if masked is not None and masked.is_masked(array):
        raise TypeError("a tensor has no mask: pass the masked array's .filled() or .data")
    return 0


cdef Tensor borrow(cnp.ndarray array):
    cdef int number = cnp.PyArray_TYPE(array)
    if not cnp.PyTypeNum_ISNUMBER(number):
        as_dtype(array.descr)
    cdef Reach reach = reach_of(array)
    block = borrow_block(
        array, <char*>reach.start, reach.end - reach.start, not cnp.PyArray_ISWRITEABLE(array)
    )
    return tensor_like(block, array)
