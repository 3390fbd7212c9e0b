import json
import re
from pathlib import Path

import pytest
from profiler.reports.builder import MIB, SECOND, Builder

from mxstore.profiler.recording import Growth, Refusal, Route
from mxstore.profiler.reports.summary import summarize


def worker(pid, peak):
    job = Builder(pid=pid)
    stack = job.stack(5, "batch = load()")
    job.allocate(stack, peak=peak, live=MIB, freed=peak, freed_count=3)
    job.routes.append(Route(stack, "host", "interpreter:0", 2, MIB, SECOND))
    return job.build()


def test_stacks_of_one_line_add_up_and_the_largest_is_kept():
    job = Builder()
    line = job.stack(5, "  y = model(x)")
    library = "/env/site-packages/torch/conv.py"
    job.allocate(job.stack(9, filename=library, parent=line), peak=3 * MIB, live=3 * MIB)
    job.allocate(job.stack(5, "  y = model(x)", function="<lambda>"), peak=MIB, live=MIB)
    (holder,) = summarize([job.build()])["processes"][0]["devices"][0]["peak_sites"]
    assert (holder["bytes"], holder["count"]) == (4 * MIB, 2)
    assert holder["site"]["source"] == "y = model(x)"
    assert [frame["location"] for frame in holder["stack"]] == ["train.py:5", "torch/conv.py:9"]


def test_processes_add_up_except_for_their_peaks():
    summary = summarize([worker(1, 10 * MIB), worker(2, 30 * MIB)])
    (site,) = summary["sites"]
    assert (site["processes"], site["peak_bytes"]) == (2, 30 * MIB)
    assert (site["live_bytes"], site["freed_bytes"], site["freed_count"]) == (2 * MIB, 40 * MIB, 6)
    (transfer,) = summary["transfers"]
    assert (transfer["count"], transfer["bytes"], transfer["seconds"]) == (4, 2 * MIB, 2.0)


def test_a_lines_refusals_are_counted_and_the_latest_described():
    job = Builder()
    job.refusals += [
        Refusal(0, job.stack(5), 2, 10, SECOND, 1),
        Refusal(0, job.stack(5), 3, 20, 0, 2),
    ]
    (refusal,) = summarize([job.build()])["refusals"]
    assert (refusal["count"], refusal["bytes"], refusal["at_seconds"]) == (5, 10, 1.0)


def test_small_growth_is_counted_but_no_line_is_blamed_for_it():
    job = Builder()
    job.growth += [Growth(job.stack(1), 3 * MIB), Growth(job.stack(2), 3 * MIB)]
    job.growth += [Growth(job.stack(2), 2 * MIB), Growth(-1, 20 * MIB)]
    resident = summarize([job.build()])["processes"][0]["resident"]
    assert resident["other_growth_bytes"] == 28 * MIB
    rows = [
        (row["site"] and row["site"]["line"], row["bytes"])
        for row in resident["other_growth_sites"]
    ]
    assert rows == [(None, 20 * MIB), (2, 5 * MIB)]
    assert not resident["mostly_other"]  # 28 of 75 MiB.


@pytest.mark.parametrize(("device", "resident"), [("interpreter:0", 9), ("cuda:0", 1)])
def test_only_a_simulated_devices_tensors_are_resident(device, resident):
    job = Builder(("host", device))
    job.allocate(job.stack(1), peak=MIB, live=MIB)
    job.allocate(job.stack(2), peak=8 * MIB, live=8 * MIB, device=1)
    assert summarize([job.build()])["processes"][0]["resident"]["tensor_bytes"] == resident * MIB


def test_file_names_are_short_but_never_ambiguous():
    expected = {
        "/home/app/a/model.py": "a/model.py:1",
        "/home/app/b/model.py": "b/model.py:1",
        "/home/app/train.py": "train.py:1",
        "/home/app/nets/__init__.py": "nets/__init__.py:1",
        "/usr/lib/python3.12/json/decoder.py": "json/decoder.py:1",
        "<cell 1/2>": "<cell 1/2>:1",
    }
    job = Builder()
    for filename in expected:
        job.allocate(job.stack(1, filename=filename), live=1)
    sites = [row["site"] for row in summarize([job.build()])["sites"]]
    assert {site["filename"]: site["location"] for site in sites} == expected


def test_the_summary_is_json_and_every_key_is_documented():
    job = Builder()
    stack = job.stack(1, filename="/app/\udcff.py")
    job.allocate(stack, peak=MIB, live=MIB)
    job.growth.append(Growth(stack, 50 * MIB))
    job.refusals.append(Refusal(0, stack, 1, 1, 1, 1))
    job.routes.append(Route(stack, "host", "interpreter:0", 500, 500, SECOND))
    job.timeline({stack: [step * MIB for step in range(40)]})
    job.pool([("block", MIB), ("cached", 2 * MIB)] * 20)
    summary = summarize([job.build()])
    assert summary["version"] == 1
    assert len(summary["findings"]) == 3
    text = json.dumps(summary, allow_nan=False)
    assert json.loads(text) == summary
    manual = (Path(__file__).parents[3] / "docs" / "reports.md").read_text()
    assert {key for key in re.findall(r'"(\w+)":', text) if f"`{key}`" not in manual} == set()


def test_no_recordings_is_an_error():
    with pytest.raises(ValueError, match="at least one recording"):
        summarize([])
