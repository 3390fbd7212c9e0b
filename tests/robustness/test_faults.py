"""Whatever is refused or interrupted: an exception, no leak, and the next call works."""

import inspect
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import mxstore as mxs

HERE = Path(__file__).parent
SAVES = [f"save x.{kind}" for kind in ("safetensors", "npy", "npz", "safetensors.index.json")]
# CPython reads an unset field when it has no memory for a bytearray.
CPYTHONS_OWN = "SystemError: deallocated bytearray object has exported buffers\n"

# For each fault, operations that must raise on the host. Were it not to bite, all would pass.
VICTIMS = {
    "Ctrl-C": [*SAVES, "prefetch", "streams", "vectorize", "profile", "install", "limit"],
    "allocations": ["storage", "pickling", "to", "prefetch", "shaped", "ops", "vectorize"],
    "malloc": ["allocators", "profile", "streams"],
    "address space": ["storage", "pickling", "load x.npz", "vectorize"],
    "threads": ["prefetch", "profile", "streams", "launch"],
    "full disk": [*SAVES, "profile_to_file"],
    "file size": [*SAVES, "profile_to_file"],
}


@pytest.fixture(scope="module")
def preload(tmp_path_factory):
    if platform.libc_ver()[0] != "glibc" or "LD_PRELOAD" in os.environ or not shutil.which("cc"):
        pytest.skip("needs glibc, a C compiler, and malloc to itself")
    library = tmp_path_factory.mktemp("preload") / "refusing.so"
    subprocess.run(
        ["cc", "-O1", "-shared", "-fPIC", HERE / "refusing.c", "-o", library, "-ldl"], check=True
    )
    return {"LD_PRELOAD": str(library), "OPENBLAS_NUM_THREADS": "1"}


@pytest.fixture(scope="module")
def sweep(preload):
    """It has no time limit, which a busy machine could pass: each trial has its own."""

    def run(*arguments, prelude=""):
        code = textwrap.dedent(prelude) + "\nfrom robustness.sweep import main\nmain()"
        search = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(HERE.parent)]))
        finished = subprocess.run(
            [sys.executable, "-X", "faulthandler", "-c", code, *arguments],
            env={**os.environ, **preload, "PYTHONPATH": search},
            capture_output=True,
            text=True,
        )
        assert finished.returncode == 0, finished.stderr
        return json.loads(finished.stdout), finished.stderr.replace(CPYTHONS_OWN, "")

    return run


@pytest.fixture(scope="module")
def sweeps(request, sweep):
    """Those of the selected tests, two at a time."""
    items = [
        item for item in request.session.items if "sweeps" in getattr(item, "fixturenames", ())
    ]
    faults = [item.callspec.params["fault"] for item in items]
    threads = ThreadPoolExecutor(2)
    yield {fault: threads.submit(sweep, fault) for fault in faults}
    threads.shutdown(cancel_futures=True)


@pytest.mark.parametrize("fault", VICTIMS)
def test_every_operation_fails_cleanly(sweeps, fault):
    results, errors = sweeps[fault].result()
    problems = [f"{name}, {each}" for name in results for each in results[name]["problems"]]
    assert not problems and not errors, "\n".join([*problems, errors])
    assert [name for name in VICTIMS[fault] if not results[f"{name} on host"]["raised"]] == []


def test_the_sweep_notices_a_leak_a_wrong_error_a_wrong_result_and_a_crash(sweep):
    prelude = """
        import os, waiting
        import mxstore as mxs
        from robustness.operations import operation

        waiting.PATIENCE_SECONDS, kept = 0, []
        HANDLERS = {
            "leak": lambda given: kept.append(mxs.alloc(64)) or given.array,
            "error": lambda given: {}["key"],
            "result": lambda given: given.array[::-1],
            "crash": lambda given: os._exit(9),
        }
        for name, handler in HANDLERS.items():
            def call(given, handler=handler):
                try:
                    return given.tensor.to(copy=True)
                except MemoryError:
                    return handler(given)
            call.__name__ = name
            operation("host")(call)
    """
    signs = {"leak": "bytes on host", "error": "KeyError", "result": "wrong", "crash": "died: 9"}
    results, _ = sweep("allocations", "--operations", *signs, prelude=prelude)
    for name, sign in signs.items():
        assert sign in results[f"{name} on host"]["problems"][0]


EXCUSED = {
    "an exception or a record, which is only data": (
        "DeviceError FormatError OutOfMemoryError RaceError ops.OpError allocators.Stats"
    ),
    "made by a call that is covered": (
        "Device Event Storage Stream Tensor platforms.ShapedBuffer platforms.TransferManager "
        "platforms.GenericTransferManager platforms.InterpreterTransferManager allocators.Allocator"
    ),
    "the one Registry class, which `allocators.registry` puts to the test": " ".join(
        f"{package}.{name}"
        for package in ("ops", "vectorizers", "platforms")
        for name in ("get", "register", "registered", "unregister")
    ),
    "takes no memory, thread or file": "get_include load_ipython_extension",
    "needs an optional package, and is made of calls that are covered": (
        "Tensor.torch Tensor.jax Profile.save_html"
    ),
    "called by its `with` block": "Profile.start Profile.stop",
    "for back ends, and called by their copies": "Device.copy_bytes",
}


def public_names():
    for name in mxs.__all__:
        value = getattr(mxs, name)
        yield name
        if inspect.ismodule(value):
            yield from (f"{name}.{member}" for member in value.__all__)
        elif isinstance(value, type):
            members = (member for member in vars(value) if not member.startswith("_"))
            yield from (f"{name}.{each}" for each in members if callable(getattr(value, each)))


def test_every_public_name_is_covered_or_excused():
    source = (HERE / "operations.py").read_text()

    def is_covered(name):
        owner, _, method = name.partition(".")
        is_method = method and isinstance(getattr(mxs, owner), type)
        return re.search(rf"\.{method}\(" if is_method else rf"\bmxs\.{re.escape(name)}\b", source)

    excused = " ".join(EXCUSED.values()).split()
    assert [name for name in public_names() if name not in excused and not is_covered(name)] == []
