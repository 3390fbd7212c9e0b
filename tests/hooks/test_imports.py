import importlib
import importlib.util
import sys
from importlib.machinery import SourceFileLoader

import pytest

from mxstore.hooks.imports import when_imported


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes the source of the module `awaited`."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(source):
        (tmp_path / "awaited.py").write_text(source)
        importlib.invalidate_caches()

    yield write
    sys.modules.pop("awaited", None)


def watch():
    """Returns a list that gains the module's `value` at each callback."""
    seen = []
    when_imported("awaited", lambda: seen.append(sys.modules["awaited"].value))
    return seen


def test_each_callback_runs_once_after_the_module_has(write):
    write("value = 1")
    first, second = watch(), watch()
    assert "awaited" not in sys.modules and first == []
    importlib.reload(importlib.import_module("awaited"))
    assert first == second == [1]


def test_the_callback_runs_at_once_for_a_module_that_is_there(write):
    write("value = 1")
    importlib.import_module("awaited")
    assert watch() == [1]


def test_the_module_keeps_its_own_loader(write):
    write("value = 1")
    watch()
    module = importlib.import_module("awaited")
    assert type(module.__loader__) is type(module.__spec__.loader) is SourceFileLoader


def test_looking_for_the_module_is_not_importing_it(write):
    write("value = 1")
    seen = watch()
    assert importlib.util.find_spec("awaited").origin.endswith("awaited.py")
    assert seen == []
    importlib.import_module("awaited")
    assert seen == [1]


def test_a_missing_module_is_still_missing(write):
    watch()
    assert importlib.util.find_spec("awaited") is None


def test_a_failed_import_leaves_the_callback_for_the_next(write):
    write("1 / 0")
    seen = watch()
    with pytest.raises(ZeroDivisionError):
        importlib.import_module("awaited")
    write("value = 2")
    importlib.import_module("awaited")
    assert seen == [2]


ASKS_MIDWAY = """
import sys
from mxstore.hooks.imports import when_imported
value = "midway"
when_imported("awaited", lambda: sys.seen.append(sys.modules["awaited"].value))
when_imported("awaited", lambda: sys.seen.append(sys.modules["awaited"].value))
"""


def test_asking_in_the_middle_of_the_import_waits_for_its_end(write, monkeypatch):
    monkeypatch.setattr(sys, "seen", [], raising=False)
    write(ASKS_MIDWAY + "value = 'done'")
    module = importlib.import_module("awaited")
    assert sys.seen == ["done", "done"]
    assert type(module.__spec__) is importlib.machinery.ModuleSpec


def test_asking_in_the_middle_of_an_import_that_fails_waits_for_the_next(write, monkeypatch):
    monkeypatch.setattr(sys, "seen", [], raising=False)
    write(ASKS_MIDWAY + "1 / 0")
    with pytest.raises(ZeroDivisionError):
        importlib.import_module("awaited")
    assert sys.seen == []
    write("value = 'second try'")
    importlib.import_module("awaited")
    assert sys.seen == ["second try"] * 2


def test_without_pytorch_only_requiring_it_fails(run_python):
    process = run_python("""
        import sys, numpy as np, mxstore
        sys.modules["torch"] = None
        try:
            mxstore.install(torch=True)
        except ImportError as error:
            print(error.name, np._core.multiarray.get_handler_name())
        mxstore.install()
        print(np._core.multiarray.get_handler_name())
    """)
    assert (process.stdout, process.stderr) == ("torch default_allocator\nmxstore\n", "")
