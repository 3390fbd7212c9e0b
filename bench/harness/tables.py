"""Markdown that also reads well in a terminal."""

from __future__ import annotations

from collections.abc import Mapping, Sequence


def print_heading(title: str, note: str) -> None:
    print(f"\n## {title}\n\n{note}", flush=True)


def print_table(rows: Sequence[Mapping[str, object]]) -> None:
    """Prints rows keyed by column. A row may leave columns out."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, *([str(row.get(column, "")) for column in columns] for row in rows)]
    widths = [max(3, *map(len, cells)) for cells in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    print()
    for line in lines:
        cells = (cell.ljust(width) for cell, width in zip(line, widths, strict=True))
        print(f"| {' | '.join(cells)} |", flush=True)
