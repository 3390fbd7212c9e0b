"""Draws the README's chart from the figures in docs/benchmarks.md: `python -m bench.chart`."""

from __future__ import annotations

from pathlib import Path

from bench.errors import BenchError

DOCS = Path(__file__).parents[1] / "docs"
# Each bar is found by its row's first cell, and by its column.
PROGRAMS = {
    "15 NumPy programs": "geometric mean",
    "ResNet-50": "resnet50",
    "MiniLM": "minilm",
    "Training loop": "training",
}
MOVES = {
    "8192 x 8192 transpose": ("matrix-8192", "over better"),
    "HWC frame to CHW": ("frame-to-chw", "over better"),
    "Load distilgpt2": ("load", "speed-up"),
}
OURS, THEIRS = "#1f6feb", "#b0b7c0"


def figure_at(page: str, row: str, column: str) -> float:
    """The ratio in the first table that has that row and column."""
    for table in page.split("\n\n"):
        lines = [
            [cell.strip() for cell in line.strip("|").split("|")] for line in table.split("\n")
        ]
        for cells in lines if column in lines[0] else ():
            if cells[0] == row:
                return float(cells[lines[0].index(column)].partition("x")[0])
    raise BenchError(f"docs/benchmarks.md has no figure for {row!r} under {column!r}")


def main() -> None:
    import matplotlib

    matplotlib.use("svg")
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "mxstore"})
    from matplotlib import pyplot

    page = (DOCS / "benchmarks.md").read_text()
    figure, (left, right) = pyplot.subplots(1, 2, figsize=(10, 3), layout="constrained")
    for shift, arm, colour in ((-0.2, "mxstore", OURS), (0.2, "tcmalloc", THEIRS)):
        ratios = [figure_at(page, row, arm) for row in PROGRAMS.values()]
        places = [index + shift for index in range(len(ratios))]
        left.bar_label(
            left.barh(places, ratios, 0.4, color=colour, label=arm), fmt="%.2fx", padding=3
        )
    left.set_yticks(range(len(PROGRAMS)), PROGRAMS)
    left.set_title("Unchanged programs, over the default allocator", size=11)
    left.legend(frameon=False, loc="lower right")
    ratios = [figure_at(page, *cell) for cell in MOVES.values()]
    right.bar_label(right.barh(list(MOVES), ratios, 0.6, color=OURS), fmt="%.1fx", padding=3)
    right.set_title("Moving data, over PyTorch or safetensors", size=11)
    for panel in (left, right):
        panel.axvline(1, color="black", linewidth=0.8, linestyle=":")
        panel.invert_yaxis()
        panel.margins(x=0.8 if panel is left else 0.2)
        panel.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
