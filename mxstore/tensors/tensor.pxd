cimport numpy as cnp

from mxstore.tensors.block cimport Block


cdef class Tensor:
    cdef Block block
    # Holds the address, shape, strides and dtype, and does the arithmetic of views. It owns no
    # memory and may point into a device, so it never leaves the tensor: see `array_on`.
    cdef cnp.ndarray geometry
    cdef object __weakref__


# Without `strides`, it is in C order.
cdef Tensor tensor_on(Block block, size_t offset, cnp.dtype dtype, tuple shape, tuple strides)
# A tensor on `block` that is laid out as `array` is, at the same address.
cdef Tensor tensor_like(Block block, cnp.ndarray array)
# An array on the tensor's memory that keeps it alive, whichever device it is on. Only the copy
# engine, and code that the device runs, may be given one for a device.
cpdef cnp.ndarray array_on(Tensor tensor)
# Copies between tensors of one shape through their manager, in order with queued work.
# `adapt` is given the manager, and returns what to use in its place.
cpdef copy_tensor(Tensor dst, Tensor src, stream=*, adapt=*)
# Waits for the queued work that an export of the tensor could race with.
cpdef int await_export(Tensor tensor) except -1
