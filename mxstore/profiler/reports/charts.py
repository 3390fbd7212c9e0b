"""The numbers behind the page's charts, cut down to what a browser draws quickly."""

from __future__ import annotations

from collections import Counter
from typing import Any

from mxstore.profiler.recording import Frame, Recording
from mxstore.profiler.reports.findings import site_series
from mxstore.profiler.reports.lines import LineKey, Lines, key_of, library_path
from mxstore.text import printable

_COLOURED_LINES = 9
_FLAME_NODES = 600
_FLAME_DEPTH = 48
_TEXT_LENGTH = 240
_PLUMBING = ("wrapper", "wrapped", "inner", "decorate_context")


def clipped(text: str) -> str:
    text = printable(text[: _TEXT_LENGTH + 1])
    return text if len(text) <= _TEXT_LENGTH else text[:_TEXT_LENGTH] + "…"


class LineTable:
    """Numbers the lines that the page mentions, so that each one's text is in it once."""

    def __init__(self, lines: Lines) -> None:
        self.rows: list[list[str]] = []  # Location, source, function and full path.
        self._lines = lines
        self._numbers: dict[LineKey, int] = {}

    def number(self, frame: Frame) -> int:
        number = self._numbers.setdefault(key_of(frame), len(self.rows))
        if number == len(self.rows):
            texts = self._lines.location(frame), frame.source.strip(), frame.function
            self.rows.append([clipped(text) for text in (*texts, frame.filename)])
        return number


def device_charts(recording: Recording, device: int, table: LineTable) -> dict[str, Any]:
    return {
        "timeline": _timeline(recording, device, table),
        "flames": {
            "outline": _flame(recording, device, table, outline=True),
            "full": _flame(recording, device, table, outline=False),
        },
        "pool": _pool(recording, device, table),
    }


def transfer_chart(recording: Recording, table: LineTable) -> list[dict[str, Any]]:
    """For each direction, rows of start, bytes, duration and line."""
    directions: dict[str, list[list[float]]] = {}
    for row in recording.transfers:
        line = table.number(recording.site_of(row.stack))
        rows = directions.setdefault(clipped(f"{row.source} → {row.destination}"), [])
        rows.append([round(row.start / 1e9, 6), row.nbytes, row.duration / 1e9, line])
    return [{"direction": name, "rows": rows} for name, rows in directions.items()]


def _timeline(recording: Recording, device: int, table: LineTable) -> dict[str, Any]:
    points = [point for point in recording.points if point.device == device]
    if points and points[-1].time < recording.process.duration:
        points.append(points[-1]._replace(time=recording.process.duration))
    series = site_series(recording, points)
    # Whatever held the peak gets a colour, then whatever else was large.
    peak = max(range(len(points)), key=lambda position: points[position].live_bytes, default=0)
    chosen = sorted(series, key=lambda frame: -(4 * series[frame][peak] + max(series[frame])))
    chosen = chosen[:_COLOURED_LINES]
    # The steadiest at the bottom, so that the others' spikes do not shake it.
    chosen.sort(key=lambda frame: -sum(series[frame]) / max(1, *series[frame]))
    return {
        "seconds": [point.time / 1e9 for point in points],
        "live": [point.live_bytes for point in points],
        "reserved": [point.reserved_bytes for point in points],
        "resident": [point.rss for point in points] if device == 0 else [],
        "layers": [{"line": table.number(frame), "bytes": series[frame]} for frame in chosen],
    }


def _flame(
    recording: Recording, device: int, table: LineTable, *, outline: bool
) -> list[list[int]]:
    """Rows of parent, line, site and bytes. The first row is the root, and -1 stands for none.

    Stacks go in by size. Once the graph is full, a stack counts as far as its frames are in it.
    """
    nodes = [[-1, -1, -1, 0]]
    children: dict[tuple[int, LineKey], int] = {}
    held: Counter[int] = Counter()
    for account in recording.accounts:
        if account.device == device and account.device_peak_bytes:
            held[account.stack] += account.device_peak_bytes
    libraries = {frame.filename for frame in recording.frames if library_path(frame.filename)}
    for stack, nbytes in held.most_common():
        site = recording.site_of(stack)
        frames = list(recording.frames_of(stack)) or [site]
        if outline:
            frames = _outline(frames, site, libraries)
        node, owner = 0, -1
        nodes[0][3] += nbytes
        for frame in frames[:_FLAME_DEPTH]:
            key = node, key_of(frame)
            if key not in children and len(nodes) >= _FLAME_NODES:
                break
            if frame == site:
                owner = table.number(site)
            if key not in children:
                children[key] = len(nodes)
                nodes.append([node, table.number(frame), owner, 0])
            node = children[key]
            nodes[node][3] += nbytes
    return nodes


def _outline(frames: list[Frame], site: Frame, libraries: set[str]) -> list[Frame]:
    """Drops what started the user's code, and libraries' private functions and wrappers."""
    start = next((at for at, frame in enumerate(frames) if frame.filename not in libraries), 0)
    return [
        frame
        for frame in frames[start:]
        if frame == site or frame.filename not in libraries or not _is_plumbing(frame.function)
    ]


def _is_plumbing(function: str) -> bool:
    name = function.rpartition(".")[2]
    return name in _PLUMBING or (name.startswith("_") and not name.endswith("__"))


def _pool(recording: Recording, device: int, table: LineTable) -> dict[str, list[list[Any]]]:
    """For "peak" and "end", rows of region, bytes, bytes in use, kind and line."""
    maps: dict[str, list[list[Any]]] = {"peak": [], "end": []}
    for cell in recording.cells:
        if cell.device == device and cell.moment in maps:
            line = table.number(recording.frames[cell.site]) if cell.site >= 0 else -1
            maps[cell.moment].append([cell.region, cell.nbytes, cell.used_bytes, cell.kind, line])
    return maps
