"""The pretrained models that the benchmarks use."""

from __future__ import annotations

from pathlib import Path

DISTILGPT2 = "distilbert/distilgpt2"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
RESNET50 = "microsoft/resnet-50"


def model_folder(model: str) -> Path:
    """Returns the folder with config.json and model.safetensors, downloading them if need be."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    for filename in ("config.json", "model.safetensors"):
        cached = try_to_load_from_cache(model, filename)
        path = cached if isinstance(cached, str) else hf_hub_download(model, filename)
    return Path(path).parent
