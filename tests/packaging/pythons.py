"""Builds mxstore and runs `make test` on other versions of Python.

python tests/packaging/pythons.py [VERSION...]

The default is every declared version but this one, and the newest once more without the GIL.
The oldest gets the oldest release of each requirement. Only it and the newest run the tests marked
`numerical`, since between them they span the versions of NumPy. None runs those marked
`any_python`. The newest are optimised as a release is, and the rest are built to compile quickly.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from checkout import GENERATED_C, ROOT, copy_sources

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib  # pytest requires it there.

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
DECLARED = re.findall(r"Python :: (3\.\d+)", "\n".join(PROJECT["project"]["classifiers"]))
OLDEST, NEWEST = PROJECT["project"]["requires-python"].removeprefix(">="), DECLARED[-1]
FREE_THREADED = f"{NEWEST}t"
VERSIONS = [*DECLARED, FREE_THREADED]
# With NumPy 2.4 and SciPy 1.17 on Python 3.11, each release that gets threads is compared once.
COMPARED = {
    "3.12": ["numpy==2.3.*"],
    "3.13": ["numpy==2.5.*", "scipy==1.18.*"],
    "3.14": ["numpy==2.6.*"],
}


def lower_bounds() -> list[str]:
    """Pins each requirement, to build and to run, at the oldest release that it admits."""
    declared = {*PROJECT["build-system"]["requires"], *PROJECT["project"]["dependencies"]}
    pins = []
    for requirement in sorted(declared):
        bound = re.match(r"([\w-]+)>=([\d.]+)", requirement)
        if bound is None:
            sys.exit(f"pyproject.toml gives no lower bound in {requirement!r}")
        pins.append(f"{bound[1]}=={bound[2]}")
    return pins


def find_python(version: str) -> Path:
    name = f"python{version}"
    candidates = [Path(folder, name) for folder in os.get_exec_path()]
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    candidates += sorted(pyenv.glob(f"versions/{version}.*/bin/{name}"), reverse=True)
    for candidate in filter(shutil.which, candidates):
        # pyenv has a shim on PATH for each version, which fails unless that one is selected.
        probe = subprocess.run([candidate, "-c", "import ensurepip"], capture_output=True)
        if probe.returncode == 0:
            return candidate
    sys.exit(f"No {name} that can make a virtual environment is on PATH or in {pyenv}/versions.")


def passes(version: str, python: Path) -> bool:
    tree = ROOT / "build" / "pythons" / version
    shutil.rmtree(tree, ignore_errors=True)
    copy_sources(tree)
    # An outer make passes its own arguments on in MAKEFLAGS.
    environment = {**os.environ, "PYTHONPATH": "", "MAKEFLAGS": ""}
    make = ["make", "--silent", f"PYTHON={python}", "VENV=.venv"]
    left_out = "any_python" if version in (OLDEST, NEWEST) else "(any_python or numerical)"
    commands = [
        [*make, "build"],
        [tree / ".venv/bin/python", "-m", "pip", "list", "--format=freeze"],
        [*make, "test", f"ARGS=-m 'not {left_out}'"],
    ]
    if version in COMPARED:
        pip = [tree / ".venv/bin/python", "-m", "pip", "install", "-qq"]
        commands.insert(1, [*pip, *COMPARED[version]])
    if version == OLDEST:
        pins = tree / "oldest.txt"
        pins.write_text("\n".join(lower_bounds()))
        environment["PIP_CONSTRAINT"] = f"{environment.get('PIP_CONSTRAINT', '')} {pins.as_uri()}"
    else:
        environment["MXSTORE_REUSE_C"] = str(GENERATED_C)
    if version not in (NEWEST, FREE_THREADED):
        environment["MXSTORE_OPTIMIZE"] = "0"
    if version == FREE_THREADED:
        environment["PYTHON_GIL"] = "0"  # Or a test's own dependency could turn it back on.
        commands.append([*make, "stress", "ARGS=--seconds 30 --seed 1 --fork-between-rounds"])
    print(f"{version}: {python}, in {tree}", flush=True)
    return all(subprocess.call(each, cwd=tree, env=environment) == 0 for each in commands)


def main(versions: list[str]) -> None:
    if not set(versions) <= set(VERSIONS):
        sys.exit(f"The versions are {', '.join(VERSIONS)}.\n\n{__doc__}")
    pythons = {version: find_python(version) for version in versions}
    failed = [version for version, python in pythons.items() if not passes(version, python)]
    if failed:
        sys.exit(f"Failed on Python {' and '.join(failed)}.")


if __name__ == "__main__":
    running = sysconfig.get_python_version() + sys.abiflags
    main(sys.argv[1:] or [each for each in VERSIONS if each != running or each == OLDEST])
