import ctypes

import numpy as np
import pytest
from python_allocators import BytearrayAllocator

import mxstore as mxs
from mxstore.allocators import DebugAllocator, SystemAllocator


@pytest.fixture
def debug():
    return DebugAllocator(SystemAllocator())


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "float8_e4m3fn"])
def test_a_new_block_is_nan(debug, dtype):
    assert np.isnan(mxs.empty(33, dtype, allocator=debug).numpy()).all()


def test_a_freed_block_is_nan():
    upstream = BytearrayAllocator()
    block = mxs.alloc(400, zero=True, allocator=DebugAllocator(upstream))
    ptr, _keeps_the_memory = block.ptr, upstream.live.copy()
    block.free()
    assert np.isnan(np.frombuffer(ctypes.string_at(ptr, 400), np.float32)).all()


def test_leaks_lists_the_live_blocks_oldest_first(debug):
    blocks = [mxs.alloc(nbytes, allocator=debug) for nbytes in range(1, 301)]
    del blocks[::3]
    assert debug.leaks() == [(block.ptr, block.nbytes, block.nbytes) for block in blocks]
    blocks.clear()
    assert debug.leaks() == []


@pytest.mark.parametrize("offset", [-64, -1, 101, 164])
@pytest.mark.parametrize("alignment", [1, 4096])
def test_a_write_to_a_guard_is_found_while_live_and_when_freed(debug, capfd, offset, alignment):
    block = mxs.alloc(101, alignment=alignment, allocator=debug)
    ctypes.memset(block.ptr, 0, 101)
    debug.check()
    ctypes.memset(block.ptr + offset, 0, 1)
    fault = f"out of bounds at offset {offset} of the 101-byte block"
    with pytest.raises(RuntimeError, match=fault):
        debug.check()
    block.free()
    assert fault in capfd.readouterr().err
    with pytest.raises(RuntimeError, match=fault):
        debug.check()
    debug.check()


def test_a_double_free_is_reported_and_goes_no_further(debug):
    ptr = debug.allocate(10)
    debug.deallocate(ptr, 10)
    debug.deallocate(ptr, 10)
    with pytest.raises(RuntimeError, match="freed twice"):
        debug.check()
    assert debug.upstream.stats().bytes_in_use == 0


def test_a_free_with_the_wrong_size_is_reported(debug):
    debug.deallocate(debug.allocate(10), 11)
    with pytest.raises(RuntimeError, match="has 10 bytes but was freed as 11"):
        debug.check()
