"""A pool, a debugger or the user's own allocator on the shared device, across a fork."""

import multiprocessing

import pytest
from shared_workers import running, values

import mxstore as mxs
from mxstore.allocators import Allocator, DebugAllocator, LimitAllocator, PoolAllocator

fork = multiprocessing.get_context("fork")


class FreeList(Allocator):
    def __init__(self, upstream):
        super().__init__("shared")
        self.upstream, self.free = upstream, []

    def allocate(self, nbytes, alignment):
        return self.free.pop() if self.free else self.upstream.allocate(nbytes, alignment)

    def deallocate(self, ptr, nbytes, alignment):
        self.free.append(ptr)

    def __del__(self):
        for ptr in self.free:
            self.upstream.deallocate(ptr, 4000)


def limited_pool(upstream):
    return LimitAllocator(PoolAllocator(upstream), "1GiB")


CACHING = [PoolAllocator, FreeList, limited_pool]


def over_segments(adaptor):
    return adaptor(mxs.device("shared").allocators.get("segments"))


def full(value, allocator=None):
    tensor = mxs.empty(1000, "i4", "shared", allocator=allocator)
    tensor.numpy()[...] = value
    return tensor


@pytest.mark.parametrize("adaptor", [*CACHING, DebugAllocator])
def test_the_parent_leaves_alone_a_block_that_the_child_inherited(adaptor):
    allocator, (here, there) = over_segments(adaptor), fork.Pipe()
    kept = [full(1, allocator)]
    with running(fork, lambda: (there.recv(), there.send(values(kept[0])))):
        kept.clear()
        others = [full(2, allocator) for _ in range(4)]
        here.send("go")
        assert here.recv() == {1}
    assert [values(other) for other in others] == [{2}] * 4


@pytest.mark.parametrize("adaptor", [*CACHING, DebugAllocator])
def test_the_child_writes_to_an_inherited_block_and_drops_it_without_harm(adaptor):
    def child():
        kept.pop().numpy()[...] = 2
        assert values(full(3)) == {3}

    with mxs.device("shared").allocators.register("top", 200, over_segments(adaptor)):
        kept = [full(1)]
        with running(fork, child):
            pass
    assert values(kept[0]) == {2}


@pytest.mark.parametrize("adaptor", CACHING)
def test_the_child_cannot_take_the_free_space_of_the_parents_allocator(adaptor):
    def child():
        with pytest.raises(ValueError, match="serves the parent process's shared memory"):
            full(2, allocator)
        assert values(full(3, over_segments(adaptor))) == {3}

    allocator = over_segments(adaptor)
    full(0, allocator)
    with running(fork, child):
        pass
    assert values(full(1, allocator)) == {1}


@pytest.mark.parametrize("adaptor", CACHING)
def test_a_registered_one_gives_way_to_the_devices_own_in_the_child(adaptor):
    def child():
        here.close()
        there.recv()
        assert full(2).storage.allocator is registry.get("segments")
        registry.unregister("top", 200)

    registry, (here, there) = mxs.device("shared").allocators, fork.Pipe()
    with registry.register("top", 200, over_segments(adaptor)):
        full(0)
        with running(fork, child):
            mine = full(1)
            here.send("go")
    assert values(mine) == {1}


def test_a_debug_allocator_goes_on_serving_the_child():
    def child():
        assert values(full(2, allocator)) == {2}
        allocator.check()

    allocator = over_segments(DebugAllocator)
    kept = full(1, allocator)
    with running(fork, child):
        pass
    assert values(kept) == {1}


def test_a_limit_allocator_gets_its_room_back_after_a_fork():
    allocator = over_segments(lambda upstream: LimitAllocator(upstream, 4000))
    kept = full(1, allocator)
    with running(fork, int):
        del kept
    assert values(full(2, allocator)) == {2}


def test_an_allocator_that_the_collector_has_frozen_is_found(run_python):
    code = """
        import gc, os, mxstore as mxs
        pool = mxs.allocators.PoolAllocator(mxs.device("shared").allocators.get())
        mxs.alloc(100, "shared", allocator=pool).free()
        gc.freeze()
        if os.fork() == 0:
            print(pool.memory_space, gc.get_freeze_count() > 0, flush=True)
            os._exit(0)
        os.wait()
    """
    assert run_python(code).stdout == "the parent process's shared True\n"
