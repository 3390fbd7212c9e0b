"""A package imports only from those above it, in Python, in Cython and in C."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parents[1]
SUFFIXES = (".py", ".pyi", ".pyx", ".pxd", ".h", ".c", ".cpp")

FRONT = "__init__"  # `import mxstore`, through which every public name can be reached.
LAYERS = [
    *("errors", "sizes", "text", "wording", "dtypes", "tracebacks"),
    "system",
    "registry",
    "allocators",
    "kernels",
    "devices",
    "tensors",
    "platforms",
    "transfers",
    "formats",
    "ops",
    "vectorizers",
    "hooks",
    "profiler",
    "testing",
    FRONT,
    *("dask_sizes", "dask", "cli", "__main__"),
]

# The imports that go the other way on purpose. Each must be late, so that it makes no cycle.
EXCEPTIONS = {
    ("devices/discovery.py", "platforms"): (
        "platforms fills the table of transfer managers, which may be read before anyone has "
        "imported it"
    ),
    (f"{FRONT}.py", "dask"): "`mxstore.dask` works without an import of its own",
}

PROSE = re.compile(r'""".*?"""|^[ \t]*#(?!include)[^\n]*', re.DOTALL | re.MULTILINE)
STATEMENT = re.compile(
    r"^[ \t]*((?:from [\w.]+ )?c?import (?:\([^)]*\)|[\w*][^\n]*))", re.MULTILINE
)
BY_NAME = re.compile(r'(?:import_module\(|__import__\(|extern from |#include )"(mxstore\b[^"]*)"')
DEFERRING = ("def ", "async def ", "class ", "cdef ", "cpdef ", "if TYPE_CHECKING:", ")")


class Import(NamedTuple):
    layer: str
    late: bool  # Inside a definition, or for the type checker alone.


def layer_of(name: str) -> str:
    """The layer of a dotted name or a path that begins with mxstore."""
    below = re.split(r"[./]", name)[1:]
    return below[0] if below and below[0] in LAYERS else FRONT


def names_in(statement: str, path: str) -> list[str]:
    (node,) = ast.parse(re.sub(r"\bcimport\b", "import", statement)).body
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    assert isinstance(node, ast.ImportFrom)
    package = ["mxstore", *path.split("/")][: -node.level] if node.level else []
    return [".".join(filter(None, [*package, node.module, alias.name])) for alias in node.names]


def imports_in(source: str, path: str) -> Iterator[Import]:
    code = PROSE.sub("", source)
    for match in (*STATEMENT.finditer(code), *BY_NAME.finditer(code)):
        before = code[: match.start(1)]
        indented = before.rpartition("\n")[2].startswith(" ")
        late = indented and re.findall(r"^\S.*", before, re.MULTILINE)[-1].startswith(DEFERRING)
        for name in names_in(match[1], path) if match.re is STATEMENT else [match[1]]:
            if re.match(r"mxstore\b", name):
                yield Import(layer_of(name), late)


def sources() -> dict[str, str]:
    package = ROOT / "mxstore"
    files = (file for file in package.rglob("*") if file.suffix in SUFFIXES)
    return {file.relative_to(package).as_posix(): file.read_text("utf-8") for file in files}


def upstream_imports() -> set[tuple[str, Import]]:
    return {
        (path, found)
        for path, source in sources().items()
        for found in imports_in(source, path)
        if LAYERS.index(found.layer) > LAYERS.index(layer_of(f"mxstore/{path}"))
    }


def test_every_module_is_in_a_layer():
    assert {re.split(r"[./]", path)[0] for path in sources()} == set(LAYERS)


def test_the_layers_are_in_the_order_that_the_manual_gives():
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    table = page.partition("## Packages")[2].partition("\n## ")[0]
    documented = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\|[^|]*", table, re.MULTILINE)))
    packages = {name for name in LAYERS if (ROOT / "mxstore" / name).is_dir()}
    assert documented == [name for name in LAYERS if name in {*packages, *documented}]


def test_only_the_listed_imports_go_the_other_way_and_all_are_late():
    assert upstream_imports() == {(path, Import(layer, True)) for path, layer in EXCEPTIONS}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import os, mxstore.hooks.limit as limit", [("hooks", False)]),
        ("from mxstore import (\n    ops,  # A note.\n    Tensor,\n)", [("ops", 0), (FRONT, 0)]),
        ("from ..hooks import limit\nfrom . import plan", [("hooks", False), ("kernels", False)]),
        ("from mxstore.tensors.block cimport (\n    Block,\n)", [("tensors", False)]),
        ("cimport mxstore.tensors.block", [("tensors", False)]),
        ('cdef extern from "mxstore/profiler/frames.h":', [("profiler", False)]),
        ('#include "mxstore/profiler/frames.h"', [("profiler", False)]),
        ("try:\n    import mxstore\nfinally:\n    pass", [(FRONT, False)]),
        ("cdef f(\n    x,\n):\n    from mxstore.ops import (\n        run,\n    )", [("ops", 1)]),
        ('def f():\n    importlib.import_module("mxstore.ops")', [("ops", True)]),
        ('"""\nimport mxstore\n"""\n# import mxstore\nimport mxstore_plugin', []),
    ],
)
def test_every_spelling_of_an_import_is_seen(source, expected):
    assert list(imports_in(source, "kernels/engine.pyx")) == expected
