"""Finding a GPU, its memory, and what it refuses."""

import pickle

import numpy as np
import pytest
import simulated_cuda
from simulated_cuda import simulated_only

import mxstore as mxs

MiB = 1 << 20
ASK = """
    import mxstore as mxs
    try:
        mxs.device("cuda")
    except mxs.DeviceError as error:
        print(isinstance(error, LookupError), error)
"""


def test_the_first_gpu_has_two_names_and_a_missing_one_is_explained(gpu):
    assert mxs.device("cuda") is gpu and gpu.name == "cuda:0" and gpu.model.isprintable()
    with pytest.raises(LookupError, match=r"no cuda:99: this process can see \d GPU"):
        mxs.device("cuda:99")
    with pytest.raises(LookupError, match="unknown device"):
        mxs.device("cuda:first")


def test_without_the_bindings_the_error_names_the_extra(run_python):
    hide = "\n    import sys; sys.modules['cuda.bindings.driver'] = None"
    assert run_python(hide + ASK).stdout.startswith("True CUDA needs the package cuda-bindings")


def test_without_a_driver_or_a_visible_gpu_the_error_says_which(run_python):
    pytest.importorskip("cuda.bindings")
    output = run_python(ASK, {"CUDA_VISIBLE_DEVICES": ""}).stdout
    assert output.startswith("True") and "NVIDIA's driver" in output


def test_a_forked_child_is_told_why_and_the_parent_goes_on(run_python):
    output = run_python("""
        import os, sys, numpy as np, mxstore as mxs, simulated_cuda
        gpu = simulated_cuda.gpu()
        x, stream = mxs.transfer(np.arange(1e6), "cuda"), gpu.stream()
        if os.fork() == 0:
            for attempt in (lambda: mxs.device("cuda"), lambda: x.to("host"), gpu.stream):
                try:
                    attempt()
                except mxs.DeviceError as error:
                    print(error)
            del x, stream
            mxs.trim(gpu)
            sys.exit()
        assert os.wait()[1] == 0
        print(x.to("host", stream=stream).numpy()[-1])
    """).stdout
    assert output.count("forked after CUDA had started") == 3 and output.endswith("999999.0\n")


def test_exit_is_quiet_with_live_tensors_and_queued_copies(run_python):
    process = run_python("""
        import numpy as np, mxstore as mxs, simulated_cuda
        stream = simulated_cuda.gpu().stream()
        kept = [mxs.transfer(np.ones(1 << 20), "cuda", stream=stream) for _ in range(20)]
    """)
    assert process.stderr == ""


def test_too_much_is_an_out_of_memory_error_with_the_numbers(gpu):
    with pytest.raises(mxs.OutOfMemoryError, match="on cuda:0") as caught:
        mxs.alloc("4TiB", gpu)
    assert caught.value.limit == pytest.approx(mxs.stats(gpu).bytes_limit, rel=0.1)
    assert mxs.alloc(MiB, gpu).nbytes == MiB


def test_the_cache_goes_back_before_a_request_is_refused(gpu):
    mxs.trim(gpu)
    room = mxs.stats(gpu).bytes_limit - mxs.stats(gpu).bytes_reserved
    halves = [mxs.alloc(room // 3, gpu) for _ in range(2)]
    del halves
    assert mxs.alloc(room // 4 * 3, gpu).nbytes == room // 4 * 3
    mxs.trim(gpu)


@simulated_only
def test_a_loop_asks_the_driver_for_nothing(gpu):
    def step():
        return [mxs.empty(size, "u1", gpu) for size in (100, 100_000, 5 * MiB, 40 * MiB)]

    step(), step()
    before = dict(simulated_cuda.driver().calls)
    step()
    assert simulated_cuda.driver().calls == before


@simulated_only
def test_a_full_cache_gives_up_its_oldest_memory_and_keeps_a_checkpoints_worth(gpu):
    def calls_during(*sizes):
        before = simulated_cuda.driver().calls["cuMemAlloc"]
        for size in sizes:
            assert [mxs.alloc(size, gpu) for _ in range(300 * MiB // size)]
        return simulated_cuda.driver().calls["cuMemAlloc"] - before

    mxs.trim(gpu)
    assert calls_during(7 * MiB) > 0 and calls_during(7 * MiB) == 0
    assert calls_during(160 * MiB) > 0 and calls_during(160 * MiB, 160 * MiB) == 0
    mxs.trim(gpu)


@pytest.mark.parametrize(
    "read",
    [
        lambda x: x.numpy(),
        np.asarray,
        lambda x: mxs.ops.run("add", {"x": x, "y": x}),
        lambda x: mxs.vectorize(np.exp)(x),
        lambda x: x.device.stream().launch(print, reads=[x]),
    ],
)
def test_the_host_does_not_compute_on_a_gpus_memory(gpu, read):
    with pytest.raises(mxs.DeviceError, match="cuda:0"):
        read(mxs.zeros((2, 3), "f4", gpu))


def test_limits_and_injected_faults_apply(gpu):
    with mxs.limit("1MiB", gpu), pytest.raises(mxs.OutOfMemoryError, match="limit"):
        mxs.alloc(2 * MiB, gpu)
    with mxs.testing.fail_allocation(1, gpu), pytest.raises(mxs.OutOfMemoryError):
        mxs.alloc(1, gpu)


def test_the_profiler_sees_its_memory_and_its_transfers(gpu):
    with mxs.profile() as profile:
        mxs.transfer(np.ones(MiB, "f4"), gpu).to("host")
    (site,) = profile.peak(gpu).sites
    assert (site.filename, site.nbytes) == (__file__, 4 * MiB)
    routes = {(each.source, each.destination, each.nbytes) for each in profile.transfers}
    assert routes == {("host", "cuda:0", 4 * MiB), ("cuda:0", "host", 4 * MiB)}


def test_a_pickle_comes_back_on_the_gpu(gpu):
    restored = pickle.loads(pickle.dumps(mxs.transfer(np.arange(6), gpu)[::2]))
    assert restored.device is gpu and restored.to("host").numpy().tolist() == [0, 2, 4]


def test_a_shaped_buffer_makes_the_round_trip(gpu):
    manager = mxs.platforms.transfer_manager("cuda")
    first, (second,) = manager.from_device(manager.to_device((np.eye(3), (np.int8([5]),)), gpu))
    assert np.array_equal(first, np.eye(3)) and second.tolist() == [5]


def test_a_traceback_can_show_its_variables(run_python):
    output = run_python("""
        import traceback, mxstore as mxs, simulated_cuda
        gpu = simulated_cuda.gpu()
        try:
            gpu.stream().launch(print, reads=[mxs.zeros(3, "f4", gpu)])
        except mxs.DeviceError as error:
            print(*traceback.TracebackException.from_exception(error, capture_locals=True).format())
    """).stdout
    assert "<float32[3] in memory that the host cannot read>" in output


def test_the_array_interface_is_missing_where_it_would_mislead(gpu):
    tensor = mxs.zeros(4, "f2", gpu)
    assert tensor[::2].__cuda_array_interface__["strides"] == (4,)
    for other in (tensor[::-1], tensor.storage.view("bfloat16", 4), tensor.storage.view(">f2", 4)):
        assert not hasattr(other, "__cuda_array_interface__")


def test_an_array_that_offers_numpy_a_copy_is_shared_only_on_demand(gpu):
    class Both:
        tensor = mxs.zeros(2, "f4", gpu)
        __cuda_array_interface__ = tensor.__cuda_array_interface__

        def __array__(self, dtype=None, copy=None):
            return self.tensor.to("host").numpy()

    assert mxs.astensor(Both()).device.is_host
    assert mxs.astensor(Both(), copy=False).ptr == Both.tensor.ptr
