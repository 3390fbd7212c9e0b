"""Outside C code, compiled against `get_include()` alone."""

import os
import re
import subprocess
import sysconfig
from pathlib import Path

import pytest

import mxstore as mxs

SANITIZER = os.environ.get("MXSTORE_SANITIZE")
MANUAL = Path(__file__).parents[2] / "docs" / "c-api.md"


def compile_extension(source, folder, include=None):
    built = folder / f"{source.stem}{sysconfig.get_config_var('EXT_SUFFIX')}"
    includes = [f"-I{sysconfig.get_path('include')}", f"-I{include or mxs.get_include()}"]
    flags = ["-std=c11", "-Wall", "-Werror", "-O1", "-shared", "-fPIC", "-pthread"]
    flags += [f"-fsanitize={SANITIZER}"] if SANITIZER else []
    environment = {**os.environ, "LD_PRELOAD": ""}
    subprocess.run(["cc", *flags, *includes, source, "-o", built], check=True, env=environment)
    return f"import sys; sys.path.insert(0, {str(folder)!r})\n"


@pytest.fixture(scope="module")
def prelude(tmp_path_factory):
    source = Path(__file__).with_name("client.c")
    found = compile_extension(source, tmp_path_factory.mktemp("client"))
    return found + "import client, numpy as np, mxstore as mxs\n"


def test_blocks_that_native_threads_pass_around_stay_whole_and_are_counted_exactly(
    prelude, run_python
):
    code = (
        "before = mxs.stats()\n"
        "faults = [client.churn(100_000) for _ in range(2)]\n"
        "after = mxs.stats()\n"
        "mxs.trim()\n"
        "print(faults, after.num_allocs - before.num_allocs, after.bytes_in_use,"
        " mxs.stats().bytes_reserved)"
    )
    assert run_python(prelude + code).stdout == "[0, 0] 800000 0 0\n"


def test_a_fork_among_allocating_threads_leaves_the_child_a_working_pool(prelude, run_python):
    code = """
import os, threading
thread = threading.Thread(target=client.churn, args=[1_000_000])
thread.start()
for _ in range(10):
    if (child := os.fork()) == 0:
        mxs.alloc(100).free(), mxs.stats(), mxs.trim()
        os._exit(0)
    print(os.waitpid(child, 0)[1], end="", flush=True)
"""
    assert run_python(prelude + code).stdout == "0" * 10


@pytest.mark.parametrize("device", ["'host'", "mxs.InterpreterDevice()"])
def test_native_threads_queue_work_and_free_its_memory_with_no_wait(prelude, run_python, device):
    code = (
        f"device, totals = mxs.device({device}), mxs.zeros(16, 'int64')\n"
        "faults = client.sum_on_streams(device, 2000, totals.ptr)\n"
        "print(faults, set(totals.numpy().tolist()))\n"
        "del totals\n"
        "device.synchronize()\n"
        "print(mxs.stats(device).bytes_in_use)"
    )
    assert run_python(prelude + code).stdout == "0 {8000}\n0\n"


def test_an_extension_from_a_later_version_is_told_to_upgrade(tmp_path, run_python):
    header = Path(mxs.get_include(), "mxstore.h").read_text()
    (tmp_path / "mxstore.h").write_text(re.sub(r"(define MX_API_VERSION) \d+", r"\1 999", header))
    found = compile_extension(Path(__file__).with_name("client.c"), tmp_path, include=tmp_path)
    process = run_python(found + "import client", check=False)
    assert "ImportError: this extension needs version 999" in process.stderr


def test_the_manuals_example_runs(tmp_path, run_python):
    page = MANUAL.read_text()
    (source,), (use,) = (re.findall(rf"```{kind}\n(.*?)```", page, re.S) for kind in ("c", "py"))
    (tmp_path / "planes.c").write_text(source)
    process = run_python(compile_extension(tmp_path / "planes.c", tmp_path) + use)
    assert process.stdout == re.search(r"# (.*\n)", use)[1]
