"""A typed, strided view of a block."""

cimport cython
from cpython.buffer cimport PyObject_GetBuffer
from cpython.object cimport PyTypeObject
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport uintptr_t

from mxstore.allocators.base cimport DEFAULT_ALIGNMENT, checked_alignment
from mxstore.devices.accesses cimport boundaries
from mxstore.devices.device cimport Device, device as find_device
from mxstore.kernels.engine cimport check_copy
from mxstore.tensors.block cimport allocate_block, hide_with, require_host

import operator
import traceback

import numpy as np

from mxstore.devices import managers, observers, ordering
from mxstore.devices.moves import copy_now, copy_on_stream
from mxstore.devices.streams import check_stream
from mxstore.dtypes import as_dtype
from mxstore.errors import DeviceError
from mxstore.tensors.layouts import as_shape, dense_strides, has_layout, layout_of

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    cnp.ndarray PyArray_NewFromDescr(
        PyTypeObject* subtype, cnp.dtype descr, int rank, const cnp.npy_intp* shape,
        const cnp.npy_intp* strides, void* data, int flags, void* unused,
    )


cdef enum:
    MAX_RANK = 64

cdef object C_ORDER = "C"
cdef dict ready_managers = managers.ready
cdef list active_observers = observers.observers
cdef long double[4] nowhere  # Given a null pointer, NumPy would allocate.


@cython.no_gc_clear
cdef class Tensor:
    """An array on a device. Make one with `empty`, `zeros`, `astensor` or `Storage.view`."""

    def __init__(self):
        raise TypeError("make a Tensor with mxstore.empty, zeros, astensor or Storage.view")

    @property
    def shape(self):
        return (<object>geometry_of(self)).shape

    @property
    def strides(self):
        """In bytes."""
        return (<object>geometry_of(self)).strides

    @property
    def dtype(self):
        return geometry_of(self).descr

    @property
    def ndim(self):
        return cnp.PyArray_NDIM(geometry_of(self))

    @property
    def size(self):
        """The number of elements."""
        return cnp.PyArray_SIZE(geometry_of(self))

    @property
    def nbytes(self):
        """The bytes that its elements take, not counting gaps."""
        return cnp.PyArray_NBYTES(geometry_of(self))

    @property
    def layout(self):
        """The axes from minor to major, or None if the tensor has gaps, flips or repeats."""
        if cnp.PyArray_IS_C_CONTIGUOUS(geometry_of(self)):
            return tuple(range(self.ndim - 1, -1, -1))
        return layout_of(self.shape, self.strides, self.dtype.itemsize)

    @property
    def ptr(self):
        """The address of the first element; 0 if the storage is empty."""
        cdef void* data = cnp.PyArray_DATA(geometry_of(self))
        return 0 if self.block.ptr == NULL else <uintptr_t>data

    @property
    def device(self):
        geometry_of(self)
        return self.block.device

    @property
    def readonly(self):
        return not cnp.PyArray_ISWRITEABLE(geometry_of(self))

    @property
    def storage(self):
        """A new handle on the block that the tensor lies in."""
        from mxstore.tensors.storage import storage_of  # Storage makes tensors: a cycle.

        geometry_of(self)
        return storage_of(self.block)

    # Views

    def __getitem__(self, index):
        """A view, by NumPy's basic indexing: ints, slices, None and `...`."""
        parts = [basic_index(part) for part in (index if isinstance(index, tuple) else (index,))]
        if not any([part is Ellipsis for part in parts]):
            parts.append(Ellipsis)  # Without it, NumPy would read a single element.
        return tensor_like(self.block, geometry_of(self)[tuple(parts)])

    def reshape(self, *shape):
        """A view with another shape. Raises ValueError if the strides do not allow one."""
        cdef cnp.ndarray geometry = geometry_of(self)
        try:
            return tensor_like(self.block, geometry.reshape(*shape, copy=False))
        except ValueError as error:
            if "copy" not in str(error):
                raise
        raise ValueError(
            f"a tensor of shape {self.shape} and strides {self.strides} cannot be reshaped "
            "without a copy: call .to(layout='C') first"
        )

    def transpose(self, *axes):
        """A view with the axes in this order; by default, reversed."""
        return tensor_like(self.block, geometry_of(self).transpose(*axes))

    @property
    def T(self):
        return self.transpose()

    def __len__(self):
        return len(geometry_of(self))

    def __iter__(self):
        return map(self.__getitem__, range(len(self)))

    # Values. Left to itself, Python would parse the buffer as text, and compare identities.

    def __bool__(self):
        return bool(self.numpy())

    def __int__(self):
        return int(self.numpy())

    def __float__(self):
        return float(self.numpy())

    def __complex__(self):
        return complex(self.numpy())

    def __eq__(self, other):
        return self.numpy() == other if has_values(other) else NotImplemented

    def __ne__(self, other):
        return self.numpy() != other if has_values(other) else NotImplemented

    def __hash__(self):
        return object.__hash__(self)

    # Moving

    def to(self, device=None, *, dtype=None, layout=None, copy=None, stream=None):
        """Returns the tensor on `device` with `dtype` and `layout`; itself if nothing changes.

        What is left as None stays as it is, though a copy of a tensor with gaps is in C order.
        `copy=True` always copies, and `copy=False` raises ValueError if a copy is needed. Given a
        `stream`, the copy is queued and the call returns at once.
        """
        cdef cnp.ndarray geometry = geometry_of(self)
        cdef Device target = self.block.device if device is None else find_device(device)
        cdef cnp.dtype element = geometry.descr if dtype is None else as_dtype(dtype)
        if stream is not None:
            check_stream(stream, target, self.block.device)
        if (
            not copy
            and target is self.block.device
            and element == geometry.descr
            and (layout is None or has_layout(self.shape, self.strides, element.itemsize, layout))
        ):
            return self
        if copy is not None and not copy:
            raise ValueError("copy=False, but the device, dtype or layout would change")
        if layout is None and dtype is None and cnp.PyArray_IS_C_CONTIGUOUS(geometry):
            moved = new_twin(geometry, target)
        else:
            layout = layout if layout is not None else self.layout or "C"
            moved = new_tensor(self.shape, element, target, layout, DEFAULT_ALIGNMENT, False, None)
        try:
            copy_tensor(moved, self, stream)
            return moved
        except BaseException as error:
            # The traceback would keep it alive for as long as anyone keeps the exception.
            traceback.clear_frames(error.__traceback__)
            raise

    # Exports

    def numpy(self, *, copy=None):
        """A NumPy array on the same memory, or on a copy if `copy` is True.

        It first waits for queued work on that memory. Raises DeviceError unless the tensor is on
        the host.
        """
        geometry_of(self)
        require_host(self.block, DeviceError)
        if copy:
            return array_on(self.to(copy=True))
        await_export(self)
        return array_on(self)

    def torch(self, *, copy=None):
        """A PyTorch tensor on the same memory, or on a copy where PyTorch cannot take it.

        That is so if it is read-only, flipped, misaligned or byte-swapped, and `copy=False` then
        raises ValueError. Raises DeviceError unless the tensor is on the host.
        """
        return exports().to_torch(self, copy)

    def jax(self, *, copy=None):
        """A JAX array on the same memory, which must then not change, or else on a copy.

        JAX can share what is aligned and has no gaps; otherwise `copy=False` raises ValueError.
        Raises DeviceError unless the tensor is on the host.
        """
        return exports().to_jax(self, copy)

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        return exports().to_dlpack(self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self):
        return exports().dlpack_device(self.device)

    def __array__(self, dtype=None, copy=None):
        return np.array(self.numpy(), dtype=dtype, copy=copy)

    def __getbuffer__(self, Py_buffer* buffer, int flags):
        geometry_of(self)
        require_host(self.block, BufferError)
        await_export(self)
        placeholder = buffer.obj
        try:
            PyObject_GetBuffer(array_on(self), buffer, flags)
        except ValueError as error:
            raise BufferError(f"cannot export this {self.dtype} tensor: {error}") from None
        Py_DECREF(placeholder)  # Cython put it there, and NumPy wrote over it.

    # Copies

    def __reduce_ex__(self, protocol):
        from mxstore.tensors.pickling import reduce_tensor  # It makes tensors: a cycle.

        return reduce_tensor(self, protocol)

    def __copy__(self):
        return self.to(copy=True)

    def __deepcopy__(self, memo):
        return self.to(copy=True)

    # For streams, which cannot import this module.

    def _operand(self):
        return array_on(self), self.block.device

    def _owner(self):
        return self.block if self.block.owner is None else self.block.owner

    def __repr__(self):
        if self.block is None or self.block.gone:
            return "<Tensor, freed>"
        return f"<Tensor {self.dtype}{list(self.shape)} on {self.block.device.name}>"


def empty(shape, dtype, device="host", *, layout="C", alignment=64, allocator=None):
    """Returns a tensor whose contents are unspecified.

    `layout` is "C", "F" or the axes from minor to major. Raises OutOfMemoryError.

    >>> empty((2, 3), "bfloat16", layout="F").strides
    (2, 4)
    """
    return new_tensor(
        quick_shape(shape), quick_dtype(dtype), find_device(device), layout,
        checked_alignment(alignment), False, allocator,
    )


def zeros(shape, dtype, device="host", *, layout="C", alignment=64, allocator=None):
    """Like `empty`, with every byte zero. Fresh pages are left untouched."""
    return new_tensor(
        quick_shape(shape), quick_dtype(dtype), find_device(device), layout,
        checked_alignment(alignment), True, allocator,
    )


def broadcast(Tensor tensor not None, shape):
    """A read-only view that repeats `tensor` to fill `shape`, by NumPy's rules."""
    return tensor_like(tensor.block, np.broadcast_to(geometry_of(tensor), shape))


cpdef copy_tensor(Tensor dst, Tensor src, stream=None, adapt=None):
    check_copy(geometry_of(dst), geometry_of(src))
    cdef Device target = dst.block.device, source = src.block.device
    cdef str platform = source.platform if target.is_host else target.platform
    manager = ready_managers.get(platform)
    if manager is None:
        manager = managers.transfer_manager(platform)
    if adapt is not None:
        manager = adapt(manager)
    if stream is not None:
        check_stream(stream, target, source)
        copy_on_stream(manager, dst, src, stream)
    elif boundaries or active_observers or target.link is not None or source.link is not None:
        copy_now(manager, dst, src)
    else:
        manager.copy(dst, src)


cpdef int await_export(Tensor tensor) except -1:
    if boundaries:
        operands = [tensor._operand()]
        # Whoever gets a writable export may write, so queued reads count as well.
        ordering.wait(ordering.conflicts(operands, () if tensor.readonly else operands))
    return 0


cdef exports():
    import mxstore.tensors.exports  # It makes tensors: a cycle.

    return mxstore.tensors.exports


cdef Tensor new_twin(cnp.ndarray geometry, Device device):
    """An empty C-ordered tensor with the same shape and dtype."""
    cdef Block block = allocate_block(
        device, cnp.PyArray_NBYTES(geometry), DEFAULT_ALIGNMENT, False, None
    )
    cdef cnp.ndarray twin = new_array(
        geometry.descr, cnp.PyArray_NDIM(geometry), cnp.PyArray_DIMS(geometry), NULL,
        <void*>nowhere if block.ptr == NULL else block.ptr, True,
    )
    return tensor_with(block, twin)


cdef Tensor new_tensor(
    tuple shape, cnp.dtype dtype, Device device, layout, size_t alignment, bint zero, allocator
):
    cdef size_t nbytes = quick_nbytes(shape, dtype.itemsize) if layout is C_ORDER else 0
    strides = None
    if nbytes == 0:
        strides, nbytes = dense_strides(shape, dtype.itemsize, layout)
    cdef Block block = allocate_block(device, nbytes, alignment, zero, allocator)
    return tensor_on(block, 0, dtype, shape, strides)


# The usual arguments need none of the Python code that checks and explains the rest.

cdef inline tuple quick_shape(shape):
    cdef tuple lengths = shape if type(shape) is tuple else (shape,)
    for length in lengths:
        if type(length) is not int or length < 0:
            return as_shape(shape)
    return lengths if len(lengths) <= MAX_RANK else as_shape(shape)


cdef inline cnp.dtype quick_dtype(dtype):
    if isinstance(dtype, cnp.dtype) and cnp.PyTypeNum_ISNUMBER((<cnp.dtype>dtype).type_num):
        return dtype
    return as_dtype(dtype)


cdef inline size_t quick_nbytes(tuple shape, size_t nbytes) except? 0:
    """0 if it is empty or may overflow."""
    for length in shape:
        if length > 0x7FFFFFFF or nbytes >> 32:
            return 0
        nbytes *= <size_t>length
    return nbytes


cdef Tensor tensor_on(Block block, size_t offset, cnp.dtype dtype, tuple shape, tuple strides):
    cdef cnp.npy_intp[MAX_RANK] lengths
    cdef cnp.npy_intp[MAX_RANK] steps
    cdef int axis
    for axis in range(len(shape)):
        lengths[axis] = shape[axis]
        steps[axis] = 0 if strides is None else strides[axis]
    cdef void* data = <void*>nowhere if block.ptr == NULL else block.ptr + offset
    cdef cnp.ndarray geometry = new_array(
        dtype, len(shape), lengths, NULL if strides is None else &steps[0], data, not block.readonly
    )
    return tensor_with(block, geometry)


cdef Tensor tensor_like(Block block, cnp.ndarray array):
    return tensor_with(block, alias(array))


cdef inline Tensor tensor_with(Block block, cnp.ndarray geometry):
    cdef Tensor tensor = Tensor.__new__(Tensor)
    tensor.geometry = geometry
    tensor.block = block
    hide_with(tensor, block)
    return tensor


cpdef cnp.ndarray array_on(Tensor tensor):
    cdef cnp.ndarray array = alias(geometry_of(tensor))
    cnp.set_array_base(array, tensor)
    return array if tensor.block.device.addressable else array.view(Unreadable)


class Unreadable(np.ndarray):
    """Debuggers and test runners print a traceback's variables, which must not crash."""

    def __repr__(self):
        return f"<{self.dtype}{list(self.shape)} in memory that the host cannot read>"

    __str__ = __repr__


cdef inline cnp.ndarray geometry_of(Tensor tensor):
    if tensor is None or tensor.block is None or tensor.block.gone:
        raise ValueError("this tensor has no memory: it was freed, or never allocated")
    return tensor.geometry


cdef cnp.ndarray alias(cnp.ndarray array):
    """A plain array with the same description, which keeps nothing alive."""
    return new_array(
        array.descr, cnp.PyArray_NDIM(array), cnp.PyArray_DIMS(array),
        cnp.PyArray_STRIDES(array), cnp.PyArray_DATA(array), cnp.PyArray_ISWRITEABLE(array),
    )


cdef cnp.ndarray new_array(
    cnp.dtype dtype, int rank, const cnp.npy_intp* shape, const cnp.npy_intp* strides,
    void* data, bint writable,
):
    Py_INCREF(dtype)  # NumPy steals it.
    return PyArray_NewFromDescr(
        <PyTypeObject*>cnp.ndarray, dtype, rank, shape, strides, data,
        cnp.NPY_ARRAY_WRITEABLE if writable else 0, NULL,
    )


cdef bint has_values(other) except -1:
    return isinstance(other, (int, float, complex, list, tuple, Tensor, np.ndarray, np.generic))


cdef basic_index(part):
    if part is None or part is Ellipsis or isinstance(part, slice):
        return part
    if not isinstance(part, (bool, np.bool_, np.ndarray)) and hasattr(part, "__index__"):
        return operator.index(part)
    raise IndexError(
        f"a tensor takes ints, slices, None and ... as indices, not {type(part).__name__}, "
        "which would need a copy: index .numpy() instead"
    )
