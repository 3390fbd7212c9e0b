"""Real jobs are followed. Each waits for a line on its input before it takes its next step."""

import fcntl
import io
import json
import os
import pty
import re
import select
import signal
import struct
import subprocess
import sys
import termios
from unittest.mock import Mock

import pytest
from profiler.reports.builder import Builder
from rich.console import Console
from waiting import PATIENCE_SECONDS, eventually

import mxstore as mxs
from mxstore.cli import follow
from mxstore.profiler import following
from mxstore.profiler.file import to_tables, write_tables
from mxstore.system.processes import own_identity

[HERE] = own_identity()
HIDE_CURSOR, SHOW_CURSOR = "\x1b[?25l", "\x1b[?25h"
JOB = """
    import os
    input()
    import numpy as np
    first = np.empty(3 << 20, np.uint8)
    input()
    if os.fork() == 0:
        in_child = np.empty(40 << 20, np.uint8)
        input()
        os._exit(0)
    os.wait()
"""


class Watcher:
    """`mxstore report --follow`, on a terminal of `size` rows and columns or else into a pipe."""

    def __init__(self, start, *arguments, size=None, **variables):
        self.reader, writer = pty.openpty() if size else os.pipe()
        if size:
            fcntl.ioctl(writer, termios.TIOCSWINSZ, struct.pack("4H", *size, 0, 0))
        kept = {name: os.environ[name] for name in os.environ.keys() - {"COLUMNS", "LINES"}}
        self.process = start(
            *("report", "--follow", "job.mxprof", *arguments),
            stdin=subprocess.DEVNULL,
            stdout=writer,
            stderr=writer,
            env=kept | {"TERM": "xterm", "PYTHONIOENCODING": "utf-8", **variables},
        )
        os.close(writer)
        self.output = b""

    def read(self):
        assert select.select([self.reader], [], [], PATIENCE_SECONDS)[0], self.output
        try:
            data = os.read(self.reader, 1 << 16)
        except OSError:  # How a terminal says that it was closed.
            data = b""
        self.output += data
        return data

    def sees(self, text):
        while text.encode() not in self.output:
            assert self.read(), self.output

    def ends(self):
        """Returns the status, and all that it wrote."""
        while self.read():
            pass
        os.close(self.reader)
        return self.process.wait(), self.output.decode()


@pytest.fixture
def start(tmp_path):
    started = []

    def start(*arguments, **options):
        # A shell starts a job in the background with SIGINT ignored, and children inherit that.
        previous = signal.signal(signal.SIGINT, signal.default_int_handler)
        command = [sys.executable, "-m", "mxstore", *arguments]
        started.append(subprocess.Popen(command, cwd=tmp_path, **options))
        signal.signal(signal.SIGINT, previous)
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def start_job(start, write):
    write("job.py", JOB)
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.DEVNULL, "bufsize": 0}
    return lambda: start("run", "--profile", "job.mxprof", "job.py", **pipes)


@pytest.mark.parametrize("size", [None, (24, 80)], ids=["pipe", "terminal"])
def test_a_job_is_followed_from_before_its_file_exists_to_its_report(start, start_job, size):
    watcher = Watcher(start, size=size, FORCE_COLOR="1")
    watcher.sees("Waiting for job.mxprof")
    job = start_job()
    for expected in ("0 B live", "job.py:5", "2 of 2 processes running"):
        watcher.sees(expected)
        job.stdin.write(b"\n")
    status, output = watcher.ends()
    live, _, report = output.rpartition("mxstore profile")
    assert status == 0 and "43.0 MiB live" in live
    assert "Peak on host: 40.0 MiB" in report and "Saved while running" not in report
    assert (HIDE_CURSOR in output, SHOW_CURSOR in output, "\x1b" in output) == (bool(size),) * 3


def test_it_ends_when_the_job_is_killed_though_nothing_has_waited_for_that(start, start_job):
    job = start_job()
    job.stdin.write(b"\n")
    watcher = Watcher(start, "--json", "--perfetto", "trace.json")
    watcher.sees("first = np.empty")
    job.kill()
    status, output = watcher.ends()
    summaries = [json.loads(row) for row in output.splitlines() if row.startswith("{")]
    assert status == 0 and len(summaries) >= 2 and output.endswith("Wrote trace.json\n")
    assert [(each["finished"], each["peak_bytes"]) for each in summaries[-1]["processes"]] == [
        (False, 3 << 20)
    ]


def test_ctrl_c_restores_a_small_terminal_and_leaves_the_job_running(start, start_job):
    job = start_job()
    job.stdin.write(b"\n")
    watcher = Watcher(start, size=(10, 40), PYTHONIOENCODING="ascii")
    watcher.sees("job.py:5")
    watcher.process.send_signal(signal.SIGINT)
    status, output = watcher.ends()
    assert (status, job.poll()) == (130, None) and output.isascii()
    assert output.endswith(f"{SHOW_CURSOR}mxstore: interrupted\r\n")
    assert max(map(len, re.split(r"[\r\n]", re.sub(r"\x1b\[[?0-9;]*[a-zA-Z]", "", output)))) <= 40


def test_ctrl_c_during_the_first_frame_restores_the_cursor_too(tmp_path, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(follow, "_waiting", Mock(side_effect=[KeyboardInterrupt, "Waiting"]))
    console = Console(file=io.StringIO(), force_terminal=True)
    with pytest.raises(KeyboardInterrupt):
        follow._draw(following.Follower(tmp_path / "job.mxprof"), console)
    assert console.file.getvalue().endswith(SHOW_CURSOR)


@pytest.fixture
def save(tmp_path):
    """Saves a profile of this process, unless it is given another's `pid` or `identity`."""

    def save(name="job.mxprof", identity=HERE, **process):
        job = Builder(**{"pid": os.getpid(), "finished": False} | process)
        job.allocate(job.stack(1, "x = make()"), peak=8, live=8)
        write_tables(tmp_path / name, to_tables(job.build()) | {"identities": [identity]})

    return save


@pytest.fixture
def follower(tmp_path, monkeypatch):
    monkeypatch.setattr(following, "RESTART_SECONDS", 0)
    return following.Follower(tmp_path / "job.mxprof")


def has_ended(follower):
    follower.look()
    return follower.has_ended


def test_a_block_that_ends_in_a_living_process_ends_the_job(follower, save):
    save()
    assert not has_ended(follower)
    save(finished=True)
    assert has_ended(follower)


def test_so_does_a_block_that_allocated_nothing(follower):
    with mxs.profile(follower.path):
        assert not has_ended(follower)
    assert has_ended(follower)


def test_a_child_that_outlives_its_parent_is_waited_for(follower, save):
    save(pid=1 << 30, finished=True), save("job.7.mxprof", parent_pid=1 << 30)
    assert not has_ended(follower)
    save("job.7.mxprof", parent_pid=1 << 30, finished=True)
    assert has_ended(follower)


def test_another_process_with_the_jobs_pid_is_not_the_job(follower, save):
    save(identity=(HERE[0], HERE[1] + 1))
    assert has_ended(follower)


@pytest.mark.parametrize("pid", [1 << 30, 1])
def test_a_job_on_another_machine_runs_for_as_long_as_it_saves(follower, save, monkeypatch, pid):
    monkeypatch.setattr(following, "SILENCE_SECONDS", PATIENCE_SECONDS)
    save(identity=("elsewhere", 5), pid=pid)
    assert not has_ended(follower)
    monkeypatch.setattr(following, "SILENCE_SECONDS", 0.01)
    assert eventually(lambda: has_ended(follower))


def test_the_last_runs_profile_gives_way_to_a_job_that_is_starting(follower, save, monkeypatch):
    monkeypatch.setattr(following, "RESTART_SECONDS", PATIENCE_SECONDS)
    save(job="last", pid=1 << 30, finished=True)
    assert not has_ended(follower)
    save(job="next")
    assert not has_ended(follower)
    save(job="next", finished=True)
    assert has_ended(follower) and follower.recordings[0].process.job == "next"


def test_a_profile_that_is_empty_or_deleted_is_waited_for(follower, save):
    follower.path.touch()
    assert not has_ended(follower)
    save()
    assert not has_ended(follower)
    follower.path.unlink()
    assert not has_ended(follower) and len(follower.recordings) == 1


def test_mistakes_are_refused_before_any_waiting(cli, tmp_path):
    (tmp_path / "notes").write_text("mine")
    assert cli("report", "--follow", "notes") == (
        1,
        "",
        "mxstore: 'notes' is not an mxstore profile\n",
    )
    assert cli("report", "--follow", "a", "b")[0] == 2
    assert cli("report", "--follow", "absent", "--html", "notes")[0] == 2
