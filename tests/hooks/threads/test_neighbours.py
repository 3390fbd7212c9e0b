"""How many threads a program gets, and that it leaves the cores to others when it should."""

import os
import subprocess
import sys
import textwrap

import pytest

from mxstore.system.cgroup import usable_cores

WORKERS = """
from pathlib import Path

def workers():
    tasks = Path("/proc/self/task").iterdir()
    return [task for task in tasks if (task / "comm").read_text() == "mxstore-worker\\n"]

def threads_used():
    import numpy as np
    np.ones(1 << 22).sum()
    return 1 + len(workers())
"""

pytestmark = pytest.mark.unsanitized("it forks, and counts threads", under="thread")


@pytest.fixture
def run(tmp_path):
    def run(code, *options, **variables):
        script = tmp_path / "job.py"
        script.write_text(WORKERS + textwrap.dedent(code))
        names = ("OMP_NUM_THREADS", "MXSTORE_NUM_THREADS")
        environment = {name: value for name, value in os.environ.items() if name not in names}
        command = [sys.executable, "-m", "mxstore", "run", *options, script]
        return subprocess.check_output(command, env=environment | variables, text=True).split()

    return run


@pytest.mark.any_python
@pytest.mark.parametrize(
    ("options", "variables", "expected"),
    [
        ([], {}, min(usable_cores(), 64)),
        (["--threads", "1"], {}, 1),
        (["--threads=3"], {"OMP_NUM_THREADS": "1"}, 3),
        ([], {"OMP_NUM_THREADS": "1,4"}, 1),
        ([], {"OMP_NUM_THREADS": "1000"}, min(usable_cores(), 64)),
        ([], {"OMP_NUM_THREADS": "many"}, min(usable_cores(), 64)),
    ],
)
def test_the_option_and_the_environment_set_the_count(run, options, variables, expected):
    assert run("print(threads_used())", *options, **variables) == [str(expected)]


def test_a_count_that_is_no_number_stops_the_job_before_it_starts(run, capfd):
    with pytest.raises(subprocess.CalledProcessError) as stopped:
        run("print('started')", MXSTORE_NUM_THREADS="all")
    message = "mxstore: MXSTORE_NUM_THREADS must be from 1 to 256, not 'all'\n"
    assert (stopped.value.output, capfd.readouterr().err) == ("", message)


def test_set_num_threads_bounds_it_and_one_starts_no_thread(run):
    code = """
        import mxstore as mxs
        for count in (1, 3):
            mxs.set_num_threads(count)
            print(threads_used())
    """
    assert run(code) == ["1", "3"]


@pytest.mark.parametrize("imports", ["", "import numpy"])
def test_a_worker_process_has_one_thread_however_it_was_started(run, imports):
    code = f"""
        import multiprocessing
        {imports}
        if __name__ == "__main__":
            for method in ("fork", "spawn", "forkserver"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    print(pool.apply(threads_used))
            print(threads_used())
    """
    assert run(code, "--threads", "3") == ["1", "1", "1", "3"]


def test_a_child_that_is_forked_after_the_workers_started_can_start_its_own(run):
    code = """
        import os, mxstore as mxs
        print(threads_used(), flush=True)
        if os.fork() == 0:
            mxs.set_num_threads(2)
            print(threads_used(), flush=True)
            os._exit(0)
        os.wait()
    """
    assert run(code, "--threads", "3") == ["3", "2"]


@pytest.mark.any_python
def test_idle_workers_sleep_until_there_is_work(run):
    code = """
        import time
        threads_used()
        (worker,) = workers()
        while "(sleeping)" not in (worker / "status").read_text():
            time.sleep(0.01)
        def activity():
            return [line for line in (worker / "status").read_text().splitlines() if "ctxt" in line]
        time.sleep(0.05)
        before = activity()
        time.sleep(0.3)
        print(activity() == before, "(sleeping)" in (worker / "status").read_text())
    """
    assert run(code, "--threads", "2") == ["True", "True"]


@pytest.mark.any_python
def test_it_backs_off_while_a_worker_has_no_core_and_then_tries_again(run):
    code = """
        import os, time
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        import numpy as np
        from mxstore.hooks.numpy.threads.sharing import calls_taken

        values = np.ones(1 << 20)

        def is_shared():
            before = calls_taken()
            np.exp(values)
            return calls_taken() > before

        print(all(is_shared() for _ in range(2000)))
        time.sleep(1.3)
        print(is_shared())
    """
    assert run(code, "--threads", "2") == ["False", "True"]
