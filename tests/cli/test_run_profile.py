import pytest
from source_lines import held

from mxstore.profiler.file import read_job
from mxstore.profiler.usage import peak_usage

KEEPS = "kept = np.empty(1 << 20)"


@pytest.fixture
def run(command, write, tmp_path):
    """Returns the finished command, and what each process held at its peak, the parent first."""

    def run(source, *options):
        write("job.py", source)
        process = command("run", "--profile", "job.mxprof", *options, "job.py")
        peaks = [held(peak_usage(each)) for each in read_job(tmp_path / "job.mxprof")]
        return process, [{line: n for line, n in peak.items() if n >= 1 << 20} for peak in peaks]

    return run


def test_the_report_goes_to_standard_error_and_the_job_keeps_its_output_and_status(run):
    process, peaks = run(f"import numpy as np\n{KEEPS}\nprint('done')\nraise SystemExit(3)")
    assert (process.returncode, process.stdout) == (3, "done\n")
    assert KEEPS in process.stderr and "job.mxprof" in process.stderr
    assert peaks == [{KEEPS: 8 << 20}]


def test_a_job_that_dies_of_its_limit_is_reported_with_the_refusal(run, tmp_path):
    process, peaks = run(f"import numpy as np\n{KEEPS}\nmore = kept + 1", "--limit", "12MiB")
    [recording] = read_job(tmp_path / "job.mxprof")
    [refusal] = recording.refusals
    assert process.returncode == 1 and peaks == [{KEEPS: 8 << 20}]
    assert recording.site_of(refusal.stack).source == "more = kept + 1"


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_each_worker_of_a_pool_writes_its_own_and_one_report_shows_all(run, method):
    process, (parent, *children) = run(f"""
        import multiprocessing
        import numpy as np

        def work():
            return np.empty(1 << 19).size

        if __name__ == "__main__":
            {KEEPS}
            with multiprocessing.get_context({method!r}).Pool(1) as pool:
                pool.apply(work)
    """)
    assert process.returncode == 0 and parent == {KEEPS: 8 << 20}
    assert [child for child in children if child] == [{"return np.empty(1 << 19).size": 4 << 20}]
    assert process.stderr.count("Saved") == 1 and "np.empty(1 << 19)" in process.stderr


def test_a_nested_run_is_one_more_child(run, write):
    write("inner.py", "import numpy as np\ninner = np.empty(1 << 19)")
    process, (parent, *children) = run("""
        import subprocess, sys
        subprocess.run([sys.executable, "-m", "mxstore", "run", "inner.py"], check=True)
    """)
    assert parent == {}
    assert [child for child in children if child] == [{"inner = np.empty(1 << 19)": 4 << 20}]
    assert process.stderr.count("Saved") == 1


def test_a_job_without_numpy_replaces_the_last_profile_with_an_empty_one(run):
    run(f"import numpy as np, os\nif os.fork():\n    os.wait()\n{KEEPS}")
    process, peaks = run("pass")
    assert process.returncode == 0 and peaks == [{}]
    assert "empty" in process.stderr.lower() and KEEPS not in process.stderr


def test_an_unwritable_path_fails_before_the_job_starts(command, write):
    write("job.py", "print('started')")
    process = command("run", "--profile", "missing/job.mxprof", "job.py")
    assert (process.returncode, process.stdout) == (1, "")
    assert "missing/job.mxprof: No such file" in process.stderr


def test_a_forgotten_file_name_does_not_overwrite_the_script(command, write):
    script = write("job.py", "print('started')")
    process = command("run", "--profile", "job.py", "input.csv")
    assert process.returncode == 2 and "would overwrite job.py" in process.stderr
    assert script.read_text() == "print('started')"
