"""`mxstore transfer` on a real checkpoint."""

import os

import pytest
import torch
from huggingface_hub import hf_hub_download
from safetensors import safe_open

import mxstore as mxs
from mxstore.cli import main


@pytest.mark.parametrize("device", ["interpreter", "host"])
def test_distilgpt2_gets_pytorchs_bits_in_little_more_memory_than_its_size(tmp_path, device):
    source = hf_hub_download("distilbert/distilgpt2", "model.safetensors")
    out = tmp_path / "small.safetensors"
    mxs.reset_peak()
    before = mxs.stats().bytes_in_use

    assert main(["transfer", source, "--to", device, "--dtype", "bfloat16", "--out", str(out)]) == 0

    assert 0.5 < (mxs.stats().peak_bytes_in_use - before) / os.path.getsize(source) < 1.2
    with safe_open(source, "pt") as original, safe_open(out, "pt") as result:
        assert result.metadata() == original.metadata()
        names = original.keys()
        assert result.keys() == names != []
        for name in names:
            expected, actual = original.get_tensor(name).bfloat16(), result.get_tensor(name)
            assert actual.dtype == torch.bfloat16
            assert torch.equal(actual.view(torch.int16), expected.view(torch.int16)), name
    out.unlink()  # pytest keeps the folders of its last runs.
