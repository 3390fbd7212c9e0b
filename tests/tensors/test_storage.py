import gc

import numpy as np
import pytest

import mxstore as mxs
from mxstore.allocators import SystemAllocator


@pytest.fixture
def allocator():
    return SystemAllocator()


def test_a_handle_describes_its_block():
    storage = mxs.alloc("1.5KiB")
    assert (storage.nbytes, storage.alignment, storage.device) == (1536, 64, mxs.device("host"))
    assert storage.ptr % 64 == 0 != storage.ptr
    assert f"1.5 KiB on host at {storage.ptr:#x}" in repr(storage)


def test_the_buffer_is_the_blocks_own_bytes():
    storage = mxs.alloc(4, zero=True)
    memoryview(storage)[1] = 7
    assert bytes(storage) == b"\0\7\0\0"
    assert np.asarray(storage).ctypes.data == storage.ptr


def test_an_empty_block_exports_no_bytes():
    storage = mxs.alloc(0)
    assert (storage.ptr, bytes(storage), storage.view("f4", (0, 3)).ptr) == (0, b"", 0)


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ({"nbytes": -1}, ValueError, "negative"),
        ({"nbytes": 1 << 63}, OverflowError, "overflows"),
        ({"nbytes": 1.0}, TypeError, "float"),
        ({"nbytes": True}, TypeError, "bool"),
        ({"alignment": 0}, ValueError, "power of two"),
        ({"alignment": 48}, ValueError, "power of two"),
        ({"alignment": -64}, ValueError, "power of two"),
        ({"alignment": 1 << 64}, ValueError, "power of two"),
        ({"alignment": 64.0}, TypeError, "alignment"),
        ({"alignment": 1 << 61}, mxs.OutOfMemoryError, "cannot allocate"),
        ({"allocator": "pool"}, TypeError, "Allocator"),
    ],
)
def test_a_bad_argument_is_named(arguments, error, cause):
    with pytest.raises(error, match=cause):
        mxs.alloc(**{"nbytes": 8, **arguments})


@pytest.mark.parametrize(
    "use",
    [
        lambda storage: storage.ptr,
        lambda storage: storage.nbytes,
        lambda storage: storage.view("u1", 1),
        lambda storage: storage.__enter__(),
        memoryview,
        np.asarray,
        mxs.astensor,
    ],
)
def test_use_after_free_raises(use):
    with mxs.alloc(8) as storage:
        pass
    with pytest.raises(ValueError, match="freed"):
        use(storage)


def test_free_returns_the_block_once(allocator):
    kept, freed = mxs.alloc(8, allocator=allocator), mxs.alloc(100, allocator=allocator)
    freed.free()
    freed.free()
    assert allocator.stats().bytes_in_use == kept.nbytes


@pytest.mark.parametrize(
    "hold",
    [
        lambda storage: storage.view("u1", 8),
        lambda storage: storage.view("u1", 8)[::-1].numpy(),
        lambda storage: storage.view("u1", 8).storage,
        lambda storage: memoryview(storage.view("u1", 8)),
        lambda storage: np.ndarray(8, "u1", buffer=storage),
        lambda storage: np.ndarray(8, "u1", buffer=storage.view("u1", 8)),
        memoryview,
        np.asarray,
    ],
)
def test_the_block_goes_back_with_its_last_holder(allocator, hold):
    storage = mxs.alloc(8, zero=True, allocator=allocator)
    holder = hold(storage)
    storage.free()
    del storage
    assert allocator.stats().bytes_in_use == 8
    assert bytes(holder) == bytes(8)
    del holder
    assert allocator.stats().bytes_in_use == 0


def test_a_view_starts_at_a_byte_offset():
    storage = mxs.alloc(16)
    memoryview(storage)[:] = bytes(range(16))
    assert storage.view("<u2", (2, 1), offset=3).numpy().tolist() == [[0x0403], [0x0605]]


@pytest.mark.parametrize(
    ("shape", "offset", "error"),
    [
        (5, 0, ValueError),
        (4, 1, ValueError),
        (0, 17, ValueError),
        (1, -4, ValueError),
        (-1, 0, ValueError),
        (1, (1 << 63) - 1, ValueError),
        ((1 << 32, 1 << 32), 0, OverflowError),
    ],
)
def test_a_view_cannot_reach_outside_the_block(shape, offset, error):
    with pytest.raises(error):
        mxs.alloc(16).view("f4", shape, offset=offset)


def test_a_handle_comes_only_from_alloc():
    with pytest.raises(TypeError, match=r"mxstore\.alloc"):
        mxs.Storage()
    with pytest.raises(ValueError, match="freed"):
        bytes(mxs.Storage.__new__(mxs.Storage))


def test_the_collector_skips_a_handle_on_the_hosts_pool_and_a_cycle_still_frees_it():
    gc.collect()
    before, cycle = mxs.stats().bytes_in_use, [mxs.alloc(1000)]
    assert not gc.is_tracked(cycle[0])
    cycle += [cycle[0].view("u1", 10), cycle]
    del cycle
    gc.collect()
    assert mxs.stats().bytes_in_use == before
