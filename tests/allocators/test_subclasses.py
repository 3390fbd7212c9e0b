"""Allocators written in Python: their mistakes and their errors."""

import weakref

import pytest
from python_allocators import BytearrayAllocator

import mxstore as mxs
from mxstore.allocators import (
    Allocator,
    DebugAllocator,
    LimitAllocator,
    PoolAllocator,
    SystemAllocator,
    registry,
)


class Scripted(Allocator):
    def __init__(self, answer):
        self.answer = answer
        self.returned = []

    def allocate(self, nbytes, alignment):
        return self.answer()

    def deallocate(self, ptr, nbytes, alignment):
        self.returned.append(ptr)


def test_an_override_is_told_the_size_and_alignment_both_times():
    allocator = BytearrayAllocator()
    with mxs.alloc(1001, alignment=16, allocator=allocator):
        assert allocator.requests == [(1001, 16)]
    assert allocator.live == {}


@pytest.mark.parametrize("stack", [lambda bare: bare, PoolAllocator, DebugAllocator])
def test_an_error_in_allocate_reaches_the_caller_once(stack):
    with pytest.raises(ZeroDivisionError):
        mxs.alloc(64, allocator=stack(Scripted(lambda: 1 // 0)))
    with pytest.raises(mxs.OutOfMemoryError):
        mxs.alloc(1 << 62)


def test_an_interrupt_is_not_lost_in_the_pools_retry():
    class InterruptedOnce(BytearrayAllocator):
        interrupted = False

        def allocate(self, nbytes, alignment):
            if not self.interrupted:
                self.interrupted = True
                raise KeyboardInterrupt
            return super().allocate(nbytes, alignment)

    pool = PoolAllocator(InterruptedOnce())
    with pytest.raises(KeyboardInterrupt):
        mxs.alloc(64, allocator=pool)
    assert mxs.alloc(64, allocator=pool).nbytes == 64


@pytest.mark.parametrize(
    ("answer", "error", "cause"),
    [(0, mxs.OutOfMemoryError, "64 B"), (None, TypeError, "NoneType"), (-64, OverflowError, "neg")],
)
def test_an_answer_that_is_no_address_raises(answer, error, cause):
    with pytest.raises(error, match=cause):
        mxs.alloc(64, allocator=Scripted(lambda: answer))


def test_a_misaligned_address_is_given_back_and_raises():
    allocator = Scripted(lambda: 0x1008)
    with pytest.raises(ValueError, match="0x1008, which is not aligned to 64"):
        mxs.alloc(64, allocator=allocator)
    assert allocator.returned == [0x1008]


def test_half_an_allocator_is_refused():
    class NeverFrees(Allocator):
        def allocate(self, nbytes, alignment):
            return 4096

    with pytest.raises(TypeError, match="both allocate and deallocate"):
        mxs.alloc(64, allocator=NeverFrees())


@pytest.mark.parametrize("adaptor", [PoolAllocator, DebugAllocator, LimitAllocator])
def test_an_adaptor_that_was_never_initialised_serves_nothing(adaptor):
    blank = adaptor.__new__(adaptor)
    blank.trim()
    with pytest.raises(mxs.OutOfMemoryError):
        mxs.alloc(64, allocator=blank)
    with pytest.raises(TypeError, match="has not run"):
        DebugAllocator(blank)


def test_an_adaptor_cannot_be_given_a_second_upstream():
    pool = PoolAllocator()
    with pytest.raises(TypeError, match="already has an upstream"):
        pool.__init__(SystemAllocator())


def test_an_allocator_may_hand_on_blocks_that_it_gets_through_the_gate():
    class Relay(Allocator):
        def __init__(self):
            self.system, self.blocks = SystemAllocator(), {}

        def allocate(self, nbytes, alignment):
            block = mxs.alloc(nbytes, alignment=alignment, allocator=self.system)
            self.blocks[block.ptr] = block
            return block.ptr

        def deallocate(self, ptr, nbytes, alignment):
            del self.blocks[ptr]

    relay = Relay()
    blocks = [mxs.alloc(64, allocator=relay) for _ in range(500)]  # Enough to grow the side table.
    assert relay.system.stats().bytes_in_use == 500 * 64
    del blocks
    assert (relay.blocks, relay.system.stats().bytes_in_use) == ({}, 0)


def test_an_upstream_may_free_a_block_in_the_middle_of_an_allocation():
    class Evicting(BytearrayAllocator):
        def allocate(self, nbytes, alignment):
            victims.clear()
            return super().allocate(nbytes, alignment)

    victims = []
    pool = PoolAllocator(Evicting())
    victims.append(mxs.alloc(2 << 20, allocator=pool))
    with mxs.alloc(4 << 20, allocator=pool):
        assert pool.stats().bytes_in_use == 4 << 20


def test_the_device_lets_go_of_an_unregistered_allocator():
    allocator = BytearrayAllocator()
    watched = weakref.ref(allocator)
    with registry.register("passing", 500, allocator):
        block = mxs.alloc(64)
    del allocator
    assert watched().held == 64
    block.free()
    mxs.trim()
    assert watched() is None
