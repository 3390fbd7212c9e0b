"""What a reader must know before trusting the numbers, in the same words in every report."""

from __future__ import annotations

from mxstore.profiler.reports.summary import ProcessSummary, Resident, Summary
from mxstore.sizes import format_size
from mxstore.wording import format_seconds, part_of

SEPARATE_PEAKS = "Each process peaked at its own time, so their peaks do not add up."


def notices(summary: Summary) -> list[str]:
    processes = summary["processes"]
    found = []
    if running := [process for process in processes if not process["finished"]]:
        found.append(
            f"Saved while running{_whose(running, summary)}, after "
            f"{format_seconds(running[0]['seconds'])}: it was still going, or was killed."
        )
    if not (summary["sites"] or summary["transfers"] or summary["streams"] or summary["refusals"]):
        found.append("This profile is empty: no tensors were allocated while it ran.")
    if unseen := [process for process in processes if process["resident"]["mostly_other"]]:
        unseen.sort(key=lambda process: -process["resident"]["other_growth_bytes"])
        found.append(_mostly_other(unseen[0]["resident"], _whose(unseen, summary)))
    return found


def tensors_of_resident(resident: Resident) -> str:
    tensors, peak = resident["tensor_bytes"], resident["peak_bytes"]
    if tensors > peak:
        return (
            f"tensors: {format_size(tensors)}, but at most {format_size(peak)} resident "
            "(pages that are never touched take no memory)"
        )
    return (
        f"tensors: {part_of(tensors, peak)} resident "
        f"({format_size(resident['start_bytes'])} at the start)"
    )


def _mostly_other(resident: Resident, whose: str) -> str:
    grown = resident["peak_bytes"] - resident["start_bytes"]
    share = part_of(min(resident["other_growth_bytes"], grown), grown)
    text = f"Most of the growth in resident memory{whose} was not tensors: {share}."
    largest = next(iter(resident["other_growth_sites"]), None)
    if largest and largest["site"]:
        return f"{text} Look first at {largest['site']['location']}."
    return f"{text} The lines that held tensors do not explain it."


def _whose(processes: list[ProcessSummary], summary: Summary) -> str:
    if len(summary["processes"]) == 1:
        return ""
    others = f" and {len(processes) - 1} more" if len(processes) > 1 else ""
    return f" (process {processes[0]['pid']}{others})"
