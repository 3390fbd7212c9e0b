"""Another library's queued kernels are waited for, and only where there can be any.

The borrower here queues straight onto the simulated driver. test_libraries.py has the real ones.
"""

import types

import numpy as np
import pytest
import simulated_cuda
from simulated_cuda import driver, simulated_only

import mxstore as mxs

pytestmark = simulated_only
THEIRS, ANOTHER = 7, 8  # Streams.
LENGTH = 100_000


def queue_fill(ptr, value, stream=THEIRS):
    driver().streams[stream].append(lambda: driver().array_at(ptr, [LENGTH]).view("u1").fill(value))


def contents(tensor):
    return set(tensor.to("host").numpy().tolist())


LOANS = {
    "dlpack": lambda tensor: tensor.__dlpack__(stream=THEIRS),
    "unordered": lambda tensor: tensor.__dlpack__(stream=-1),
    "array": lambda tensor: tensor.__cuda_array_interface__,
}


@pytest.mark.parametrize("lend", LOANS.values(), ids=LOANS)
def test_a_copy_sees_what_the_borrower_queued(gpu, lend):
    tensor = mxs.zeros(LENGTH, "u1", gpu)
    lend(tensor)
    for value in (1, 2):
        queue_fill(tensor.ptr, value)
        assert contents(tensor) == {value}
    queue_fill(tensor.ptr, 3)
    assert contents(tensor.to(copy=True)) == {3}


@pytest.mark.parametrize(
    "remake",
    [
        lambda gpu: mxs.zeros(LENGTH, "u1", gpu),
        lambda gpu: mxs.transfer(np.zeros(LENGTH, "u1"), gpu),
    ],
)
def test_a_borrowers_late_kernel_cannot_reach_the_next_owner(gpu, remake):
    tensor = mxs.empty(LENGTH, "u1", gpu)
    LOANS["dlpack"](tensor)
    ptr = tensor.ptr
    queue_fill(ptr, 9)
    del tensor
    recycled = remake(gpu)
    gpu.synchronize()
    assert recycled.ptr == ptr and contents(recycled) == {0}


@pytest.mark.parametrize("recycled", [False, True])
def test_the_next_borrower_follows_the_last_without_blocking_the_host(gpu, recycled):
    tensor = mxs.empty(LENGTH, "u1", gpu)
    LOANS["dlpack"](tensor)
    queue_fill(tensor.ptr, 1)
    if recycled:
        del tensor
        tensor = mxs.empty(LENGTH, "u1", gpu)
    tensor.__dlpack__(stream=ANOTHER)
    assert driver().streams[THEIRS]
    queue_fill(tensor.ptr, 2, ANOTHER)
    driver().drain(ANOTHER)
    assert contents(tensor) == {2}


def test_memory_that_was_never_lent_waits_for_nobody(gpu):
    mxs.zeros(1, "u1", gpu)
    theirs = mxs.empty(LENGTH, "u1", gpu)
    queue_fill(theirs.ptr, 1)
    tensor = mxs.transfer(np.ones(LENGTH, "u1"), gpu)
    assert contents(tensor) == {1}
    tensor.__dlpack__()
    assert driver().streams[THEIRS]
    gpu.synchronize()
    assert not driver().streams[THEIRS]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda tensor: tensor.__dlpack__(max_version=(1, 0)),
        lambda tensor: types.SimpleNamespace(
            __cuda_array_interface__=tensor.__cuda_array_interface__, owner=tensor
        ),
    ],
)
def test_imported_memory_is_shared_and_follows_its_owners_work(gpu, wrap):
    original = mxs.zeros(LENGTH, "u1", simulated_cuda.gpu(1))
    imported = mxs.astensor(wrap(original[::2]), copy=False)
    assert (imported.device, imported.ptr) == (original.device, original.ptr)
    queue_fill(original.ptr, 4)
    assert imported.strides == (2,) and contents(imported) == {4}


def test_an_export_waits_for_a_queued_copy(gpu):
    stream = gpu.stream()
    with stream.paused():
        tensor = mxs.transfer(np.ones(3), gpu, stream=stream)
        for name in ("dlpack", "array"):
            with pytest.raises(mxs.DeviceError, match="never end"):
                LOANS[name](tensor)
        LOANS["unordered"](tensor)


def test_stream_zero_is_refused(gpu):
    with pytest.raises(ValueError, match="0 names no stream"):
        mxs.zeros(1, "u1", gpu).__dlpack__(stream=0)


def test_a_streams_handle_orders_copies_events_and_launches_with_others_work(gpu):
    stream = gpu.stream()
    tensor = mxs.transfer(np.zeros(LENGTH, "u1"), gpu, stream=stream)
    assert stream.__cuda_stream__() == (0, stream.handle)
    queue_fill(tensor.ptr, 1, stream.handle)
    assert contents(tensor.to("host", stream=stream)) == {1}
    queue_fill(tensor.ptr, 2, stream.handle)
    stream.record().synchronize()
    assert contents(tensor) == {2} and stream.record().done()
    seen = []
    queue_fill(tensor.ptr, 3, stream.handle)
    stream.launch(lambda: seen.append(contents(tensor)))
    stream.synchronize()
    assert seen == [{3}]
