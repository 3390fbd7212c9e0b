"""The `tasks` and `streams` tables, as a real run fills them."""

import numpy as np
import pytest
from waiting import eventually

import mxstore as mxs
from mxstore.profiler import activity_log


def test_each_task_has_its_stream_its_line_and_its_place_in_time():
    device = mxs.InterpreterDevice(latency=0.002)
    upload, compute = device.stream(), device.stream()
    with mxs.profile() as p:
        x = mxs.transfer(np.ones(100), device, stream=upload)
        compute.wait(upload.record())
        compute.launch(np.sum, reads=[x])
        x.to("host")
        device.synchronize()
    copy, launch = p.recording.tasks
    assert (copy.name, copy.source, copy.destination, copy.nbytes) == ("", "host", str(device), 800)
    assert (launch.name, launch.nbytes) == ("sum", 0)
    assert "stream=upload" in p.recording.site_of(copy.stack).source
    assert "compute.launch" in p.recording.site_of(launch.stack).source
    assert copy.duration >= 2_000_000
    assert copy.start + copy.duration <= launch.start <= p.recording.process.duration
    assert set(p.recording.streams) == {(row.stream, 1, row.duration) for row in (copy, launch)}
    assert copy.stream in repr(upload) and launch.stream in repr(compute)
    assert len(p.transfers) == 2


def test_work_that_ended_unawaited_is_recorded_and_work_that_failed_is_not():
    stream = mxs.InterpreterDevice().stream()
    with mxs.profile() as p:
        stream.launch(lambda: 1 / 0)
        with pytest.raises(mxs.DeviceError):
            stream.synchronize()
        stream.launch(int)
        assert eventually(lambda: p.recording.tasks)
    assert [row.name for row in p.recording.tasks] == ["int"]


def test_the_longest_tasks_are_kept_and_all_are_counted(monkeypatch):
    monkeypatch.setattr(activity_log, "KEPT", 8)
    stream = mxs.InterpreterDevice().stream()
    with mxs.profile() as p:
        for _ in range(30):
            stream.launch(int)
        stream.synchronize()
    [total], kept = p.recording.streams, [row.duration for row in p.recording.tasks]
    assert (total.tasks, len(kept)) == (30, 8)
    assert sum(kept) <= total.duration <= sum(kept) + 22 * min(kept)


def test_a_request_that_only_had_to_wait_for_queued_work_is_no_refusal():
    device = mxs.InterpreterDevice("1MiB", latency=0.02)
    stream, batch = device.stream(), np.zeros(800_000, np.uint8)
    with mxs.profile() as p:
        for _ in range(3):
            mxs.transfer(batch, device, stream=stream)
        with pytest.raises(mxs.OutOfMemoryError):
            mxs.alloc("2MiB", device)
    assert [(row.failures, row.nbytes) for row in p.recording.refusals] == [(1, 2 << 20)]
