"""The two functions that the PyTorch shim calls."""

from cpython.ref cimport Py_INCREF
from libc.stdint cimport uintptr_t
from libc.stdio cimport snprintf

from mxstore.allocators.base cimport DEFAULT_ALIGNMENT
from mxstore.allocators.gate cimport Gate, gate_allocate, gate_free
from mxstore.allocators.watchers cimport BY_BUDGET, BY_INJECTION, Refusal
from mxstore.system.pages cimport note_bypass

from mxstore.allocators.host import host_gate

cdef Gate gate = host_gate
Py_INCREF(gate)  # Tensors are freed until the very end of the process.


def addresses():
    """Of `allocate` and `deallocate`, as torch_shim.cpp declares them."""
    return <uintptr_t><void*>allocate, <uintptr_t><void*>deallocate


cdef void* allocate(size_t nbytes, char* reason, size_t reason_size) noexcept nogil:
    cdef Refusal why
    cdef void* ptr = gate_allocate(gate, NULL, nbytes, DEFAULT_ALIGNMENT, False, &why)
    if ptr != NULL:
        note_bypass(nbytes)
        return ptr
    cdef int length = snprintf(reason, reason_size, "cannot allocate %zu bytes on host: ", nbytes)
    reason += length
    reason_size -= length
    if why.refuser == BY_BUDGET:
        snprintf(
            reason, reason_size, "mxstore's limit is %.1f MiB, and %.1f MiB counts against it",
            why.limit / 1048576.0, why.counted / 1048576.0,
        )
    elif why.refuser == BY_INJECTION:
        snprintf(reason, reason_size, "fail_allocation() made this one fail")
    else:
        snprintf(reason, reason_size, "mxstore's allocator has no more memory to give")
    return NULL


cdef int deallocate(void* ptr) noexcept nogil:
    return gate_free(gate, ptr)
