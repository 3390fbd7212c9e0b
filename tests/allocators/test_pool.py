import pickle
import random

import numpy as np
import pytest
from python_allocators import UnmappedAllocator

import mxstore as mxs
from mxstore.allocators import LimitAllocator, PoolAllocator, SystemAllocator

MIB = 1 << 20


@pytest.mark.parametrize("nbytes", [64, 5000, 100_000, 8 * MIB])
def test_a_loop_reuses_one_block_and_leaves_the_upstream_alone(nbytes):
    upstream = UnmappedAllocator()
    pool = PoolAllocator(upstream)
    assert len({mxs.alloc(nbytes, allocator=pool).ptr for _ in range(100)}) == 1
    assert len(upstream.requests) == 1


def test_a_devices_full_cache_gives_up_its_oldest_memory_and_keeps_a_checkpoints_worth():
    upstream = UnmappedAllocator(memory_space="card:0")
    device = mxs.Device("card", 0, upstream, addressable=False)

    def requests_during(*sizes):
        before = len(upstream.requests)
        for size in sizes:
            assert [mxs.alloc(size, device) for _ in range(300 * MIB // size)]
        return len(upstream.requests) - before

    assert requests_during(7 * MIB) > 0 and requests_during(7 * MIB) == 0
    assert requests_during(160 * MIB) > 0 and requests_during(160 * MIB, 160 * MIB) == 0


@pytest.mark.parametrize("upstream", [lambda: None, UnmappedAllocator], ids=["kernel", "upstream"])
def test_a_block_over_one_mebibyte_wastes_at_most_three_percent(upstream):
    rng = random.Random(0)
    for nbytes in [MIB + 1, 2 * MIB + 1, *(int(2 ** rng.uniform(20, 28)) for _ in range(50))]:
        pool = PoolAllocator(upstream())
        with mxs.alloc(nbytes, allocator=pool):
            assert nbytes <= pool.stats().bytes_reserved <= 1.03 * nbytes


def test_small_blocks_do_not_pin_a_large_freed_region():
    upstream = UnmappedAllocator()
    pool = PoolAllocator(upstream, max_cached="1GiB")
    mxs.alloc(256 * MIB, allocator=pool).free()
    small = [mxs.alloc(nbytes, allocator=pool) for nbytes in (64, 5000, 100_000, 2 * MIB)]
    pool.trim()
    assert sum(block.nbytes for block in small) <= upstream.held <= 4 * MIB


@pytest.mark.parametrize("upstream", [lambda: None, SystemAllocator], ids=["kernel", "system"])
@pytest.mark.parametrize("max_cached", [0, 5 * MIB])
def test_the_cache_never_exceeds_max_cached(upstream, max_cached):
    pool = PoolAllocator(upstream(), max_cached=max_cached)
    blocks = [mxs.alloc(nbytes, allocator=pool) for nbytes in [3 * MIB, 1 << 16, 9 * MIB] * 8]
    random.Random(0).shuffle(blocks)
    while blocks:
        blocks.pop()
        stats = pool.stats()
        padding = len(blocks) * 4096  # A live block may have a spare page, to stagger it.
        assert stats.bytes_reserved - stats.bytes_in_use - padding <= max_cached


def test_the_default_cache_is_bounded_by_what_the_process_really_used(run_python):
    code = """
        import mxstore as mxs
        untouched = [mxs.alloc("512MiB") for _ in range(8)]
        del untouched
        peak = open("/proc/self/status").read().split("VmHWM:")[1].split()[0]
        print(mxs.stats().bytes_reserved, peak)
    """
    reserved, peak_kibibytes = map(int, run_python(code).stdout.split())
    # The kernel's count is approximate, so its peak can read a little lower than it did before.
    assert reserved <= max(peak_kibibytes * 1024 + 4 * MIB, 128 * MIB)


def test_a_large_recycled_block_is_zeroed_to_its_last_byte():
    pool = PoolAllocator(max_cached="1GiB")
    np.asarray(mxs.alloc(41 * MIB, allocator=pool))[:] = 1
    assert not np.asarray(mxs.alloc(40 * MIB + 77, zero=True, allocator=pool)).any()


def test_the_cache_is_released_before_a_request_fails():
    upstream = UnmappedAllocator(capacity=100 * MIB)
    pool = PoolAllocator(upstream, max_cached="1GiB")
    blocks = [mxs.alloc(nbytes, allocator=pool) for nbytes in (64, 30 * MIB, 30 * MIB, 30 * MIB)]
    blocks.clear()
    assert upstream.held > 90 * MIB
    with mxs.alloc(100 * MIB, allocator=pool):
        assert upstream.held == 100 * MIB


def test_a_small_block_takes_any_free_span_rather_than_fail():
    pool = PoolAllocator(UnmappedAllocator(capacity=16 * MIB), max_cached="1GiB")
    mxs.alloc(16 * MIB, allocator=pool).free()
    with mxs.alloc(8 * MIB, allocator=pool), mxs.alloc(64, allocator=pool):
        assert pool.stats().bytes_in_use == 8 * MIB + 64


def test_out_of_memory_carries_the_numbers_and_the_way_out():
    pool = PoolAllocator(LimitAllocator(UnmappedAllocator(), 100 * MIB), max_cached="1GiB")
    mxs.alloc(100 * MIB, allocator=pool).free()
    blocks = [mxs.alloc(nbytes * MIB, allocator=pool) for nbytes in (30, 48, 22)]
    del blocks[::2]
    with pytest.raises(mxs.OutOfMemoryError) as caught:
        mxs.alloc(50 * MIB, allocator=pool)
    blocks.clear()
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.device, error.requested, error.limit) == ("host", 50 * MIB, 100 * MIB)
    assert (error.in_use, error.cached, error.largest_free_block) == (48 * MIB, 52 * MIB, 30 * MIB)
    assert "cannot allocate 50.0 MiB on host (limit 100.0 MiB, 48.0 MiB in use" in str(error)
    assert "52.0 MiB is free but fragmented" in str(error)


@pytest.mark.parametrize("upstream", [SystemAllocator, UnmappedAllocator])
def test_a_dropped_pool_returns_everything_to_its_upstream(upstream):
    source = upstream()
    pool = PoolAllocator(source)
    for nbytes in (64, 100_000, 4 * MIB):
        mxs.alloc(nbytes, allocator=pool)
    assert source.stats().bytes_in_use > 0
    del pool
    assert source.stats().bytes_in_use == 0


def test_the_pool_works_under_a_limit_on_address_space(run_python):
    code = """
        import resource
        import mxstore as mxs
        mxs.alloc  # It imports NumPy, whose libraries are not what is being limited.
        mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + (600 << 20), -1))
        for size in ("200MiB", "300MiB", "400MiB", "700MiB"):
            try:
                mxs.alloc(size)
                print("fits")
            except mxs.OutOfMemoryError:
                print("refused")
    """
    assert run_python(code).stdout.split() == ["fits", "fits", "fits", "refused"]


def test_equal_large_blocks_start_at_different_offsets_in_their_pages():
    pool = PoolAllocator()
    blocks = [mxs.alloc(4 * MIB, allocator=pool) for _ in range(3)]
    assert len({block.ptr % 4096 for block in blocks}) == 3
    assert all(block.ptr % 64 == 0 for block in blocks)


def test_the_block_freed_last_is_handed_out_first():
    pool = PoolAllocator()
    blocks = [mxs.alloc(2 * MIB, allocator=pool) for _ in range(3)]
    middle = blocks[1].ptr
    for index in (0, 2, 1):
        blocks[index].free()
    assert mxs.alloc(2 * MIB, allocator=pool).ptr == middle
