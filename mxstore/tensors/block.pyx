"""The counted block behind handles, tensors and exports."""

cimport cython
from libc.stdint cimport uintptr_t
from libc.string cimport memset

from mxstore.allocators.base cimport DEFAULT_ALIGNMENT, raise_python_failure
from mxstore.allocators.debug cimport NAN_BYTE
from mxstore.allocators.gate cimport (
    GIL_FREE_ZERO,
    allocate_fully,
    gate_allocate,
    gate_free,
    raise_refusal,
)
from mxstore.allocators.watchers cimport BY_INJECTION, Refusal, watch
from mxstore.devices.accesses cimport boundaries
from mxstore.devices.device cimport host

from mxstore.allocators.priority import checked_for_space
from mxstore.devices.ordering import reclaim

cdef enum:
    ZERO_PIECE = 1048576


@cython.no_gc_clear
@cython.freelist(16)
cdef class Block:
    def __dealloc__(self):
        give_back(self)


@cython.no_gc_clear
cdef class CollectableBlock(Block):
    """A block of an allocator that is written in Python.

    When the two die in one cycle, the collector may dismantle the allocator first, so the block
    goes back earlier, among the finalizers. Only another finalizer can still reach it then.
    """

    # A different size keeps it off Block's freelist, where it would pass as already finalized.
    cdef char padding

    def __del__(self):
        give_back(self)


cdef inline void give_back(Block block) noexcept:
    if block.ptr != NULL and block.allocator is not None and not block.gone:
        block.gone = True
        gate_free(block.device.gate, block.ptr)


cdef Block allocate_block(Device device, size_t nbytes, size_t alignment, bint zero, allocator):
    cdef Allocator chosen = device.gate.winner
    if allocator is not None:
        chosen = checked_for_space(allocator, device.name)
    elif chosen is None:
        chosen = device.gate.registry.get()
    cdef Block block
    if chosen.native:
        block = Block.__new__(Block)
    else:
        block = CollectableBlock.__new__(CollectableBlock)
    block.nbytes = nbytes
    block.alignment = alignment
    block.device = device
    block.allocator = chosen
    if device.lasting and chosen is device.gate.home and chosen.native:
        PyObject_GC_UnTrack(<void*>block)
    if nbytes == 0:
        return block
    cdef Refusal why
    cdef bint clears = zero and device.addressable
    if not (fill_patiently(block, clears, &why) if boundaries else fill(block, clears, &why)):
        raise_refusal(device.gate, chosen, nbytes, why)
    if zero and not clears:
        clear_remotely(block)
    elif device.check and not zero:
        memset(block.ptr, NAN_BYTE, nbytes)
    return block


cdef bint fill_patiently(Block block, bint zero, Refusal* why) except -1:
    """Queued work may be all that holds the memory, so a refusal is not final until it is done."""
    block.ptr = <char*>allocate_fully(
        block.device.gate, <void*>block.allocator, block.nbytes, block.alignment, zero, why, False
    )
    if block.ptr != NULL or why.refuser == BY_INJECTION:
        return block.ptr != NULL
    raise_python_failure()
    reclaim(block.device)
    return fill(block, zero, why)


cdef inline bint fill(Block block, bint zero, Refusal* why) noexcept:
    cdef void* allocator = <void*>block.allocator
    # While it is watched the GIL stays, since on some Pythons the profiler needs it for the stack.
    if zero and block.nbytes >= GIL_FREE_ZERO and not watch.flags:
        with nogil:
            block.ptr = <char*>gate_allocate(
                block.device.gate, allocator, block.nbytes, block.alignment, True, why
            )
    else:
        block.ptr = <char*>gate_allocate(
            block.device.gate, allocator, block.nbytes, block.alignment, zero, why
        )
    return block.ptr != NULL


cdef int clear_remotely(Block block) except -1:
    cdef size_t piece = min(block.nbytes, <size_t>ZERO_PIECE)
    cdef Block zeros = allocate_block(host, piece, DEFAULT_ALIGNMENT, True, None)
    for offset in range(0, block.nbytes, piece):
        block.device.copy_bytes(
            <uintptr_t>block.ptr + offset,
            <uintptr_t>zeros.ptr,
            min(piece, block.nbytes - offset),
            to_device=True,
        )
    return 0


cdef Block borrow_block(owner, char* ptr, size_t nbytes, bint readonly):
    cdef Block block = Block.__new__(Block)
    block.ptr = ptr if nbytes != 0 else NULL
    block.nbytes = nbytes
    block.alignment = max(<uintptr_t>ptr & -<uintptr_t>ptr, <uintptr_t>1)
    block.device = host
    block.owner = owner
    block.readonly = readonly
    if not PyObject_IS_GC(owner):
        PyObject_GC_UnTrack(<void*>block)
    return block


cdef int require_host(Block block, error) except -1:
    if not block.device.is_host:
        raise error(
            f"this memory is on {block.device.name}, which the host cannot read: "
            "call .to('host') on the tensor first"
        )
    return 0
