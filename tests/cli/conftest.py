import subprocess
import sys
import textwrap

import pytest

from mxstore.cli import main


@pytest.fixture
def python(tmp_path):
    """Runs the real interpreter in the test's folder."""

    def python(*arguments, stdin="", env=None):
        return subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=tmp_path,
            env=env,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=120,
        )

    return python


@pytest.fixture
def command(python):
    """Runs `mxstore` in a process of its own."""
    return lambda *arguments, **options: python("-m", "mxstore", *arguments, **options)


@pytest.fixture
def write(tmp_path):
    def write(name, source):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source))
        return path

    return write


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs a command other than `run` in this process. Returns the status, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    return lambda *arguments: (main(list(map(str, arguments))), *capsys.readouterr())
