"""`mxstore run` with PyTorch and joblib."""

import subprocess
import sys
import textwrap

import pytest

# mxstore is imported only after the allocation, so that nothing but `run` can have hooked it.
PROBE = """
def on_pool(make):
    held = make(8 << 20)
    import mxstore
    with_it = mxstore.stats().bytes_in_use
    del held
    return with_it - mxstore.stats().bytes_in_use >= 8 << 20
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "probe.py").write_text(PROBE)

    def run(source, *options, status=0):
        (tmp_path / "job.py").write_text(textwrap.dedent(source))
        result = subprocess.run(
            [sys.executable, "-m", "mxstore", "run", *options, "job.py"],
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert result.returncode == status, result.stderr
        return result

    return run


@pytest.mark.parametrize("imports", ["torch, numpy", "numpy, torch", "mxstore, torch, numpy"])
def test_pytorch_is_hooked_when_the_program_imports_it(run, imports):
    result = run(f"""
        import {imports}, probe
        print(probe.on_pool(torch.ones), probe.on_pool(numpy.ones))
    """)
    assert (result.stdout, result.stderr) == ("True True\n", "")


def test_a_numpy_program_does_not_get_pytorch(run):
    assert run("import numpy, sys; print('torch' in sys.modules)").stdout == "False\n"


def test_the_limit_covers_pytorch(run):
    source = """\
        import torch
        small = torch.ones(1 << 20)
        large = torch.ones(64 << 20)
    """
    errors = run(source, "--limit", "32MiB", status=1).stderr
    assert 'job.py", line 3' in errors
    assert "32.0 MiB" in errors


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_dataloader_workers_are_on_the_pool(run, method):
    result = run(f"""
        import numpy, probe, torch
        from torch.utils.data import DataLoader, Dataset, get_worker_info

        class Probes(Dataset):
            def __len__(self):
                return 2

            def __getitem__(self, index):
                hooked = probe.on_pool(torch.ones), probe.on_pool(numpy.ones)
                return torch.tensor([get_worker_info().id, *hooked])

        if __name__ == "__main__":
            loader = DataLoader(Probes(), num_workers=2, multiprocessing_context={method!r})
            print(torch.cat(list(loader)).tolist())
    """)
    assert result.stdout == "[[0, 1, 1], [1, 1, 1]]\n"


def test_joblib_workers_have_the_pool_and_the_limit(run):
    source = """
        import os, joblib, numpy, probe

        def work(parent):
            try:
                numpy.ones(256 << 20, "u1")
            except MemoryError:
                return os.getpid() != parent and probe.on_pool(numpy.ones)

        print(joblib.Parallel(n_jobs=2)(joblib.delayed(work)(os.getpid()) for _ in range(4)))
    """
    result = run(source, "--limit", "128MiB")
    assert (result.stdout, result.stderr) == ("[True, True, True, True]\n", "")
