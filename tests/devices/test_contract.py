"""What every device promises."""

import gc

import ml_dtypes
import numeric_dtypes
import numpy as np
import pytest
from staged_device import StagedDevice, staged_platform

import mxstore as mxs

FACTORIES = {
    "host": lambda: mxs.device("host"),
    "interpreter": lambda: mxs.InterpreterDevice("64MiB"),
    "staged": StagedDevice,
}
VIEWS = {
    "whole": lambda x: x,
    "transposed": lambda x: x.transpose(2, 0, 1),
    "gapped": lambda x: x[1:, ::2, 1:4],
    "flipped": lambda x: x[::-1, :, ::-2],
    "scalar": lambda x: x[1, 2, 3, ...],
    "empty": lambda x: x[:, :0],
}
views = pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)


@pytest.fixture(params=FACTORIES)
def device(request):
    with staged_platform():
        yield FACTORIES[request.param]()


@pytest.fixture
def values():
    return np.arange(120, dtype=np.float32).reshape(4, 5, 6) / 7


def upload(array, device):
    return mxs.astensor(array).to(device, copy=True)


def download(tensor):
    return tensor.to("host").numpy()


def test_a_device_is_found_by_its_name(device):
    assert mxs.device(str(device)) is mxs.device(device) is device


def test_every_dtype_makes_the_round_trip(device):
    for dtype in numeric_dtypes.ALL:
        array = np.int64([[1, 2, 1], [2, 2, 1]]).astype(dtype)
        tensor = upload(array, device)
        assert (tensor.device, tensor.dtype) == (device, dtype)
        assert np.array_equal(download(tensor), array)


@views
def test_views_go_up_and_come_down(device, values, view):
    assert np.array_equal(download(upload(view(values), device)), view(values))
    assert np.array_equal(download(view(upload(values, device))), view(values))


@views
def test_writing_a_view_leaves_the_rest_alone(device, values, view):
    tensor = upload(values, device)
    mxs.copy(view(tensor), -view(values))
    view(values)[...] *= -1
    assert np.array_equal(download(tensor), values)


def test_layout_and_dtype_change_in_both_directions(device, values):
    there = mxs.astensor(values).to(device, dtype="bfloat16", layout=(1, 2, 0))
    assert there.strides == (60, 2, 10)
    back = there.to("host", dtype="float64", layout="F").numpy()
    assert back.flags.f_contiguous
    assert np.array_equal(back, values.astype(ml_dtypes.bfloat16).astype(np.float64))


@views
@pytest.mark.parametrize("other", FACTORIES.values(), ids=FACTORIES)
def test_data_moves_to_any_other_device(device, other, values, view):
    moved = view(upload(values, device)).to(other(), dtype="float16")
    assert np.array_equal(download(moved), view(values).astype(np.float16))


def test_overlapping_views_copy_as_if_through_a_temporary(device, values):
    tensor = upload(values, device)
    mxs.copy(tensor[1:], tensor[:-1])
    assert np.array_equal(download(tensor), values[[0, 0, 1, 2]])


def test_a_source_is_broadcast(device):
    tensor = mxs.empty((2, 3), "i4", device)
    mxs.copy(tensor, upload(np.int32([1, 2, 3]), device))
    assert download(tensor).tolist() == [[1, 2, 3], [1, 2, 3]]


@pytest.mark.parametrize("length", [100, (2 << 20) + 5])
def test_zeros_clears_recycled_memory(device, length):
    upload(np.ones(length, np.uint8), device)
    assert not download(mxs.zeros(length, "u1", device)).any()


def test_statistics_count_blocks_and_the_peak_can_be_reset(device):
    gc.collect()  # Or another test's blocks could go in the middle of this one.
    mxs.reset_peak(device)
    before = mxs.stats(device)
    with mxs.alloc(1024, device):
        mxs.alloc(1 << 20, device).free()
        during = mxs.stats(device)
        mxs.reset_peak(device)
    assert during.num_allocs == before.num_allocs + 2
    assert during.bytes_in_use == before.bytes_in_use + 1024
    assert during.peak_bytes_in_use == during.bytes_in_use + (1 << 20)
    assert mxs.stats(device).peak_bytes_in_use == during.bytes_in_use


def test_trim_empties_the_cache(device):
    mxs.alloc(4 << 20, device).free()
    assert mxs.stats(device).bytes_reserved >= 4 << 20
    mxs.trim(device)
    stats = mxs.stats(device)
    assert stats.bytes_reserved - stats.bytes_in_use < 1 << 20
