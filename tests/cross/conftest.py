"""Builds the kernels for processors that this one is not. A missing tool is a failure."""

import functools
import runpy
import shutil
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
SIMD = ROOT / "src" / "mxstore" / "kernels" / "simd"
PACKAGES = "gcc-aarch64-linux-gnu, libc6-dev-arm64-cross, qemu-user and libsimde-dev"
KERNELS = [
    "pieces",
    "transpose",
    "pixels",
    "swap",
    "cast",
    "round_to_odd",
    "affine32",
    "affine64",
    "stream",
    "bands",
    "squares",
    "sum_rows",
    "max_rows",
    "min_rows",
    "sum_columns",
    "has_nan",
    "correlate",
    "moving_mean",
]


def tool(name):
    return shutil.which(name) or pytest.fail(f"{name} is missing: install Debian's {PACKAGES}")


def run_tool(name, *arguments):
    process = subprocess.run([tool(name), *map(str, arguments)], capture_output=True, text=True)
    if process.returncode != 0:
        pytest.fail(f"{name} failed (the tests need Debian's {PACKAGES}):\n{process.stderr}")
    return process.stdout


SETUP = runpy.run_path(str(ROOT / "setup.py"))
EMULATION = ["-DLANES=4", "-Wno-psabi", "-include", HERE / "emulated_avx512.h"]
# The prefix of the tools' names, and flags.
TARGETS = {
    "aarch64": ("aarch64-linux-gnu-", []),
    "avx512": ("", SETUP["SIMD_LEVELS"]["avx512"]),
    "emulated-avx512": ("", [*SETUP["SIMD_LEVELS"]["avx2"], *EMULATION]),
}


@pytest.fixture(scope="session")
def compiled(tmp_path_factory):
    @functools.cache
    def compile_level(target):
        prefix, own_flags = TARGETS[target]
        flags = [*SETUP["FLAGS"], *SETUP["SIMD_FLAGS"], "-DMX_LEVEL=tested", *own_flags]
        path = tmp_path_factory.mktemp(target) / "level.o"
        run_tool(f"{prefix}gcc", *flags, "-c", SIMD / "level.c", "-o", path)
        return path

    return compile_level


@pytest.fixture(scope="session")
def disassembled(compiled):
    @functools.cache
    def disassemble(target):
        return run_tool(
            f"{TARGETS[target][0]}objdump", "-d", "--no-show-raw-insn", compiled(target)
        )

    return disassemble


@pytest.fixture(scope="session", params=["aarch64", "emulated-avx512"])
def driver_command(request, compiled):
    level = compiled(request.param)
    program = level.with_name("driver")
    compiler = f"{TARGETS[request.param][0]}gcc"
    run_tool(compiler, "-static", "-I", SIMD, HERE / "driver.c", level, "-o", program)
    return [tool("qemu-aarch64"), program] if request.param == "aarch64" else [program]


@pytest.fixture
def run_kernel(driver_command):
    """Calls a kernel on `memory`, which is bytes in an array, and returns what became of them."""

    def run(kernel, memory, places, counts, *, indices=(0, 0), strides=(0, 0)):
        places = (*places, 0, 0)[:4]
        fields = (KERNELS.index(kernel), *indices, memory.size, *places, *strides, *counts, 0)
        driver.stdin.write(struct.pack("12q", *fields[:12]) + memory.tobytes())
        driver.stdin.flush()
        reply = driver.stdout.read(memory.size)
        assert len(reply) == memory.size, f"{kernel} ended the driver with {driver.wait()}"
        return np.frombuffer(reply, "u1")

    with subprocess.Popen(driver_command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as driver:
        yield run
