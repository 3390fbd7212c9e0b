import gc
import importlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mxstore as mxs

MIB = 1 << 20


@pytest.fixture
def torch():
    yield importlib.import_module("torch")
    mxs.uninstall()


def in_use():
    gc.collect()
    return mxs.stats().bytes_in_use


def is_on_pool(torch):
    before = mxs.stats().num_allocs
    torch.empty(MIB)
    return mxs.stats().num_allocs > before


def test_tensors_come_from_the_pool_on_every_thread_until_uninstall(torch):
    with ThreadPoolExecutor(1) as earlier:
        assert not earlier.submit(is_on_pool, torch).result()
        mxs.install(numpy=False, torch=True)
        assert is_on_pool(torch) and earlier.submit(is_on_pool, torch).result()
    assert {torch.empty(count).data_ptr() % 64 for count in (0, 1, 17, 5000)} == {0}
    mxs.install(torch=False)
    assert not is_on_pool(torch)


def test_tensors_resize_and_free_on_the_other_side_of_a_switch(torch):
    start, earlier = in_use(), torch.arange(1000)
    mxs.install()
    later = torch.arange(1000)
    earlier.resize_(MIB)
    mxs.uninstall()
    later.resize_(MIB)
    assert earlier[:1000].tolist() == later[:1000].tolist() == list(range(1000))
    assert 8 * MIB <= in_use() - start < 9 * MIB
    del earlier, later
    assert in_use() == start


def test_a_limit_is_shared_with_numpy_and_needs_no_install(torch):
    with mxs.limit("8MiB"):
        _kept = np.empty(4 * MIB, "u1"), torch.empty(MIB)
        with pytest.raises(torch.OutOfMemoryError, match=r"4 bytes.*limit is 8\.0 MiB"):
            torch.empty(1)
    assert not is_on_pool(torch)


def test_a_refusal_in_backward_is_an_ordinary_exception(torch):
    weights = torch.ones(MIB, requires_grad=True)
    loss = (weights * weights).sum()
    with mxs.limit("1MiB"), pytest.raises(torch.OutOfMemoryError, match="mxstore's limit"):
        loss.backward(retain_graph=True)
    loss.backward()
    assert weights.grad.unique().tolist() == [2]


def test_fail_allocation_counts_tensors(torch):
    with mxs.testing.fail_allocation(2):
        torch.empty(10)
        with pytest.raises(torch.OutOfMemoryError, match="fail_allocation"):
            torch.empty(10)
        torch.empty(10)


def test_pytorchs_own_profiler_still_sees_memory(torch):
    mxs.install(torch=True)
    with torch.autograd.profiler.profile(profile_memory=True) as profiler:
        tensor = torch.empty(MIB)
        del tensor
    usage = [event.cpu_memory_usage for event in profiler.function_events]
    assert [nbytes for nbytes in usage if nbytes] == [4 * MIB, -4 * MIB]


def test_mkldnn_buffers_and_generator_locks_survive_the_hook(run_python):
    process = run_python("""
        import threading, mxstore, numpy as np

        mxstore.install(torch=False)
        import torch

        image, kernel = torch.ones(2, 8, 32, 32), torch.ones(8, 8, 3, 3)
        convolve = lambda: torch.nn.functional.conv2d(image, kernel)
        opaque = image.to_mkldnn if torch.backends.mkldnn.is_available() else image.clone
        for switch in [mxstore.install, mxstore.uninstall] * 2:
            earlier = opaque()
            switch()
            assert convolve().unique().tolist() == [72] and earlier.to_dense().equal(image)
            del earlier

        def draw():
            for _ in range(300):
                torch.multinomial(torch.ones(4, 500), 20, replacement=True)

        with mxstore.profile() as p, mxstore.limit("1GiB"):
            thread = threading.Thread(target=draw)
            thread.start()
            while thread.is_alive():
                torch.get_rng_state()
        assert sum(account.total_count for account in p.recording.accounts) > 600
        mxstore.install()
        live_at_exit = opaque(), convolve()
    """)
    assert process.stderr == ""
