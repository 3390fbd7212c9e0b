"""What the kernel says that the pool holds."""

import ctypes
import re
from pathlib import Path

import numpy as np
import pytest
from residency import PAGE, pages_of, resident_bytes

import mxstore as mxs
from mxstore.allocators import PoolAllocator, SystemAllocator

MIB = 1 << 20

needs_huge_pages = pytest.mark.skipif(
    not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="the kernel has no huge pages"
)
needs_a_prompt_free = pytest.mark.unsanitized("free() quarantines the pages", under="address")


def touched(nbytes, allocator):
    block = mxs.alloc(nbytes, allocator=allocator)
    ctypes.memset(block.ptr, 1, nbytes)
    return block


def pages_under(blocks):
    return pages_of((block.ptr, block.nbytes) for block in blocks)


def mapping_flags(address):
    mappings = re.findall(
        r"^(\w+)-(\w+) .*?^VmFlags:(.*?)$", Path("/proc/self/smaps").read_text(), re.M | re.S
    )
    return next(
        flags.split() for start, end, flags in mappings if int(start, 16) <= address < int(end, 16)
    )


@pytest.mark.parametrize(
    "upstream",
    [
        pytest.param(lambda: None, id="kernel"),
        pytest.param(SystemAllocator, id="system", marks=needs_a_prompt_free),
    ],
)
def test_trim_returns_the_pages_of_freed_blocks(upstream):
    pool = PoolAllocator(upstream(), max_cached="1GiB")
    block = touched(40 * MIB, pool)
    pages = pages_under([block])
    block.free()
    assert resident_bytes(pages) == 40 * MIB
    pool.trim()
    assert resident_bytes(pages) == 0


@pytest.mark.parametrize("nbytes", [1024, 8192, 20_480, 100_000, 3 * MIB])
def test_trim_returns_the_pages_between_survivors(nbytes):
    pool = PoolAllocator(max_cached="1GiB")
    blocks = [touched(nbytes, pool) for _ in range(max(4 * MIB // nbytes, 10))]
    survivors = blocks[::9]
    vacated = pages_under(blocks) - pages_under(survivors)
    blocks.clear()
    assert resident_bytes(vacated) == len(vacated) * PAGE > MIB
    pool.trim()
    assert resident_bytes(vacated) == 0
    assert all(bytes(block) == b"\x01" * nbytes for block in survivors)


def test_zeros_leaves_fresh_pages_untouched():
    block = mxs.alloc(64 * MIB, zero=True, allocator=PoolAllocator())
    assert resident_bytes(pages_under([block])) == 0


@needs_huge_pages
def test_large_blocks_ask_for_huge_pages_except_where_partly_trimmed():
    if not np._core.multiarray._get_madvise_hugepage():
        pytest.skip("huge pages are turned off for NumPy")
    pool = PoolAllocator()
    kept, freed = touched(5 * MIB, pool), touched(5 * MIB, pool)
    assert kept.ptr % (2 * MIB) == 0
    freed.free()
    pool.trim()
    assert "hg" in mapping_flags(kept.ptr)
    assert "nh" in mapping_flags(kept.ptr + 5 * MIB)


def test_idle_memory_goes_back_with_no_further_call_in_a_parent_and_its_child(run_python):
    code = """
        import ctypes, os
        import mxstore as mxs
        from residency import pages_of, resident_bytes
        from waiting import eventually

        mxs.alloc(64)
        child = os.fork()
        blocks = [mxs.alloc(nbytes) for nbytes in [2048] * 1000 + [100_000] * 20 + [8 << 20] * 2]
        for block in blocks:
            ctypes.memset(block.ptr, 1, block.nbytes)
        pages = pages_of((block.ptr, block.nbytes) for block in blocks)
        del block, blocks
        assert resident_bytes(pages) > 16 << 20
        returned = eventually(lambda: resident_bytes(pages) == 0, patience=60, pause=0.1)
        print(returned or resident_bytes(pages), flush=True)
        if child:
            os.waitpid(child, 0)
    """
    assert run_python(code).stdout.split() == ["True", "True"]
