import pytest
from profiler.reports.builder import KIB, MIB, SECOND, Builder

from mxstore.profiler.recording import Route
from mxstore.profiler.reports.summary import summarize

RAMP = [step * MIB for step in range(1, 101)]


def findings(*jobs):
    return summarize([job.build() for job in jobs])["findings"]


def with_series(values, **process):
    job = Builder(**process)
    job.timeline({job.stack(8, "history.append(loss)"): values})
    return job


def test_a_line_that_only_grows_is_found_with_its_rate():
    (finding,) = findings(with_series(RAMP))
    assert (finding["kind"], finding["bytes"]) == ("growing_line", 99 * MIB)
    assert finding["numbers"] == {"from_bytes": MIB, "to_bytes": 100 * MIB, "seconds": 9.9}
    assert "train.py:8" in finding["message"]
    assert "10.0 MiB/s" in finding["message"]


@pytest.mark.parametrize(
    "values",
    [
        pytest.param([value + step % 2 * 9 * MIB for step, value in enumerate(RAMP)], id="noisy"),
        pytest.param([*RAMP, 0], id="freed as the job ends"),
    ],
)
def test_growth_is_found_behind_temporaries_and_a_final_free(values):
    assert [finding["kind"] for finding in findings(with_series(values))] == ["growing_line"]


@pytest.mark.parametrize(
    "values",
    [
        pytest.param(RAMP + [RAMP[-1]] * 100, id="loaded, then used"),
        pytest.param([0] * 50 + [100 * MIB] * 50, id="one block"),
        pytest.param([MIB] * 30 + [2 * MIB] * 30 + [9 * MIB] * 30 + [20 * MIB], id="a few steps"),
        pytest.param([*RAMP[:30], *RAMP[:60], *RAMP], id="emptied now and then"),
        pytest.param([step * KIB for step in range(100)], id="too little"),
    ],
)
def test_other_shapes_are_not_growth(values):
    assert findings(with_series(values)) == []


@pytest.mark.parametrize(("loop", "expected"), [(False, 0), (True, 1)])
def test_blocks_of_many_sizes_are_a_model_load_unless_other_lines_run_between(loop, expected):
    job = with_series(RAMP)
    other = job.stack(9)
    for step in range(100):
        job.block(1, MIB + step, step * SECOND // 10)
        if loop:
            job.block(other, MIB, step * SECOND // 10 + 1, step * SECOND // 10 + 2)
    assert len(findings(job)) == expected


@pytest.mark.parametrize(("function", "expected"), [("__init__", 0), ("forward", 1)])
def test_layers_of_one_size_from_a_constructor_are_a_model_being_built(function, expected):
    job = with_series(RAMP)
    layer = job.stack(9, filename="/env/site-packages/linear.py", function=function, parent=1)
    for step in range(100):
        job.block(layer, MIB, step * SECOND // 10)
    assert len(findings(job)) == expected


def test_a_finding_that_workers_share_appears_once():
    (finding,) = findings(with_series(RAMP, pid=1), with_series([2 * size for size in RAMP], pid=2))
    assert (finding["pids"], finding["bytes"]) == ([2, 1], 198 * MIB)


def with_pool(stretches, device=0):
    job = Builder(("host", "interpreter:0"))
    job.pool(stretches, device)
    return job


@pytest.mark.parametrize("device", [0, 1])
def test_a_pool_of_small_gaps_is_found(device):
    (finding,) = findings(with_pool([("block", MIB), ("cached", 3 * MIB)] * 11, device))
    assert (finding["kind"], finding["bytes"]) == ("fragmented_pool", 30 * MIB)
    assert finding["numbers"] == {"used_bytes": 11 * MIB, "gaps": 10, "largest_gap_bytes": 3 * MIB}


@pytest.mark.parametrize(
    "stretches",
    [
        pytest.param([("block", MIB), ("cached", 90 * MIB), ("block", MIB)], id="one large gap"),
        pytest.param([("block", 4 * MIB), ("cached", 3 * MIB)] * 20, id="mostly in use"),
        pytest.param([("block", MIB), ("unused", 3 * MIB)] * 20, id="given back"),
        pytest.param([("block", KIB), ("cached", 9 * KIB)] * 20, id="too little"),
        pytest.param([("cached", MIB)] * 50, id="all free"),
    ],
)
def test_other_pools_are_not_fragmented(stretches):
    assert findings(with_pool(stretches)) == []


@pytest.mark.parametrize(
    ("count", "each", "found"), [(100, 64 * KIB, True), (99, 8, False), (500, 65 * KIB, False)]
)
def test_transfers_must_be_both_many_and_tiny(count, each, found):
    job = Builder()
    for share in (50, count - 50):  # Two stacks of one line.
        job.routes.append(Route(job.stack(3), "host", "interpreter:0", share, share * each, SECOND))
    rows = [(row["kind"], row["device"], row["bytes"], row["numbers"]) for row in findings(job)]
    expected = ("tiny_transfers", "interpreter:0", count * each, {"count": count, "seconds": 2.0})
    assert rows == ([expected] if found else [])
