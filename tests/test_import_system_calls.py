"""Outside system/, the package asks only for what Linux, macOS and Windows all have."""

from __future__ import annotations

import re
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "mxstore"
SUFFIXES = (".py", ".pyx", ".pxd", ".h", ".c", ".cpp")

# Add a name here if Python's manual gives it no "Availability: Unix"; else wrap it in system/.
PORTABLE = {
    "os": """
        O_APPEND O_CREAT O_EXCL O_RDONLY O_RDWR O_TRUNC O_WRONLY PathLike R_OK SEEK_CUR SEEK_END
        SEEK_SET W_OK __file__ _exit access chmod close cpu_count curdir devnull dup dup2 environ
        execve fdopen fsdecode fsencode fspath fstat fsync getcwd getenv getpid getppid link
        listdir lseek lstat makedirs mkdir open pardir path pathsep read readlink remove rename
        replace rmdir scandir sep stat stat_result strerror unlink urandom walk write
    """,
    "signal": "SIGINT SIGTERM SIG_DFL SIG_IGN Signals getsignal raise_signal signal",
    "time": """
        monotonic monotonic_ns perf_counter perf_counter_ns process_time sleep strftime
        thread_time time time_ns
    """,
}
UNPORTABLE_MODULES = "fcntl|grp|mmap|posix|pty|pwd|resource|select|socket|termios"
STANDARD_HEADERS = re.compile(
    r"(assert|errno|float|inttypes|limits|math|std(arg|bool|def|int|io|lib)|string)\.h"
    r"|(immintrin|arm_neon|Python|frameobject)\.h|(internal|numpy|c10|mxstore)/.*|\w+"
)


def unportable(source: str, folder: Path) -> list[str]:
    code = re.sub(r'""".*?"""|/\*.*?\*/|# [^\n]*', "", source, flags=re.DOTALL)
    found = re.findall(r"""["']/?(?:proc|sys|dev/shm)/[^"']*|["']/(?:proc|sys)\b""", code)
    found += re.findall(r"\bsys\.platform\b|\b__linux__\b|\bCDLL\(None|\bsyscall\(", code)
    found += re.findall(rf"^ *(?:from|c?import) (?:{UNPORTABLE_MODULES})\b", code, re.MULTILINE)
    for module, names in PORTABLE.items():
        used = re.findall(rf"(?<![\w.]){module}\.(\w+)", code)
        for listed in re.findall(rf"^ *from {module} import (\([^)]*\)|.*)", code, re.MULTILINE):
            used += re.findall(r"\w+", listed)
        found += [f"{module}.{name}" for name in used if name not in names.split()]
    for header in re.findall(r'(?:#include|extern from) [<"]+([^>"]+)', code):
        if not STANDARD_HEADERS.fullmatch(header) and not (folder / header).exists():
            found.append(header)
    return found


def findings(*, in_system: bool) -> dict[str, list[str]]:
    return {
        file.relative_to(PACKAGE).as_posix(): found
        for file in PACKAGE.rglob("*")
        if file.suffix in SUFFIXES and file.is_relative_to(PACKAGE / "system") == in_system
        if (found := unportable(file.read_text("utf-8"), file.parent))
    }


def test_nothing_outside_system_depends_on_the_operating_system():
    assert findings(in_system=False) == {}


def test_the_same_search_finds_what_is_inside_system():
    found = findings(in_system=True)
    assert "linux/futex.h" in found["system/threads.h"]
    assert "os.sched_getaffinity" in found["system/cgroup.py"]


@pytest.mark.parametrize(
    "source",
    [
        'open(f"/proc/{pid}/stat")',
        'Path("/sys", "kernel")',
        "import fcntl",
        "from posix.unistd cimport pread",
        "from os import getpid, sched_getaffinity",
        "os.posix_fadvise(descriptor, 0, 0, advice)",
        "time.clock_gettime(clock)",
        "ctypes.CDLL(None)",
        "#include <sys/mman.h>",
        'cdef extern from "<unistd.h>" nogil:',
    ],
)
def test_each_kind_of_call_is_seen(source):
    assert len(unportable(source, PACKAGE)) == 1
