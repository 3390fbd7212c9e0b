"""The branches of system/ that Linux does not take."""

from __future__ import annotations

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SYSTEM = ROOT / "mxstore" / "system"
HEADERS = sorted({path.name for path in SYSTEM.glob("*.h")} - {"pages_windows.h"})
LEFT_TO_WINDOWS = {"memfd.h", "process.h", "reads.h", "threads.h"}
FLAGS = ["-Wall", "-Werror", "-Wno-unused-function", f"-I{ROOT}"]


def errors_in(header: str, target: str, folder: Path) -> list[str]:
    source = folder / "use.c"
    source.write_text(f'#include "mxstore/system/{header}"\n')
    command = [sys.executable, "-m", "ziglang", "cc", "-target", target, *FLAGS, "-c", source]
    process = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if process.returncode == 0:
        return []
    return re.findall(r"error: (.*)", process.stderr) or [process.stderr]


@pytest.mark.parametrize("header", HEADERS)
def test_a_header_compiles_for_macos(header: str, tmp_path: Path) -> None:
    assert errors_in(header, "aarch64-macos", tmp_path) == []


@pytest.mark.parametrize("header", HEADERS)
def test_a_header_compiles_for_windows_or_says_what_to_supply(header: str, tmp_path: Path) -> None:
    errors = errors_in(header, "x86_64-windows-gnu", tmp_path)
    expected = [f'"A Windows port must supply {header}'] if header in LEFT_TO_WINDOWS else []
    assert [error.partition(":")[0] for error in errors] == expected


def test_the_posix_fallbacks_keep_their_contracts(tmp_path: Path) -> None:
    source, program = Path(__file__).with_name("fallbacks.c"), tmp_path / "fallbacks"
    subprocess.run(["gcc", *FLAGS, "-U__linux__", "-pthread", source, "-o", program], check=True)
    process = subprocess.run([program], capture_output=True, text=True, timeout=240)
    assert (process.returncode, process.stdout) == (0, "")
