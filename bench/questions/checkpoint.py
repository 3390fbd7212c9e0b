"""How much host memory does it take to move a real checkpoint through a device?"""

from __future__ import annotations

import json
import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_file

from bench import hub
from bench.errors import BenchError
from bench.harness.figures import at_most, duration, ratio
from bench.harness.options import Options
from bench.harness.processes import run_python
from bench.harness.tables import print_heading, print_table
from mxstore.sizes import format_size

CASES = ["distilgpt2"]
ARMS = ["mxstore"]


def require_pytorchs_bits(source: Path, output: Path) -> None:
    originals, results = load_file(source), load_file(output)
    if originals.keys() != results.keys():
        raise BenchError(f"tensors lost or added: {sorted(originals.keys() ^ results.keys())}")
    for name, original in originals.items():
        expected = original.bfloat16() if original.is_floating_point() else original
        result = results[name]
        if (result.dtype, result.shape) != (expected.dtype, expected.shape) or not torch.equal(
            result.flatten().view(torch.uint8), expected.flatten().view(torch.uint8)
        ):
            raise BenchError(f"{name} differs from PyTorch's cast")


def run(options: Options) -> None:
    print_heading(
        "checkpoint",
        "`mxstore transfer model.safetensors --to interpreter --dtype bfloat16 --out FILE` on "
        f"{hub.DISTILGPT2}, in a fresh process. Resident memory includes the simulated device's.",
    )
    source = hub.model_folder(hub.DISTILGPT2) / "model.safetensors"
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "small.safetensors")
        command = ["-m", "bench.children.command", "transfer", str(source)]
        command += ["--to", "interpreter", "--dtype", "bfloat16", "--out", str(output)]
        costs = [json.loads(run_python(command).splitlines()[-1]) for _ in range(options.rounds)]
        require_pytorchs_bits(source, output)
    sizes = [source.stat().st_size] * options.rounds
    host_peak = ratio([cost["host_peak"] for cost in costs], sizes)
    print_table(
        [
            {
                "file": format_size(sizes[0]),
                "host peak_bytes_in_use over file": host_peak,
                "target": at_most(1.2, host_peak.value),
                "peak resident over file": ratio([cost["peak_rss"] for cost in costs], sizes),
                "time": duration([cost["seconds"] for cost in costs]),
                "against PyTorch's cast": "same bits",
            }
        ]
    )
