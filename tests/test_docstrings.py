"""Runs the examples in the package's docstrings, those of the compiled modules included."""

import doctest
import importlib
from pathlib import Path

import pytest

import mxstore

PACKAGE = Path(mxstore.__file__).parent
SOURCES = sorted(
    path.relative_to(PACKAGE.parent)
    for path in PACKAGE.rglob("*.py*")
    if path.suffix in (".py", ".pyx") and ">>> " in path.read_text()
)


@pytest.mark.parametrize("source", SOURCES, ids=str)
def test_every_example_runs_and_prints_what_it_shows(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = importlib.import_module(".".join(source.with_suffix("").parts))
    runner = doctest.DocTestRunner(verbose=False)
    for test in doctest.DocTestFinder().find(module):
        runner.run(test)
    lines = (PACKAGE.parent / source).read_text().splitlines()
    written = sum(line.lstrip().startswith(">>> ") for line in lines)
    assert (runner.failures, runner.tries) == (0, written)
