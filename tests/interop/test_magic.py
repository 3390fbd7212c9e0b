import sys

import pytest
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from traitlets.config import Config

import mxstore as mxs

ALLOCATE = "kept = np.ones(3 << 20, np.uint8)"


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    shell.run_cell("%load_ext mxstore\nimport numpy as np").raise_error()
    yield shell
    InteractiveShell.clear_instance()


def run(shell, cell):
    """Returns the cell's result, and the report in each form."""
    with capture_output() as captured:
        result = shell.run_cell(cell)
    (report,) = [
        output.data for output in captured.outputs if "mxstore profile" in output.data["text/plain"]
    ]
    return result, report


def test_the_cells_lines_are_the_sites_numbered_as_on_the_screen(shell):
    result, report = run(shell, f"%%mxstore\n\n%xdel np\nimport numpy as np\n{ALLOCATE}")
    result.raise_error()
    assert "Peak on host: 3.0 MiB" in report["text/plain"]
    assert f">:5  {ALLOCATE}" in report["text/plain"]
    assert report["text/html"].startswith("<iframe")
    assert "kept = np.ones(3 " in report["text/html"]


def test_the_cell_keeps_its_variables_and_its_value(shell):
    with capture_output():
        assert shell.run_cell_magic("mxstore", "", f"{ALLOCATE}\nkept.size") == 3 << 20
    assert shell.user_ns["kept"].nbytes == 3 << 20


def test_a_function_from_an_earlier_cell_keeps_its_source(shell):
    run(shell, f"%%mxstore\ndef make():\n    {ALLOCATE}")
    _, report = run(shell, "%%mxstore\nmake()\npass")
    assert f">:3  {ALLOCATE}" in report["text/plain"]


def test_a_cell_that_raises_still_reports(shell):
    result, report = run(shell, f"%%mxstore\n{ALLOCATE}\n1 / 0")
    assert isinstance(result.error_in_exec, ZeroDivisionError)
    assert ALLOCATE in report["text/plain"]


def test_a_terminal_gets_only_text(shell):
    shell.display_formatter.active_types = ["text/plain"]
    _, report = run(shell, f"%%mxstore\n{ALLOCATE}")
    assert list(report) == ["text/plain"]


def test_without_plotly_the_text_says_how_to_get_the_page(shell, monkeypatch):
    monkeypatch.setitem(sys.modules, "plotly.offline", None)
    _, report = run(shell, f"%%mxstore\n{ALLOCATE}")
    assert list(report) == ["text/plain"]
    assert "mxstore[report]" in report["text/plain"]


def test_an_argument_is_where_to_save(shell, tmp_path):
    path = tmp_path / "my cell.mxprof"
    run(shell, f"%%mxstore '{path}'\n{ALLOCATE}")
    assert mxs.Profile.load(path).peak().sites[0].source == ALLOCATE


@pytest.mark.parametrize("line", ["a b", "--html", "'open"])
def test_bad_arguments_stop_the_cell_from_running(shell, line):
    with pytest.raises(UsageError, match="%%mxstore"):
        shell.run_cell_magic("mxstore", line, "ran = True")
    assert "ran" not in shell.user_ns
