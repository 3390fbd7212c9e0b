"""The parts of the back-end protocol that a real GPU needs. The devices' contract checks values."""

import contextlib
import gc
import threading
import time

import numpy as np
import pytest
from driven_device import DLPACK_TYPE, PLATFORM, driven_platforms
from python_allocators import BytearrayAllocator

import mxstore as mxs
from mxstore.devices import dispatch
from mxstore.platforms import GenericTransferManager, View, Work, register


@pytest.fixture
def device():
    with contextlib.ExitStack() as stack:
        driven_platforms(stack)
        found = mxs.device(PLATFORM)
        yield found
        found.running.set()
        found.synchronize()


def test_a_platform_makes_each_of_its_devices_once_and_says_why_there_are_no_more(device):
    assert device is mxs.device(f"{PLATFORM}:0") is not mxs.device(f"{PLATFORM}:1")
    assert mxs.device(f"{PLATFORM}:1") is mxs.device(f"{PLATFORM}:1")
    with pytest.raises(LookupError, match="only 2 devices"):
        mxs.device(f"{PLATFORM}:2")
    with pytest.raises(LookupError, match="unknown device"):
        mxs.device(f"{PLATFORM}:01")


def test_a_back_ends_host_memory_is_read_without_a_transfer(device):
    assert mxs.transfer(np.arange(3), "locked").numpy().tolist() == [0, 1, 2]


def test_zeros_uses_the_devices_fill(device):
    x = mxs.zeros(1000, "f4", device)
    assert device.calls == ["fill"] and not x.to("host").numpy().any()


def test_staged_copies_and_prefetch_use_the_staging_device(device):
    host = mxs.stats().num_allocs
    mxs.astensor(np.ones((3, 5))).to(device, dtype="f2")
    assert (mxs.stats("locked").num_allocs, mxs.stats().num_allocs) == (1, host)
    list(mxs.prefetch([np.ones(3)] * 4, device))
    assert (mxs.stats("locked").num_allocs, device.calls.count("start_copy")) == (5, 4)


def test_a_copy_reaches_the_driver_just_as_the_one_before_it_ends(device):
    stream, source, target = device.stream(), np.ones(3), mxs.empty(3, "f8", device)
    for count in range(1, 301):
        mxs.copy(target, source, stream=stream)
        time.sleep(count % 30 * 1e-5)
    assert device.calls.count("start_copy") == 300


def test_a_strided_write_does_not_undo_a_copy_to_its_gaps_that_is_queued_meanwhile(device):
    x, stream, copy_bytes = mxs.zeros((3, 3), "i4", device), device.stream(), device.copy_bytes
    rival = threading.Thread(target=lambda: mxs.copy(x[1, 1:], np.int32([2, 2]), stream=stream))

    def let_the_rival_in(*arguments, to_device):
        copy_bytes(*arguments, to_device=to_device)
        if rival.ident is None:  # The gaps have just been read.
            rival.start()
            rival.join()
            stream.record_event().result()

    device.copy_bytes = let_the_rival_in
    mxs.copy(x[:, 0], 1)
    assert x.to("host").numpy().tolist() == [[1, 0, 0], [1, 2, 2], [1, 0, 0]]


def test_a_strided_write_does_not_undo_a_copy_to_its_gaps_that_the_driver_has(device, monkeypatch):
    x, stream, copy_bytes = mxs.zeros((3, 3), "i4", device), device.stream(), device.copy_bytes

    def queue_a_copy_just_before(dst, write):
        """The write has already waited for what was queued, so it does not know of this."""
        monkeypatch.undo()
        device.running.clear()
        mxs.copy(x[1, 1:], np.int32([2, 2]), stream=stream)
        threading.Timer(0.1, device.running.set).start()
        dispatch.write_in_turn(dst, write)

    def let_the_driver_go_on(*arguments, to_device):
        copy_bytes(*arguments, to_device=to_device)
        device.running.set()
        stream.record_event().result()

    monkeypatch.setattr(dispatch, "write_in_turn", queue_a_copy_just_before)
    device.copy_bytes = let_the_driver_go_on
    mxs.copy(x[:, 0], 1)
    assert x.to("host").numpy().tolist() == [[1, 0, 0], [1, 2, 2], [1, 0, 0]]


def test_copies_reach_the_driver_at_once_and_wait_for_each_other_there(device):
    one, other, source = device.stream(), device.stream(), np.arange(4)
    device.running.clear()
    x = mxs.transfer(source, device, stream=one)
    y = x.to(copy=True, stream=one)
    back = y.to("host", stream=other)
    assert device.calls == ["start_copy", "start_copy", "wait_event", "start_copy"]
    assert not other.record().done()
    device.running.set()
    assert back.numpy().tolist() == [0, 1, 2, 3]


def test_what_the_driver_cannot_do_or_cannot_wait_for_takes_its_turn_on_the_host(device):
    stream, source = device.stream(), np.arange(4.0)
    device.running.clear()
    x = mxs.transfer(source, device, stream=stream)
    half = x.to("host", dtype="f2", stream=stream)
    mxs.copy(x, source, scale=2, stream=stream)
    doubled = x.to("host", stream=stream)
    assert device.calls == ["start_copy"]
    device.running.set()
    assert (half.numpy().tolist(), doubled.numpy().tolist()) == ([0, 1, 2, 3], [0, 2, 4, 6])


def test_a_stream_can_follow_what_others_gave_its_driver(device):
    stream, seen = device.stream(), []
    device.running.clear()
    stream.driver.submit(device.running.wait)
    stream.driver.submit(seen.append, "theirs")
    assert stream.follow_driver()
    stream.launch(lambda: seen.append("ours"))
    assert not stream.follow_driver()
    device.running.set()
    stream.synchronize()
    assert seen == ["theirs", "ours"]


def test_a_drivers_failure_surfaces_at_the_next_wait(device):
    device.faults.append(OSError("the card fell off the bus"))
    x = mxs.transfer(np.ones(3), device, stream=device.stream())
    with pytest.raises(mxs.DeviceError, match=r"test_protocol\.py.*fell off the bus"):
        x.to("host")


def test_dlpack_shares_the_memory_and_others_work_on_it_is_awaited(device):
    x = mxs.transfer(np.arange(3), f"{PLATFORM}:1")
    assert x.__dlpack_device__() == (DLPACK_TYPE, 1)
    shared = mxs.astensor(x.__dlpack__(max_version=(1, 0), stream=1))
    assert (shared.device, shared.ptr) == (x.device, x.ptr)
    calls = x.device.calls
    calls.clear()
    assert shared.to("host").numpy().tolist() == [0, 1, 2]
    assert calls == ["synchronize_others", "copy_bytes"]
    del x, shared
    gc.collect()
    assert calls[2:] == []
    for _ in range(2):
        mxs.empty(3, "i8", f"{PLATFORM}:1")
    assert calls[2:] == ["synchronize_others"]


def test_a_later_borrowers_stream_is_ordered_by_the_back_end(device, monkeypatch):
    x = mxs.empty(3, "f4", device)
    x.__dlpack__(stream=5)
    x.__dlpack__(stream=-1)
    assert device.calls == []
    x.__dlpack__(stream=6)
    assert device.calls == ["synchronize_others"]
    monkeypatch.setattr(device, "order_after_others", device.calls.append)
    x.__dlpack__(stream=7)
    assert device.calls[1:] == [7]
    with pytest.raises(TypeError, match="as an int"):
        x.__dlpack__(stream=device.stream())


@pytest.mark.parametrize("queued", [False, True])
def test_a_manager_is_given_views_and_never_tensors(queued):
    seen = []

    class Manager(GenericTransferManager):
        def copy(self, dst, src):
            seen.extend((type(each), each.shape, each.strides, each.ptr) for each in (dst, src))
            super().copy(dst, src)

    device, source = mxs.InterpreterDevice(), np.ones((2, 3), "f4").T
    with register("interpreter", lambda: Manager("interpreter"), replace=True):
        x = mxs.astensor(source).to(device, layout="C", stream=device.stream() if queued else None)
        device.synchronize()
    assert seen == [(View, (3, 2), (8, 4), x.ptr), (View, (3, 2), (4, 12), source.ctypes.data)]


@pytest.mark.parametrize("queued", [False, True])
def test_a_device_may_wrap_its_transfers_and_see_its_new_blocks(queued):
    seen = []

    class Logged(Work):
        def call(self):
            self.inner.call()
            seen.append("done")

    def wrap(work, inbound, nbytes):
        seen.append((inbound, nbytes))
        return Logged(work)

    memory = BytearrayAllocator(memory_space="toy:0")
    device = mxs.Device("toy", 0, memory, wrap_copy=wrap, on_allocate=lambda _, n: seen.append(n))
    stream = device.stream() if queued else None
    x = mxs.transfer(np.ones(3), device, float_dtype="f2", stream=stream)
    device.synchronize()
    assert x.to("host", stream=stream).numpy().tolist() == [1, 1, 1]
    assert seen == [6, (True, 6), "done", (False, 6), "done"]


def test_staging_memory_must_be_the_hosts():
    with pytest.raises(ValueError, match="staging memory is host memory"):
        mxs.Device("toy", 0, BytearrayAllocator(memory_space="toy:0"), staging="interpreter")


@pytest.mark.parametrize("queued", [False, True])
def test_wrapped_work_runs_only_when_its_wrapper_calls_it(queued):
    out, seen = np.zeros(3), []

    class Watched(Work):
        def call(self):
            seen.append(out.tolist())
            self.inner.call()

    memory = BytearrayAllocator(memory_space="toy:0")
    device = mxs.Device("toy", 0, memory, wrap_copy=lambda work, *_: Watched(work))
    x = mxs.transfer(np.ones(3), device)
    mxs.copy(out, x, stream=device.stream() if queued else None)
    device.synchronize()
    assert (seen[-1], out.tolist()) == ([0, 0, 0], [1, 1, 1])


def test_a_launch_waits_for_the_library_that_has_its_operand():
    seen = []

    class Managed(mxs.Device):
        def synchronize_others(self):
            seen.append("theirs")

    device = Managed("toy", 0, BytearrayAllocator(memory_space="toy:0"), dlpack_type=DLPACK_TYPE)
    x = mxs.zeros(3, "f4", device)
    x.__dlpack__(max_version=(1, 0), stream=1)
    device.stream().launch(lambda _: seen.append("ours"), reads=[x])
    device.synchronize()
    assert seen == ["theirs", "ours"]


@pytest.mark.parametrize(
    "use",
    [
        'mxs.device("toy")',
        'mxs.platforms.transfer_manager("toy")',
        "mxs.transfer(np.ones(3), make_device())",
    ],
)
def test_a_factory_may_use_a_new_name_while_another_thread_forks(run_python, use):
    code = f"""
        import os, signal, threading, time
        import numpy as np, mxstore as mxs

        def make_device():
            return mxs.Device("toy", 0, mxs.allocators.pool.pool.device_pool("toy:0", 1 << 20))

        def make_manager():
            return mxs.platforms.GenericTransferManager("toy")

        def during_fork(make):
            threading.Thread(target=lambda: os.fork() or os._exit(0)).start()
            time.sleep(0.1)
            mxs.prefetch
            return make()

        mxs.platforms.register(
            "toy", lambda: during_fork(make_manager), device=lambda: during_fork(make_device)
        )
        signal.alarm(30)
        {use}
        print("made")
    """
    assert run_python(code).stdout == "made\n"


def test_a_wrapped_copy_is_not_given_to_the_driver(device):
    seen = []

    class Noted(Work):
        def call(self):
            seen.append("wrapper")
            self.inner.call()

    memory = BytearrayAllocator(memory_space="locked")
    host = mxs.Device("locked", 0, memory, is_host=True, wrap_copy=lambda work, *_: Noted(work))
    x = mxs.zeros(3, "f4", host).to(device, stream=device.stream())
    assert x.to("host").numpy().tolist() == [0, 0, 0]
    assert seen == ["wrapper"]
    assert "start_copy" not in device.calls
