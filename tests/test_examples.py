"""Runs the programs in examples/, each of which checks its own result."""

from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.name)
def test_an_example_runs_cleanly(path, run_python, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    process = run_python(f"import runpy; runpy.run_path({str(path)!r}, run_name='__main__')")
    assert process.stderr == ""


@pytest.mark.parametrize("wait", ["upload.wait(", "compute.wait("])
def test_paging_weights_needs_each_of_its_waits(wait, run_python):
    lines = (EXAMPLES / "paged_weights.py").read_text().splitlines()
    process = run_python("\n".join(line for line in lines if wait not in line), check=False)
    assert process.returncode == 1
    assert "RaceError: " in process.stderr
