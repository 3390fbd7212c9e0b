"""Whatever is refused or interrupted: an exception, no leak, and the next call works."""

import json
import os
import platform
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

from mxstore.hooks.numpy.threads.versions import COMPARED_NUMPY, release_of

HERE = Path(__file__).parent
UNDER_ASAN = os.environ.get("MXSTORE_SANITIZE") == "address"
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
    """The variables that put refusing.c in front of the C library, and of any sanitizer."""
    if platform.libc_ver()[0] != "glibc":
        pytest.skip("refusing.c needs glibc")
    library = tmp_path_factory.mktemp("preload") / "refusing.so"
    flags = ["-O1", "-shared", "-fPIC", *["-DBESIDE_ADDRESS_SANITIZER"] * UNDER_ASAN]
    subprocess.run(["cc", *flags, HERE / "refusing.c", "-o", library, "-ldl"], check=True)
    if not UNDER_ASAN:
        return {"LD_PRELOAD": str(library)}
    return {
        "LD_PRELOAD": f"{library}:{os.environ['LD_PRELOAD']}",
        "ASAN_OPTIONS": f"{os.environ['ASAN_OPTIONS']}:verify_asan_link_order=0",
    }


@pytest.fixture
def sweep(preload):
    def run(*arguments, prelude="", asan_options=""):
        code = textwrap.dedent(prelude) + "\nfrom robustness.sweep import main\nmain()"
        search = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(HERE.parent)]))
        environment = {**os.environ, **preload, "PYTHONPATH": search, "OPENBLAS_NUM_THREADS": "1"}
        if asan_options:
            environment["ASAN_OPTIONS"] += f":{asan_options}"
        finished = subprocess.run(
            [sys.executable, "-X", "faulthandler", "-c", code, *arguments],
            env=environment,
            capture_output=True,
            text=True,
        )
        assert finished.returncode == 0, finished.stderr
        return json.loads(finished.stdout), finished.stderr.replace(CPYTHONS_OWN, "")

    return run


MARKS = {
    "Ctrl-C": [],  # Where it can land depends on the version of Python.
    "address space": [
        pytest.mark.any_python,
        pytest.mark.unsanitized("the sanitizer aborts when it cannot map memory for itself"),
    ],
}
FAULTS = [pytest.param(name, marks=MARKS.get(name, pytest.mark.any_python)) for name in VICTIMS]


@pytest.mark.time_limit(3600)  # Each trial has a shorter one of its own.
@pytest.mark.parametrize("fault", FAULTS)
def test_every_operation_fails_cleanly(sweep, fault):
    results, errors = sweep(fault)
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


@pytest.mark.skipif(not UNDER_ASAN, reason="only AddressSanitizer sees it")
@pytest.mark.parametrize("fault", ["allocations", "malloc"])
def test_the_sweep_notices_a_use_after_free_on_the_path_of_an_error(sweep, fault):
    prelude = """
        import ctypes
        import mxstore as mxs
        from robustness.operations import operation

        @operation("host")
        def careless(given):
            with mxs.alloc(64) as block:
                freed = block.ptr
            try:
                mxs.alloc(1 << 20, allocator=mxs.allocators.SystemAllocator())
                mxs.alloc(1 << 20)
            except MemoryError:
                mxs.copy(bytearray(64), (ctypes.c_uint8 * 64).from_address(freed))
            return given.array
    """
    options = {"prelude": prelude, "asan_options": "log_path=stderr"}
    results, errors = sweep(fault, "--operations", "careless", **options)
    assert "AddressSanitizer: use-after-poison" in errors
    assert "died" in results["careless on host"]["problems"][0]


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
    "for back ends, and called or made by their copies": (
        "Device.copy_bytes Stream.enqueue_copy platforms.View platforms.Work"
    ),
    "needs a driver, which no swept device has": "platforms.DriverStream",
}


def test_every_public_name_is_used_by_an_operation_or_excused(run_python):
    unused = run_python("from robustness.public_names import main; main()").stdout.split()
    assert set(unused) - set(" ".join(EXCUSED.values()).split()) == set()
    assert {"get_include", "ops.unregister", "Tensor.jax"} <= set(unused)  # The watch can tell.


@pytest.mark.skipif(release_of(np) not in COMPARED_NUMPY, reason="threads are off for this NumPy")
@pytest.mark.parametrize(
    ("call", "package"),
    [
        ("np.fft.fft(rows + 0j)", "np.fft"),
        ("np.fft.fft(own := rows + 0j, out=own)", "np.fft"),
        ("np.median(rows)", "mxs"),
        ("np.quantile(rows, [0.1, 0.5], axis=1)", "mxs"),
    ],
)
def test_a_threaded_call_that_is_refused_memory_is_right_or_raises(
    preload, run_python, call, package
):
    code = f"""
        import contextlib, ctypes, os, numpy as np, mxstore as mxs
        from numpy_calls import threaded

        rows, system = np.random.default_rng(0).random((256, 1000)), ctypes.CDLL(None)
        expected, folder = {call}, os.path.dirname({package}.__file__).encode()
        refused = 0
        with threaded():
            for nth in map(ctypes.c_long, range(1, 60)):
                system.refuse(1, nth, nth, folder)
                with contextlib.suppress(MemoryError):
                    assert np.array_equal({call}, expected)
                refused += system.relent() >= nth.value
        print(refused)
    """
    assert int(run_python(code, preload).stdout) > 1
