"""Builds mxstore and runs `make test` at both ends of the versions that it declares.

python tests/packaging/pythons.py [oldest] [newest]
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from checkout import ROOT, copy_sources

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
VERSIONS = {
    "oldest": PROJECT["project"]["requires-python"].removeprefix(">="),
    "newest": "3.13",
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


def passes(end: str, python: Path) -> bool:
    tree = ROOT / "build" / "pythons" / end
    shutil.rmtree(tree, ignore_errors=True)
    copy_sources(tree)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    if end == "oldest":
        pins = tree / "oldest.txt"
        pins.write_text("\n".join(lower_bounds()))
        environment["PIP_CONSTRAINT"] = f"{environment.get('PIP_CONSTRAINT', '')} {pins.as_uri()}"
    make = ["make", "--silent", f"PYTHON={python}", "VENV=.venv"]
    commands = [
        [*make, "build"],
        [tree / ".venv/bin/python", "-m", "pip", "list", "--format=freeze"],
        [*make, "test"],
    ]
    print(f"{end}: {python}, in {tree}", flush=True)
    return all(subprocess.call(each, cwd=tree, env=environment) == 0 for each in commands)


def main(ends: list[str]) -> None:
    if not set(ends) <= set(VERSIONS):
        sys.exit(__doc__)
    pythons = {end: find_python(VERSIONS[end]) for end in ends}
    failed = [VERSIONS[end] for end, python in pythons.items() if not passes(end, python)]
    if failed:
        sys.exit(f"Failed on Python {' and '.join(failed)}.")


if __name__ == "__main__":
    main(sys.argv[1:] or list(VERSIONS))
