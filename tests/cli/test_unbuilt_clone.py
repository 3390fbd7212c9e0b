"""A clone that has not been built hides the installed package from a program in its root."""

import shutil
from pathlib import Path

import pytest

import mxstore as mxs


@pytest.fixture
def clone(tmp_path):
    package = tmp_path / "clone" / "mxstore"
    built = shutil.ignore_patterns("*.so", "__pycache__")
    shutil.copytree(Path(mxs.__file__).parent, package, ignore=built)
    (package / "allocators" / "base.pyx").touch()  # A wheel has no sources to copy.
    return package.parent


@pytest.mark.parametrize("use", ["install()", "empty(3)"])
def test_using_it_names_the_cause_and_the_way_out(python, write, clone, use):
    errors = python(write("clone/job.py", f"import mxstore; mxstore.{use}")).stderr
    assert errors.count("Traceback") == 1
    assert f"ImportError: {clone / 'mxstore'} is an unbuilt source tree" in errors
    assert "another folder" in errors


@pytest.mark.parametrize("arguments", [["info"], ["run", "--limit=1MiB", "job.py"]])
def test_its_commands_fail_in_one_line(command, clone, tmp_path, arguments):
    (clone / "mxstore").rename(tmp_path / "mxstore")
    result = command(*arguments)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert "unbuilt source tree" in result.stderr


@pytest.mark.parametrize("first", ["numpy", "mxstore"])
def test_run_keeps_to_the_package_that_started_it(command, write, clone, tmp_path, first):
    source = f"""
        import {first}, numpy
        kept = numpy.empty(1000)
        try:
            numpy.empty(1 << 20)
        except MemoryError:
            print("refused")
    """
    result = command("run", "--limit=1MiB", "--profile=job.mxprof", write("clone/job.py", source))
    assert (result.returncode, result.stdout) == (0, "refused\n")
    assert "Traceback" not in result.stderr
    assert mxs.Profile.load(tmp_path / "job.mxprof").peak().nbytes == 8000
