import gc
import weakref

import numpy as np
import pytest
from residency import pages_of, resident_bytes

import mxstore as mxs

KIB = 1024


def test_each_constructed_device_takes_a_new_index():
    first, second = mxs.InterpreterDevice(), mxs.InterpreterDevice()
    assert 0 < first.index < second.index
    assert first.allocators is not second.allocators


def test_600_kib_holds_two_256_kib_blocks_and_not_three():
    device = mxs.InterpreterDevice("600KiB")
    blocks = [mxs.alloc("256KiB", device) for _ in range(2)]
    with pytest.raises(mxs.OutOfMemoryError, match=f"256.0 KiB on {device}") as caught:
        mxs.alloc("256KiB", device)
    error = caught.value
    assert (error.requested, error.in_use, error.limit) == (256 * KIB, 512 * KIB, 600 * KIB)
    assert error.largest_free_block == 88 * KIB
    blocks.clear()
    assert mxs.alloc("600KiB", device).nbytes == 600 * KIB


@pytest.mark.parametrize("nbytes", [64, 1024, 32 * KIB, 100 * KIB, 3 << 20])
def test_the_capacity_is_usable_in_full_and_no_further(nbytes):
    device = mxs.InterpreterDevice(10 * nbytes)
    blocks = [mxs.alloc(nbytes, device) for _ in range(10)]
    with pytest.raises(mxs.OutOfMemoryError):
        mxs.alloc(1, device)
    del blocks[::2]
    assert mxs.alloc(4 * nbytes, device).nbytes == 4 * nbytes


@pytest.mark.parametrize("capacity", [1, 1000, 5000, 17 * KIB, 1_000_000])
def test_one_block_can_take_the_whole_capacity(capacity):
    assert mxs.alloc(capacity, mxs.InterpreterDevice(capacity)).nbytes == capacity


def test_memory_is_reserved_lazily():
    device = mxs.InterpreterDevice("1TiB")
    assert (mxs.stats(device).bytes_limit, mxs.stats(device).bytes_reserved) == (1 << 40, 0)
    block = mxs.alloc("32MiB", device, zero=True)
    assert resident_bytes(pages_of([(block.ptr, block.nbytes)])) == 0


def test_its_blocks_are_not_counted_on_the_host():
    before = mxs.stats().num_allocs
    mxs.alloc(64, "interpreter")
    assert mxs.stats().num_allocs == before


@pytest.mark.parametrize(
    ("read", "error"),
    [
        (lambda tensor: tensor.numpy(), mxs.DeviceError),
        (lambda tensor: tensor.numpy(copy=True), mxs.DeviceError),
        (np.asarray, mxs.DeviceError),
        (lambda tensor: np.ones(4) + tensor, mxs.DeviceError),
        (lambda tensor: bool(tensor[0]), mxs.DeviceError),
        (lambda tensor: np.asarray(tensor.storage), mxs.DeviceError),
        (memoryview, BufferError),
        (lambda tensor: bytes(tensor.storage), BufferError),
    ],
)
def test_reading_from_the_host_raises_and_says_what_to_call(read, error):
    with pytest.raises(error, match=r"interpreter:0.*\.to\('host'\)"):
        read(mxs.zeros(4, "f4", "interpreter"))


def test_a_device_lives_as_long_as_its_tensors():
    tensor = mxs.zeros(4, "i4", mxs.InterpreterDevice("1MiB"))
    device = weakref.ref(tensor.device)
    gc.collect()
    assert tensor.to("host").numpy().tolist() == [0] * 4
    del tensor
    gc.collect()
    assert device() is None


def test_a_bad_capacity_is_named():
    with pytest.raises(ValueError, match="'lots'"):
        mxs.InterpreterDevice("lots")
