"""Tensors on the memory of DLPack and CUDA array exporters."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

from mxstore.devices.device import Device, device
from mxstore.dtypes import as_dtype, is_extension
from mxstore.errors import SharingError
from mxstore.tensors import dlpack
from mxstore.tensors.layouts import as_shape
from mxstore.tensors.tensor import Tensor

_REACHABLE = (dlpack.CPU, dlpack.PINNED, dlpack.CUDA, dlpack.MANAGED)


def from_dlpack(exporter: Any, must_share: bool) -> Tensor:
    torch = sys.modules.get("torch")
    if isinstance(exporter, getattr(torch, "Tensor", ())):
        return _from_torch(torch, exporter, must_share)
    return from_capsule(_capsule_of(exporter, must_share))


def from_capsule(capsule: object) -> Tensor:
    return dlpack.open_capsule(capsule, _device_of)


def from_cuda_array(exporter: Any) -> Tensor:
    from mxstore.devices.cuda.device import device_at

    interface = exporter.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise BufferError("a tensor has no mask: fill the masked elements first")
    ptr, readonly = interface["data"]
    dtype, shape = as_dtype(interface["typestr"]), as_shape(interface["shape"])
    # Its `stream` needs no wait: each use of borrowed memory follows all work on the GPU.
    strides = interface.get("strides")
    return dlpack.tensor_at(exporter, ptr or 0, dtype, shape, strides, device_at(ptr), readonly)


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
    with torch.cuda.device_of(tensor) if tensor.is_cuda else contextlib.nullcontext():
        capsule = _capsule_of(tensor, must_share)
    return dlpack.open_capsule(capsule, _device_of, dtype=dtype, legacy_is_writable=True)


def _capsule_of(exporter: Any, must_share: bool) -> object:
    request: dict[str, object] = {"max_version": dlpack.VERSION}
    if must_share:
        request["copy"] = False
    with contextlib.suppress(Exception):  # NumPy never asks, so some exporters cannot say.
        if exporter.__dlpack_device__()[0] not in _REACHABLE:
            request["dl_device"] = (dlpack.CPU, 0)
    try:
        return exporter.__dlpack__(**request)
    except TypeError:  # It is older than those keywords.
        return exporter.__dlpack__()


def _device_of(kind: int, index: int) -> Device:
    if kind in (dlpack.CPU, dlpack.PINNED):
        return device("host")
    if kind in (dlpack.CUDA, dlpack.MANAGED):
        return device(f"cuda:{index}")
    raise BufferError(f"cannot reach DLPack's device type {kind}: move the array to the CPU first")
