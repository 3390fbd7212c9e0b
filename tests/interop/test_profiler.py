import importlib
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from source_lines import held

import mxstore as mxs


@pytest.fixture
def torch():
    return importlib.import_module("torch")


def test_tensors_get_the_users_line_through_pytorchs_own_frames(torch):
    layer, batch = torch.nn.Linear(64, 32), torch.ones(10, 64)
    with mxs.profile() as p, torch.no_grad():
        _output = layer(batch)
        _array = np.empty(100)
    assert held(p.live()) == {"_output = layer(batch)": 10 * 32 * 4, "_array = np.empty(100)": 800}
    assert p.live().sites[0].stack[-1].filename == torch.nn.modules.linear.__file__


def test_gradients_belong_to_the_backward_call(torch):
    weights = torch.ones(1000, requires_grad=True)
    loss = (weights * weights).sum()
    with mxs.profile() as p:
        loss.backward()
    assert held(p.live()) == {"loss.backward()": 4000}


def test_tensors_made_without_the_gil_on_several_threads_are_all_counted(torch):
    def work(_):
        return [torch.zeros(100) for _ in range(500)]

    with mxs.profile() as p, ThreadPoolExecutor(3) as threads:
        _kept = list(threads.map(work, range(3)))
    assert held(p.live()) == {"return [torch.zeros(100) for _ in range(500)]": 3 * 500 * 400}


def test_memory_shared_between_libraries_is_counted_once(torch):
    with mxs.profile() as p:
        _kept = torch.from_numpy(np.empty(100)), torch.empty(100).numpy()
    assert p.peak().nbytes == 800 + 400


def test_arrows_memory_is_admitted_and_blamed_on_no_other_line(run_python, tmp_path):
    pandas = importlib.import_module("pandas")
    table = pandas.DataFrame({"text": [f"{row:0200}" for row in range(400_000)]})
    table.to_parquet(tmp_path / "table.parquet", row_group_size=50_000)
    process = run_python(f"""
        import collections, json, time, mxstore, numpy, pandas, pyarrow.dataset, pyarrow.parquet
        with mxstore.profile() as p:
            table = pandas.read_parquet({str(tmp_path / "table.parquet")!r})
            time.sleep(0.2)
            array = numpy.ones(1 << 20)
        growth, recording = collections.Counter(), p.recording
        for stack, nbytes in recording.growth:
            growth[recording.site_of(stack).line if stack >= 0 else 0] += nbytes
        print(json.dumps([p.peak().nbytes, p.peak().rss - recording.process.start_rss, growth]))
    """)
    tensors, resident, growth = json.loads(process.stdout)
    assert tensors < 16 << 20 and resident > 80_000_000
    assert sum(growth.values()) > 60_000_000
    assert {line for line, nbytes in growth.items() if nbytes > 8 << 20} <= {"0", "4"}
