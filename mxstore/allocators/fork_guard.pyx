"""Makes a fork safe for the shared device's other allocators: pools, debuggers, the user's own.

A fork copies their bookkeeping but not their memory. So each side would reuse or overwrite a block
that the other still has, and both would hand out the same free space.
"""

cimport cython

from mxstore.allocators.adaptor cimport Adaptor
from mxstore.allocators.base cimport Allocator
from mxstore.allocators.gate cimport Gate
from mxstore.allocators.pointer_table cimport Entry
from mxstore.system.atomics cimport atomic_add, atomic_subtract, drop_lock, take_lock

import gc

from mxstore.allocators.debug import DebugAllocator
from mxstore.allocators.limit import LimitAllocator
from mxstore.allocators.shared import SegmentAllocator
from mxstore.system.forks import call_around_fork

cdef tuple HARMLESS = (LimitAllocator,)  # They neither keep nor touch a freed block.
cdef tuple CACHELESS = (LimitAllocator, DebugAllocator)
cdef object segment_allocator = SegmentAllocator


@cython.final
cdef class ForkGuard(Allocator):
    """Takes over their live blocks at each fork, and frees none. It is never collected."""

    cdef Gate gate
    cdef object segments

    def __cinit__(self, Gate gate not None, segments not None):
        self.gate, self.segments = gate, segments
        self.counts_itself = True
        # Afterwards too, since other threads may allocate while the handlers run.
        call_around_fork(self.take_over, self.enter_child)

    def __init__(self, Gate gate, segments):
        super().__init__(gate.name)

    def take_over(self):
        """Returns how many of the gate's blocks are the segments' own, and so are left to them."""
        cdef size_t slot, direct = 0
        cdef Entry* entry
        take_lock(&self.gate.home.lock)
        for slot in range(self.gate.side.capacity):
            entry = &self.gate.side.slots[slot]
            if entry.key == 0 or entry.owner == <void*>self:
                continue
            if stands_on_segments(<Allocator>entry.owner, HARMLESS):
                direct += 1
                continue
            atomic_subtract(&(<Allocator>entry.owner).pins, 1)
            atomic_add(&self.pins, 1)
            entry.owner = <void*>self
        drop_lock(&self.gate.home.lock)
        return direct

    def enter_child(self):
        """The free space that allocators hold is the parent's, so they serve here no more."""
        cdef Allocator allocator
        if self.take_over() == self.segments.count_blocks() and self.pins == 0:
            return
        for allocator in every_allocator():
            if allocator.memory_space == self.gate.name and allocator is not self:
                if not stands_on_segments(allocator, CACHELESS):
                    allocator.memory_space = "the parent process's shared"
        for name, priority, allocator in self.gate.registry.entries():
            if allocator.memory_space != self.gate.name:
                # Replaced and not removed, since the child may yet unregister it.
                self.gate.registry.register(name, priority, self.segments, replace=True)

    cdef void c_deallocate(self, void* ptr, size_t nbytes, size_t alignment) noexcept nogil:
        pass


cdef bint stands_on_segments(Allocator allocator, tuple adaptors) noexcept:
    """Whether only `adaptors` lie between. It makes no object, so it may run under a lock."""
    while type(allocator) in adaptors:
        allocator = (<Adaptor>allocator).upstream
    return type(allocator) is segment_allocator


cdef list every_allocator():
    """Nothing lists those that are passed as `allocator=`. Only a child that needs it pays."""
    cdef bint frozen = gc.get_freeze_count() != 0
    gc.unfreeze()
    found = [each for each in gc.get_objects() if isinstance(each, Allocator)]
    if frozen:
        gc.freeze()
    return found
