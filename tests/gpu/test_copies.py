"""Copies to, from and within a GPU give NumPy's bytes, through a bounded ring."""

import threading

import ml_dtypes
import numpy as np
import pytest
import simulated_cuda
from simulated_cuda import simulated_only

import mxstore as mxs
from mxstore.devices.cuda import lanes
from mxstore.platforms import cuda as manager

MiB = 1 << 20


def download(tensor):
    return tensor.to("host").numpy()


def noise(shape, dtype="f4", seed=0):
    return np.random.default_rng(seed).integers(0, 120, shape).astype(dtype)


def random_view(rng, shape):
    """A larger shape, and a function that cuts a turned, gapped and flipped `shape` out of it."""
    order = rng.permutation(len(shape))
    steps = rng.choice([1, 1, 1, -1, 2, -3], len(shape))
    margins = rng.integers(0, 2, len(shape))
    whole = [shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)] + margins
    inner = tuple(slice(margin, None) for margin in margins)
    stepped = tuple(slice(None, None, step) for step in steps)
    back = np.argsort(order).tolist()
    return tuple(whole), lambda x: x[inner][stepped].transpose(back)


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(manager, "UNSTAGED_BYTES", 16)
    monkeypatch.setattr(manager, "LEAST_PIECE_BYTES", 16)
    monkeypatch.setattr(manager, "PIECES", 11)
    monkeypatch.setattr(manager, "RELAY_BYTES", 256)


@pytest.mark.parametrize("route", ["up", "down", "within"])
@pytest.mark.parametrize("seed", range(40))
def test_any_view_copies_into_any_other_and_spares_the_gaps(gpu, small_pieces, route, seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 9, rng.integers(1, 5))
    dtypes = rng.choice(["u1", "f2", "f4", ">f4", "i8", "c16"], 2)
    if seed % 2 or "c16" in dtypes:
        dtypes[1] = dtypes[0]
    (dst_shape, dst_view), (src_shape, src_view) = (random_view(rng, shape) for _ in range(2))
    expected, source = noise(dst_shape, dtypes[0], 1), noise(src_shape, dtypes[1], 2)
    dst = mxs.astensor(expected).to("host" if route == "down" else gpu, copy=True)
    src = mxs.astensor(source).to("host" if route == "up" else gpu)
    scale = noise(shape[-1]) % 2 if seed % 5 == 0 else None
    mxs.copy(dst_view(dst), src_view(src), scale=scale)
    dst_view(expected)[...] = src_view(source) * (1 if scale is None else scale)
    assert download(dst).tobytes() == expected.tobytes()


def test_a_misaligned_view_is_copied_by_the_byte(gpu):
    values = noise((7, 9), "f8")
    tensor = mxs.alloc(1024, gpu).view("f8", (9, 7), offset=3)
    mxs.copy(tensor.T, values)
    assert np.array_equal(download(tensor[::2].to(layout="F")), values.T[::2])


def test_the_highest_rank_is_copied(gpu):
    values = noise((2,) * 16 + (1,) * 48, "u2")
    assert np.array_equal(download(mxs.transfer(values, gpu).T.to(layout="C")), values.T)


@pytest.mark.parametrize("dtype", ["f4", "i4"])
def test_a_tensor_is_flipped_onto_itself(gpu, small_pieces, dtype):
    values = noise(1000)
    tensor = mxs.transfer(values, gpu)
    flipped = tensor.storage.view(dtype, 1000)[::-1]
    mxs.copy(flipped, tensor)
    assert np.array_equal(download(flipped), values.astype(dtype))


def test_a_copy_that_goes_round_the_ring_changes_layout_and_dtype(gpu):
    values = np.random.default_rng(0).standard_normal((5003, 5000), np.float32)
    there = mxs.astensor(values.T).to(gpu, dtype="bfloat16", layout="C")
    assert there.nbytes > lanes.SLOTS * lanes.SLOT_BYTES
    expected = values.T.astype(ml_dtypes.bfloat16)
    assert np.array_equal(download(there).view("u2"), expected.view("u2"))
    assert np.array_equal(there.T.to("host", dtype="f4", layout="C").numpy(), expected.T)


def test_a_transfer_takes_no_host_memory_of_its_own(gpu):
    values = noise((3000, 3000))
    there = mxs.empty(values.shape, "f2", gpu)
    before = mxs.stats().num_allocs, mxs.stats(gpu).num_allocs
    mxs.copy(there.T, values, scale=2)
    mxs.copy(values[::2], there.T[::-2])
    assert (mxs.stats().num_allocs, mxs.stats(gpu).num_allocs) == before


def test_more_threads_than_lanes_take_turns(gpu):
    intact = []

    def round_trips(seed):
        values = noise((600, 1000), seed=seed)
        for _ in range(3):
            intact.append(np.array_equal(download(mxs.transfer(values.T, gpu)), values.T))

    threads = [threading.Thread(target=round_trips, args=(n,)) for n in range(2 * lanes.LANES)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert intact == [True] * 6 * lanes.LANES


@pytest.mark.parametrize("float_dtype", [None, "float16"])
def test_a_checkpoint_larger_than_the_ring_lands_on_the_gpu(gpu, tmp_path, float_dtype):
    arrays = {f"small{n}": noise(1000 * n, seed=n) for n in range(30)}
    arrays |= {"large": noise((3001, 4000)), "ids": noise(5 * MiB + 1, "u1"), "one": np.float32(3)}
    mxs.save(tmp_path / "model.safetensors", arrays)
    before = mxs.stats().bytes_in_use
    mxs.reset_peak()
    loaded = mxs.load(tmp_path / "model.safetensors", gpu, float_dtype=float_dtype)
    assert mxs.stats().peak_bytes_in_use - before <= 32 * MiB
    assert mxs.stats().bytes_in_use == before
    assert loaded["large"].dtype == (float_dtype or "float32")
    assert all(np.array_equal(download(loaded[name]), arrays[name]) for name in arrays)
    mxs.save(tmp_path / "again.safetensors", loaded)
    assert np.array_equal(mxs.load(tmp_path / "again.safetensors")["large"], arrays["large"])


@simulated_only
def test_pinned_memory_is_bounded_and_trim_gives_it_back(gpu):
    mxs.trim(gpu), mxs.trim("cuda:1")
    mxs.transfer(np.zeros(100 * MiB, "u1"), gpu)
    assert simulated_cuda.driver().pinned_bytes == lanes.SLOTS * lanes.SLOT_BYTES
    mxs.trim(gpu)
    assert simulated_cuda.driver().pinned_bytes == 0


@simulated_only
def test_two_gpus_exchange_tensors(gpu):
    values = noise((40, 50))
    moved = mxs.transfer(values, gpu).T.to("cuda:1", layout="C")
    assert moved.device is simulated_cuda.gpu(1)
    assert np.array_equal(download(moved), values.T)


@simulated_only
def test_a_drivers_failure_is_named_and_the_next_copy_works(gpu, monkeypatch):
    values = noise(2 * MiB)
    with monkeypatch.context() as patch:
        patch.setattr(simulated_cuda.driver(), "failing", {"cuEventRecord"})
        for _ in range(lanes.LANES + 1):
            with pytest.raises(mxs.DeviceError, match="cuEventRecord failed: CUDA_ERROR_1"):
                mxs.transfer(values, gpu)
    assert not any(simulated_cuda.driver().streams.values())
    assert np.array_equal(download(mxs.transfer(values, gpu)), values)
