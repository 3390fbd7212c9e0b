"""Handles on untyped memory."""

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport uintptr_t

from mxstore.allocators.base cimport DEFAULT_ALIGNMENT, checked_alignment, checked_size
from mxstore.allocators.gate cimport Gate, gate_allocate, gate_free
from mxstore.allocators.watchers cimport Refusal, watch
from mxstore.devices.accesses cimport boundaries
from mxstore.devices.device cimport Device, device as find_device, host
from mxstore.tensors.block cimport (
    Block,
    PyObject_GC_UnTrack,
    allocate_block,
    hide_with,
    require_host,
)
from mxstore.tensors.tensor cimport await_export, tensor_on

import numpy as np

from mxstore.dtypes import as_dtype
from mxstore.sizes import format_size
from mxstore.tensors.layouts import as_shape, dense_strides

cdef Gate gate = host.gate
Py_INCREF(gate)  # Handles are freed until the very end of the process.
cdef object HOST_NAME = "host"
cdef object USUAL_ALIGNMENT = DEFAULT_ALIGNMENT


@cython.freelist(16)
cdef class Storage:
    """A handle on a block of memory. Make one with `alloc`.

    The block goes back to its allocator when its last handle, tensor and export are gone.
    """

    # A handle on the host's pool has its memory to itself, with no Block, until it is first
    # shared. That halves the objects that a short-lived buffer costs.
    cdef char* own_ptr
    cdef size_t own_nbytes
    cdef size_t own_alignment
    cdef Block block  # None until then, and after `free`.
    # Set by an export and never cleared: numpy.ndarray(buffer=s) ends its export at once, and
    # trusts the handle to keep the memory.
    cdef Block lent
    cdef object __weakref__

    def __init__(self):
        raise TypeError("make a Storage with mxstore.alloc")

    def __dealloc__(self):
        free_own(self)

    @property
    def ptr(self):
        """The block's address; 0 if it is empty."""
        if self.own_ptr != NULL:
            return <uintptr_t>self.own_ptr
        return <uintptr_t>block_of(self).ptr

    @property
    def nbytes(self):
        if self.own_ptr != NULL:
            return self.own_nbytes
        return block_of(self).nbytes

    @property
    def alignment(self):
        return block_of(self).alignment

    @property
    def device(self):
        return block_of(self).device

    @property
    def allocator(self):
        """The allocator that made the block, or None if it is another library's memory."""
        return block_of(self).allocator

    def free(self):
        """Ends this handle. Tensors on the block stay valid, and a second call does nothing."""
        free_own(self)
        self.block = None

    def __enter__(self):
        if self.own_ptr == NULL:
            block_of(self)
        return self

    def __exit__(self, *exception):
        free_own(self)
        self.block = None

    def view(self, dtype, shape, *, offset=0):
        """Returns a C-ordered tensor that starts `offset` bytes into the block.

        Raises ValueError if it does not fit.

        >>> alloc(64).view("float32", (2, 4), offset=32).strides
        (16, 4)
        """
        cdef Block block = block_of(self)
        element, lengths, start = as_dtype(dtype), as_shape(shape), checked_size(offset)
        strides, nbytes = dense_strides(lengths, element.itemsize, "C")
        if nbytes + start > block.nbytes:
            raise ValueError(
                f"{element}{list(lengths)} takes {nbytes} bytes, which at offset {start} "
                f"does not fit in a storage of {block.nbytes}"
            )
        return tensor_on(block, start, element, lengths, strides)

    def __array__(self, dtype=None, copy=None):
        # Where the buffer is refused, NumPy would otherwise wrap the handle in an object array.
        return np.array(self.view(np.uint8, self.nbytes), dtype=dtype, copy=copy)

    def __getbuffer__(self, Py_buffer* buffer, int flags):
        cdef Block block = block_of(self)
        require_host(block, BufferError)
        if boundaries:
            await_export(self.view(np.uint8, block.nbytes))
        cdef void* data = block.ptr if block.ptr != NULL else <void*>block
        placeholder = buffer.obj
        PyBuffer_FillInfo(buffer, self, data, block.nbytes, block.readonly, flags)
        Py_DECREF(placeholder)  # Cython put it there, and the call wrote over it.
        self.lent = block
        # A reference that the collector cannot see, so that the block outlives every finalizer
        # that could reach the export.
        Py_INCREF(block)
        buffer.internal = <void*>block

    def __releasebuffer__(self, Py_buffer* buffer):
        Py_DECREF(<object>buffer.internal)

    def __reduce_ex__(self, protocol):
        from mxstore.tensors.pickling import reduce_storage  # It makes storage: a cycle.

        return reduce_storage(self, protocol)

    def __copy__(self):
        from mxstore.tensors.pickling import copy_storage

        return copy_storage(self)

    def __deepcopy__(self, memo):
        return self.__copy__()

    def _operand(self):
        return self.view(np.uint8, self.nbytes)._operand()

    def __repr__(self):
        cdef Block block = block_of(self) if self.own_ptr != NULL else self.block
        if block is None or block.gone:
            return "<Storage, freed>"
        return (
            f"<Storage of {format_size(block.nbytes)} on {block.device.name} "
            f"at {<uintptr_t>block.ptr:#x}>"
        )


@cython.binding(False)  # The interpreter has a quicker way to call plain built-in functions.
def alloc(nbytes, device="host", *, alignment=64, zero=False, allocator=None):
    """Returns `nbytes` (an int, or a size such as "512MiB") of memory on `device`.

    `alignment` is any power of two. `allocator` takes the place of the registry's choice.
    Raises OutOfMemoryError.

    >>> with alloc("4KiB", alignment=4096) as storage:
    ...     storage.ptr % 4096
    0
    """
    cdef Storage storage = Storage.__new__(Storage)
    cdef Device place = host if device is HOST_NAME else find_device(device)
    cdef size_t size = checked_size(nbytes)
    cdef size_t boundary = DEFAULT_ALIGNMENT
    cdef Refusal why
    if alignment is not USUAL_ALIGNMENT:
        boundary = checked_alignment(alignment)
    if (
        place is host and gate.winner is gate.home and allocator is None
        and size != 0 and zero is False and not watch.flags
    ):
        storage.own_ptr = <char*>gate_allocate(gate, <void*>gate.home, size, boundary, False, &why)
        storage.own_nbytes = size
        storage.own_alignment = boundary
    if storage.own_ptr == NULL:
        storage.block = allocate_block(place, size, boundary, zero, allocator)
        hide_with(storage, storage.block)
    else:
        PyObject_GC_UnTrack(<void*>storage)  # As `hide_with` would, if it had a block.
    return storage


def storage_of(Block block not None):
    cdef Storage storage = Storage.__new__(Storage)
    storage.block = block
    return storage


cdef inline void free_own(Storage storage) noexcept:
    cdef char* ptr = storage.own_ptr
    if ptr != NULL:
        storage.own_ptr = NULL
        gate_free(gate, ptr)


cdef inline Block block_of(Storage storage):
    cdef Block block
    if storage.own_ptr != NULL:
        block = Block.__new__(Block)
        if storage.own_ptr != NULL:  # Making an object can run a finalizer that frees or shares it.
            block.device = host
            block.allocator = gate.home
            block.nbytes = storage.own_nbytes
            block.alignment = storage.own_alignment
            block.ptr, storage.own_ptr = storage.own_ptr, NULL
            storage.block = block
    if storage.block is None or storage.block.gone:
        raise ValueError("this storage was freed, and cannot be used after free()")
    return storage.block
