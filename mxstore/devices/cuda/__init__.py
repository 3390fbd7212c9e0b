"""NVIDIA GPUs, through the driver API. Nothing here is imported until one is asked for."""
