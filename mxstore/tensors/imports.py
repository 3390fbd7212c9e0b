"""Tensors on the memory of DLPack exporters."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

from mxstore.devices.device import Device, device
from mxstore.dtypes import as_dtype, is_extension
from mxstore.errors import DeviceError, SharingError
from mxstore.tensors import dlpack
from mxstore.tensors.tensor import Tensor

_REACHABLE = (dlpack.CPU, dlpack.PINNED)


def from_dlpack(exporter: Any, must_share: bool) -> Tensor:
    torch = sys.modules.get("torch")
    if isinstance(exporter, getattr(torch, "Tensor", ())):
        return _from_torch(torch, exporter, must_share)
    return from_capsule(_capsule_of(exporter, must_share))


def from_capsule(capsule: object) -> Tensor:
    return dlpack.open_capsule(capsule, _device_of)


def _from_torch(torch: Any, tensor: Any, must_share: bool) -> Tensor:
    tensor = tensor.detach()
    if tensor.is_meta or tensor.is_quantized or tensor.is_nested or tensor.layout != torch.strided:
        raise TypeError(
            "a meta, quantized, nested or sparse torch tensor has no plain elements to take: "
            "load it, or call dequantize() or to_dense() on it first"
        )
    # PyTorch negates and conjugates lazily, and DLPack would hand over the bytes as they lie.
    if tensor.is_neg() or tensor.is_conj():
        if must_share:
            raise SharingError(
                "cannot share the memory of a lazily negated or conjugated torch tensor: "
                "call resolve_neg() and resolve_conj() on it first"
            )
        tensor = tensor.resolve_neg().resolve_conj()
    dtype = as_dtype(tensor.dtype)
    if is_extension(dtype):  # Older releases export no float8.
        tensor = tensor.view(getattr(torch, f"int{8 * dtype.itemsize}"))
    capsule = _capsule_of(tensor, must_share)
    return dlpack.open_capsule(capsule, _device_of, dtype=dtype, legacy_is_writable=True)


def _capsule_of(exporter: Any, must_share: bool) -> object:
    request: dict[str, object] = {"max_version": dlpack.VERSION}
    if must_share:
        request["copy"] = False
    kind, index = dlpack.CPU, 0
    with contextlib.suppress(Exception):  # NumPy never asks, so some exporters cannot say.
        kind, index = exporter.__dlpack_device__()
    if kind not in _REACHABLE:
        _refuse_gpu(kind, index)
        request["dl_device"] = (dlpack.CPU, 0)
    try:
        return exporter.__dlpack__(**request)
    except TypeError:  # It is older than those keywords.
        return exporter.__dlpack__()


def _device_of(kind: int, index: int) -> Device:
    if kind in _REACHABLE:
        return device("host")
    _refuse_gpu(kind, index)
    raise BufferError(f"cannot reach DLPack's device type {kind}: move the array to the CPU first")


def _refuse_gpu(kind: int, index: int) -> None:
    # Programs that came to rely on a copy on the host would break once a back end shares it.
    if kind in (dlpack.CUDA, dlpack.MANAGED):
        raise DeviceError(
            f"this array is on cuda:{index}, and mxstore has no GPU back end: "
            "move it to the CPU first"
        )
