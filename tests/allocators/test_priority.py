import gc
from concurrent.futures import ThreadPoolExecutor

import pytest
from python_allocators import BytearrayAllocator

import mxstore as mxs
from mxstore.allocators import (
    Allocator,
    AllocatorRegistry,
    PoolAllocator,
    SystemAllocator,
    registry,
)


def registry_of(*keys):
    made, allocators = AllocatorRegistry(), [SystemAllocator() for _ in keys]
    for key, allocator in zip(keys, allocators, strict=True):
        made.register(*key, allocator)
    return made, allocators


def test_the_host_has_the_pool_above_the_system_allocator():
    listed = [(name, priority, type(allocator)) for name, priority, allocator in registry]
    assert listed == [("pool", 100, PoolAllocator), ("system", 10, SystemAllocator)]
    assert mxs.alloc(1).allocator is registry.get("pool")


def test_the_highest_priority_wins_and_the_earliest_on_a_tie():
    made, allocators = registry_of(("a", 0), ("z", 5), ("b", 5), ("c", 1))
    assert made.get() is allocators[1]
    assert [entry.name for entry in made.entries()] == ["z", "b", "c", "a"]


def test_only_the_same_name_and_priority_is_a_duplicate():
    made, allocators = registry_of(("a", 1), ("a", 2), ("b", 3))
    assert made.get("a") is allocators[1]
    with pytest.raises(ValueError, match=r"'a' at priority 2 is already.*SystemAllocator"):
        made.register("a", 2, PoolAllocator())
    made.register("a", 2, allocators[2], replace=True)
    assert made.get("a") is allocators[2]


@pytest.mark.parametrize(
    ("name", "priority", "allocator", "error", "cause"),
    [
        ("", 1, SystemAllocator(), ValueError, "empty"),
        (None, 1, SystemAllocator(), TypeError, "name"),
        ("a", -1, SystemAllocator(), ValueError, "-1"),
        ("a", 1.0, SystemAllocator(), TypeError, "priority"),
        ("a", True, SystemAllocator(), TypeError, "priority"),
        ("a", 1, SystemAllocator, TypeError, "instance"),
        ("a", 1, Allocator(), TypeError, "must define"),
    ],
)
def test_a_bad_entry_is_refused(name, priority, allocator, error, cause):
    made = AllocatorRegistry()
    with pytest.raises(error, match=cause):
        made.register(name, priority, allocator)
    assert made.entries() == []


def test_a_missing_allocator_lists_what_there_is():
    made, _ = registry_of(("a", 1))
    with pytest.raises(LookupError, match=r"'b'.*'a' at priority 1"):
        made.get("b")
    with pytest.raises(LookupError, match=r"'a' at priority 2.*'a' at priority 1"):
        made.unregister("a", 2)


def test_a_device_with_an_empty_registry_cannot_allocate():
    device = mxs.InterpreterDevice("1MiB")
    device.allocators.unregister("pool", 100)
    with pytest.raises(LookupError, match="no allocator"):
        mxs.alloc(1, device)


def test_a_late_registration_takes_over_and_blocks_return_to_their_makers():
    gc.collect()  # Or another test's blocks could go in the middle of this one.
    late, pool = BytearrayAllocator(), registry.get("pool")
    early_block = mxs.alloc(64)
    with registry.register("late", 101, late):
        late_block = mxs.alloc(64)
        in_use = pool.stats().bytes_in_use
        early_block.free()
        assert pool.stats().bytes_in_use == in_use - 64
    assert mxs.alloc(64).allocator is pool
    assert list(late.live) == [late_block.ptr]
    late_block.free()
    assert late.live == {}


def test_each_device_has_a_registry_that_admits_only_its_own_memory():
    device = mxs.InterpreterDevice("1MiB")
    for foreign in (SystemAllocator(), mxs.device("interpreter").allocators.get()):
        with pytest.raises(ValueError, match=f"cannot allocate on {device.name}"):
            device.allocators.register("foreign", 1, foreign)
    with pytest.raises(ValueError, match="cannot allocate on host"):
        mxs.alloc(1, allocator=device.allocators.get())


def test_registering_races_safely_with_allocating():
    def churn(thread):
        served = [SystemAllocator() for _ in range(100)]
        for allocator in served:
            with registry.register(f"thread {thread}", 200 + thread, allocator):
                assert bytes(mxs.alloc(300_000, zero=True)) == bytes(300_000)
        return served

    with ThreadPoolExecutor(4) as threads:
        stats = [each.stats() for served in threads.map(churn, range(4)) for each in served]
    assert sum(each.num_allocs for each in stats) == 400
    assert sum(each.bytes_in_use for each in stats) == 0
