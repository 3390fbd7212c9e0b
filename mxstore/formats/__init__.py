"""Tensor files: safetensors and .npy."""
