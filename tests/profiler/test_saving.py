"""A profile with a path leaves a readable file however the process ends."""

import linecache
import os
import shutil
import signal
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from source_lines import held
from waiting import eventually

import mxstore as mxs
from mxstore.hooks.numpy.handler import is_served
from mxstore.profiler.file import read_job
from mxstore.profiler.usage import peak_usage

OPENING = """\
import multiprocessing, os, signal, sys, threading, time
import numpy as np
import mxstore as mxs
"""
KEEPS = {"kept = np.empty(1000)": 8000}
HANDLES_A_SIGNAL_AFTER_FORK = pytest.mark.unsanitized(
    "TSan runs no signal handler in a waiting child that was forked beside threads", under="thread"
)


@pytest.fixture
def job(tmp_path):
    """Runs a script, deletes it, and returns its exit status and its processes' recordings."""

    def job(source):
        script = tmp_path / "job.py"
        script.write_text(OPENING + textwrap.dedent(source))
        process = subprocess.run(
            [sys.executable, "-W", "ignore::DeprecationWarning", script],
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=240,
        )
        script.unlink()
        assert "mxstore" not in process.stderr
        return process.returncode, read_job(tmp_path / "job.mxprof")

    return job


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ("pass", 0),
        ("sys.exit(3)", 3),
        ("1 / 0", 1),
        ("os._exit(4)", 4),
        ("os.kill(os.getpid(), signal.SIGTERM); time.sleep(200)", -signal.SIGTERM),
        ("os.kill(os.getpid(), signal.SIGTERM)", -signal.SIGTERM),
        ("os.chdir('/')", 0),
    ],
)
def test_a_profile_that_is_never_stopped_is_saved_at_the_end(job, ending, expected):
    status, [recording] = job(f"""
        mxs.profile("job.mxprof").start()
        kept = np.empty(1000)
        {ending}
    """)
    assert status == expected
    assert recording.process.finished and held(peak_usage(recording)) == KEEPS


def test_a_killed_job_leaves_its_last_save_with_source_lines(job):
    status, [recording] = job("""
        with mxs.profile("job.mxprof"):
            kept = np.empty(1000)
            while mxs.Profile.load("job.mxprof").peak().nbytes == 0:
                time.sleep(0.05)
            os.kill(os.getpid(), signal.SIGKILL)
    """)
    assert status == -signal.SIGKILL
    assert not recording.process.finished and held(peak_usage(recording)) == KEEPS


def test_a_refusal_is_saved_before_the_job_can_die_of_it(job):
    status, [recording] = job("""
        with mxs.profile("job.mxprof"), mxs.limit("1MiB"):
            kept = np.empty(1000)
            try:
                np.empty(1 << 20)
            except MemoryError:
                os.kill(os.getpid(), signal.SIGKILL)
    """)
    [refusal] = recording.refusals
    assert status == -signal.SIGKILL and held(peak_usage(recording)) == KEEPS
    assert recording.site_of(refusal.stack).source == "np.empty(1 << 20)"


def test_a_programs_own_sigterm_handler_is_left_alone(job):
    status, [recording] = job("""
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
        with mxs.profile("job.mxprof"):
            kept = np.empty(1000)
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(200)
    """)
    assert status == 7 and held(peak_usage(recording)) == KEEPS


def test_sigterm_and_exit_are_the_systems_again_afterwards(job):
    status, _ = job("""
        real = os._exit
        with mxs.profile("job.mxprof"):
            pass
        assert os._exit is real
        os.kill(os.getpid(), signal.SIGTERM)
    """)
    assert status == -signal.SIGTERM


def test_sigterm_ends_a_job_that_never_releases_the_gil(job):
    status, _ = job("""
        import ctypes
        with mxs.profile("job.mxprof"):
            os.kill(os.getpid(), signal.SIGTERM)
            while True:
                ctypes.PyDLL(None).sleep(200)
    """)
    assert status == -signal.SIGTERM


def test_sigterm_ends_a_job_whose_last_save_is_stuck(job):
    status, _ = job("""
        with mxs.profile("job.mxprof"):
            os.replace = lambda *paths, **options: time.sleep(1000)
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(1000)
    """)
    assert status == -signal.SIGTERM


def test_a_forked_child_writes_only_its_own_allocations_to_its_own_file(job):
    status, (parent, child) = job("""
        with mxs.profile("job.mxprof"):
            kept = np.empty(1000)
            if os.fork() == 0:
                os._exit(0)
            if os.fork() == 0:
                del kept
                own = np.empty(5)
                sys.exit()
            assert os.wait()[1] == os.wait()[1] == 0
    """)
    assert status == 0 and child.process.parent_pid == parent.process.pid
    assert held(peak_usage(parent)) == KEEPS
    assert held(peak_usage(child)) == {"own = np.empty(5)": 40}


@HANDLES_A_SIGNAL_AFTER_FORK
def test_the_workers_of_a_pool_that_is_terminated_are_saved(job):
    status, (_, *workers) = job("""
        def work(count):
            return np.empty(count).size

        with mxs.profile("job.mxprof"), multiprocessing.get_context("fork").Pool(2) as pool:
            assert pool.map(work, [10, 20, 30, 40], 1) == [10, 20, 30, 40]
    """)
    assert status == 0
    assert sum(row.total_bytes for worker in workers for row in worker.accounts) == 800


@HANDLES_A_SIGNAL_AFTER_FORK
def test_a_child_that_is_terminated_while_it_waits_for_a_lock_is_saved(job):
    """A pool's worker is in that state only now and then. Mostly it ends before the signal."""
    status, (_, child) = job("""
        context = multiprocessing.get_context("fork")
        ready, never = context.Semaphore(0), context.Semaphore(0)

        def work():
            kept = np.empty(1000)
            ready.release()
            never.acquire()

        with mxs.profile("job.mxprof"):
            (child := context.Process(target=work)).start()
            ready.acquire()
            child.terminate()
            child.join()
        assert child.exitcode == -signal.SIGTERM
    """)
    assert status == 0 and child.process.finished and held(peak_usage(child)) == KEEPS


@HANDLES_A_SIGNAL_AFTER_FORK
def test_children_that_are_terminated_as_they_start_end_quietly(job):
    status, _ = job("""
        with mxs.profile("job.mxprof"):
            for _ in range(10):
                children = []
                for _ in range(8):
                    if (child := os.fork()) == 0:
                        time.sleep(200)
                    os.kill(child, signal.SIGTERM)
                    children.append(child)
                assert {os.waitpid(child, 0)[1] for child in children} == {signal.SIGTERM}
    """)
    assert status == 0


def test_a_quiet_job_is_saved_as_it_goes(tmp_path):
    path = tmp_path / "job.mxprof"
    with mxs.profile(path):
        for _ in range(2):
            kept = np.empty(1000 + mxs.Profile.load(path).live().nbytes, "u1")
            assert eventually(
                lambda: mxs.Profile.load(path).live().nbytes == kept.size,  # noqa: B023
                pause=0.1,
            )


def test_a_save_that_interrupts_a_reading_leaves_later_lines_right(tmp_path, monkeypatch):
    def interrupt(filename):
        monkeypatch.undo()
        p.save(tmp_path / "job.mxprof")

    with mxs.profile() as p:
        _first = np.empty(1)
        monkeypatch.setattr(linecache, "checkcache", interrupt)
        p.peak()
        _second = np.empty(2)
    assert (tmp_path / "job.mxprof").exists()
    assert held(p.live()) == {"_first = np.empty(1)": 8, "_second = np.empty(2)": 16}


def test_an_exception_passes_through_and_the_profile_is_saved(tmp_path):
    with pytest.raises(KeyError), mxs.profile(tmp_path / "job.mxprof"):
        np.empty(1000)
        raise KeyError
    assert mxs.Profile.load(tmp_path / "job.mxprof").peak().nbytes == 8000


@pytest.mark.parametrize(
    ("name", "error"), [("missing/job.mxprof", FileNotFoundError), ("", IsADirectoryError)]
)
def test_an_unwritable_path_fails_before_the_job_starts(tmp_path, name, error):
    real_exit = os._exit
    with pytest.raises(error, match=tmp_path.name), mxs.profile(tmp_path / name):
        pytest.fail("the job started")
    assert not is_served(np.empty(1)) and os._exit is real_exit


@pytest.mark.filterwarnings("ignore:cannot save the profile")
def test_a_folder_that_vanishes_fails_at_the_end_and_loses_nothing(tmp_path):
    folder = tmp_path / "out"
    folder.mkdir()
    with pytest.raises(FileNotFoundError), mxs.profile(folder / "job.mxprof") as p:
        shutil.move(folder, tmp_path / "moved")
        _kept = np.empty(1000)
    p.save(tmp_path / "rescued.mxprof")
    assert mxs.Profile.load(tmp_path / "rescued.mxprof").peak().nbytes == 8000


def test_a_profile_replaces_an_earlier_one_and_no_other_file(tmp_path):
    weights, earlier = tmp_path / "w.npy", tmp_path / "job.mxprof"
    np.save(weights, np.arange(3))
    with pytest.raises(FileExistsError, match=r"not a profile.*w\.npy"):
        mxs.profile(weights).start()
    assert np.load(weights).tolist() == [0, 1, 2]
    for count in (1000, 2000):
        with mxs.profile(earlier):
            np.empty(count)
    assert mxs.Profile.load(earlier).peak().nbytes == 16000
