import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

PROBE = """
    import numpy as np

    def probe(nbytes=8 << 20):
        array = np.ones(nbytes, np.uint8)
        import mxstore
        assert mxstore.stats().num_allocs > 0
        return np._core.multiarray.get_handler_name(array)

    def outcome(nbytes):
        try:
            return probe(nbytes)
        except MemoryError:
            return "refused"
"""


@pytest.fixture(autouse=True)
def probe(write):
    write("probe.py", PROBE)


@pytest.fixture
def run(command, write):
    """Returns the output of a program that must succeed without a word on standard error."""

    def run(source, *options, **keywords):
        result = command("run", *options, write("job.py", source), **keywords)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout.split()

    return run


@pytest.mark.parametrize("first", ["numpy", "numpy.linalg", "mxstore", "mxstore.base.sizes"])
def test_arrays_are_on_the_pool_whatever_is_imported_first(run, first):
    assert run(f"import {first}, probe; print(probe.probe())") == ["mxstore"]


@pytest.mark.parametrize("name", ["install", "limit", "empty"])
def test_so_they_are_if_another_finder_imports_mxstore_as_pytests_does(run, name):
    source = f"""
        import sys
        from importlib.machinery import PathFinder
        sys.meta_path.insert(0, PathFinder)
        import mxstore
        sys.meta_path.pop(0)
        mxstore.{name}
        import probe
        print(probe.probe())
    """
    assert run(source) == ["mxstore"]


def test_the_installed_script_runs_a_program(write):
    script = Path(sysconfig.get_path("scripts"), "mxstore")
    job = write("job.py", "import probe; print(probe.probe())")
    assert subprocess.check_output([script, "run", job], text=True) == "mxstore\n"


def test_the_program_can_still_choose_its_blas_threads(run, python, write):
    source = """
        import os
        os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
        import numpy, mxstore
        {}
        import probe
        print(probe.probe(), len(os.listdir("/proc/self/task")))
    """
    by_hand = python(write("by_hand.py", source.format("mxstore.install()")))
    assert run(source.format("")) == by_hand.stdout.split()


def test_the_launcher_does_not_import_rich(python, write):
    result = python("-X", "importtime", "-m", "mxstore", "run", write("job.py", ""))
    imported = {line.split()[-1] for line in result.stderr.splitlines()}
    assert "argparse" in imported
    assert "rich" not in imported


def test_a_numpy_program_is_not_made_to_load_openssl(run, python, write):
    source = "import sys, numpy; print('_hashlib' in sys.modules)"
    assert run(source) == python(write("plain.py", source)).stdout.split()


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_each_multiprocessing_child_has_the_pool_and_a_limit_of_its_own(run, method):
    source = f"""
        import multiprocessing, probe

        def in_child(nbytes):
            return probe.outcome(nbytes)

        if __name__ == "__main__":
            with multiprocessing.get_context({method!r}).Pool(1) as pool:
                held = probe.np.ones(12 << 20, "u1")
                print(*pool.map(in_child, [12 << 20, 20 << 20]), probe.outcome(12 << 20))
    """
    assert run(source, "--limit", "16MiB") == ["mxstore", "refused", "refused"]


def test_a_subprocess_and_a_nested_run_are_on_the_pool(run, write):
    write("child.py", "import probe; print(probe.outcome(12 << 20), probe.outcome(20 << 20))")
    source = """
        import subprocess, sys
        subprocess.run([sys.executable, "child.py"])
        subprocess.run([sys.executable, "-m", "mxstore", "run", "--limit=32m", "child.py"])
    """
    assert run(source, "--limit=16MiB") == ["mxstore", "refused", "mxstore", "mxstore"]


def test_another_python_runs_unharmed_and_its_mxstore_is_not_imported(run, write, tmp_path):
    venv.create(tmp_path / "other", symlinks=True)
    write("elsewhere/numpy.py", "")
    write("elsewhere/mxstore/__init__.py", "print('imported')")
    write("elsewhere/child.py", "import numpy, sys; print('_mxstore_run' in sys.modules)")
    source = """
        import subprocess
        subprocess.run(["other/bin/python", "elsewhere/child.py"], check=True)
    """
    assert run(source) == ["False"]


def test_another_mxstore_is_left_alone_and_only_the_main_process_says_so(command, write):
    write("elsewhere/mxstore/__init__.py", "print('imported')")
    write("elsewhere/child.py", "import numpy; print('child')")
    source = """
        import numpy, subprocess, sys
        subprocess.run([sys.executable, "elsewhere/child.py"], check=True)
    """
    result = command("run", write("elsewhere/job.py", source))
    assert (result.returncode, result.stdout) == (0, "child\n")
    (warning,) = result.stderr.splitlines()
    assert "without the pool" in warning
    assert os.path.join("elsewhere", "mxstore") in warning


@pytest.mark.parametrize("call", ["grow()", "threading.Thread(target=grow).start()"])
def test_a_refusal_names_the_line_and_the_limit(command, write, call):
    source = f"""\
        import numpy, threading
        def grow():
            small = numpy.ones(1 << 20, "u1")
            large = numpy.ones(64 << 20, "u1")
        {call}
    """
    errors = command("run", "--limit", "16MiB", write("job.py", source)).stderr
    assert 'job.py", line 4, in grow' in errors
    assert "MemoryError" in errors
    if sys.version_info >= (3, 11):  # Exceptions have no notes before.
        assert "limit of 16.0 MiB" in errors


def test_a_limit_that_cannot_be_enforced_ends_the_program(command, write):
    write("elsewhere/mxstore/__init__.py", "")
    result = command("run", "--limit=1MiB", write("elsewhere/job.py", "import numpy; print(1)"))
    assert (result.returncode, result.stdout) == (1, "")
    (error,) = result.stderr.splitlines()
    assert "cannot enforce --limit" in error


def test_a_child_that_escapes_the_limit_says_so(command, write):
    write("elsewhere/mxstore/__init__.py", "")
    write("elsewhere/child.py", "import numpy; print('child')")
    source = "import subprocess, sys; subprocess.run([sys.executable, 'elsewhere/child.py'])"
    result = command("run", "--limit=1MiB", write("job.py", source))
    assert (result.returncode, result.stdout) == (0, "child\n")
    assert "without the pool, a limit" in result.stderr


@pytest.mark.parametrize(
    ("source", "message", "kept"),
    [("import numpy", "or a profile", False), ("", "cannot show the profile", True)],
)
def test_only_a_true_empty_profile_is_left(command, write, tmp_path, source, message, kept):
    write("elsewhere/mxstore/__init__.py", "")
    result = command("run", "--profile=job.mxprof", write("elsewhere/job.py", source))
    (warning,) = result.stderr.splitlines()
    assert message in warning
    assert (result.returncode, (tmp_path / "job.mxprof").exists()) == (0, kept)
