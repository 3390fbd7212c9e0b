"""Hands tensors to other libraries: the same memory where they can take it, and else a copy."""

from __future__ import annotations

import importlib
import inspect
import itertools
import traceback
from typing import Any

from mxstore.devices.device import Device
from mxstore.dtypes import is_extension, native
from mxstore.errors import DeviceError, SharingError
from mxstore.tensors import dlpack
from mxstore.tensors.tensor import Tensor, await_export

HOST = (dlpack.CPU, 0)
CALLERS = 8  # How far up the consumer is looked for, past wrappers that pass its call on.
JAX_ALIGNMENT = 64


def dlpack_device(device: Device) -> tuple[int, int]:
    return HOST if device.is_host else (dlpack.EXTENSION, device.index)


def to_dlpack(
    tensor: Tensor, stream: Any, max_version: Any, dl_device: Any, copy: bool | None
) -> object:
    own = dlpack_device(tensor.device)
    place = own if dl_device is None else (int(dl_device[0]), int(dl_device[1]))
    if place != HOST:
        raise BufferError(
            f"cannot export memory of {tensor.device} as DLPack's device {place}: "
            "call .to('host') on the tensor first, or ask for dl_device=(1, 0)"
        )
    element = dlpack.ELEMENTS.get(tensor.dtype.name)
    if element is None:
        raise BufferError(f"DLPack has no type for {tensor.dtype.name}: cast it first")
    if stream is not None:
        raise SharingError(f"memory on the CPU is exported to no stream, but got {stream!r}")
    if place != own:
        obstacle: str | None = f"is on {tensor.device}"
    elif _is_asked_by_torch():  # It checks nothing, and aborts or writes.
        obstacle = _obstacle_for_torch(tensor)
    else:
        obstacle = _obstacle_for_dlpack(tensor)
    given = _shared_or_copied(tensor, "DLPack's consumer", obstacle, copy, place != own)
    versioned = max_version is not None and max_version[0] >= 1
    if given.readonly and not versioned:
        raise BufferError(
            "a legacy DLPack capsule cannot say that this tensor is read-only: pass "
            "max_version=(1, 0) or copy=True, or use .jax() or .torch()"
        )
    await_export(given)
    copied = given is not tensor
    return dlpack.make_capsule(given, place, element, versioned=versioned, copied=copied)


def to_torch(tensor: Tensor, copy: bool | None) -> Any:
    _require_host(tensor)
    name = tensor.dtype.name
    torch = importlib.import_module("torch")
    if name not in dlpack.ELEMENTS or not hasattr(torch, name):
        raise TypeError(f"PyTorch has no {name}: cast it first, with .to(dtype=...)")
    given = _shared_or_copied(tensor, "PyTorch", _obstacle_for_torch(tensor), copy)
    if not is_extension(tensor.dtype):
        return torch.from_dlpack(_Offer(given, name))
    # Older releases import no float8.
    bits = _Offer(given, f"int{8 * tensor.dtype.itemsize}")
    return torch.from_dlpack(bits).view(getattr(torch, name))


def to_jax(tensor: Tensor, copy: bool | None) -> Any:
    _require_host(tensor)
    dtype = native(tensor.dtype)
    jax = importlib.import_module("jax")
    if dtype.name not in dlpack.ELEMENTS:
        own = _shared_or_copied(tensor, "JAX", f"holds {dtype.name}, which JAX packs", copy, True)
        return jax.device_put(own.numpy(), jax.local_devices(backend="cpu")[0])
    narrowed = jax.dtypes.canonicalize_dtype(dtype)
    if narrowed != dtype:
        obstacle: str | None = f"holds {dtype}, and jax_enable_x64 is off"
    elif tensor.layout is None:
        obstacle = "has gaps, flips or repeats"
    elif tensor.size and tensor.ptr % JAX_ALIGNMENT:
        obstacle = f"is not aligned to {JAX_ALIGNMENT} bytes"
    else:
        obstacle = _obstacle_for_dlpack(tensor)
    if _needs_copy("JAX", obstacle, copy):
        tensor = tensor.to(dtype=narrowed, layout="C", copy=True)
    return jax.dlpack.from_dlpack(_Offer(tensor, narrowed.name))


class _Offer:
    """Exports a tensor that is known to suit its consumer, in the capsule that every one takes."""

    def __init__(self, tensor: Tensor, dtype_name: str) -> None:
        self._tensor = tensor
        self._element = dlpack.ELEMENTS[dtype_name]

    def __dlpack_device__(self) -> tuple[int, int]:
        return HOST

    def __dlpack__(self, **ignored: object) -> object:
        await_export(self._tensor)
        return dlpack.make_capsule(self._tensor, HOST, self._element, versioned=False)


def _is_asked_by_torch() -> bool:
    frames = itertools.islice(traceback.walk_stack(inspect.currentframe()), CALLERS)
    return any(frame.f_globals.get("__name__") == "torch.utils.dlpack" for frame, _ in frames)


def _require_host(tensor: Tensor) -> None:
    if not tensor.device.is_host:
        raise DeviceError(
            f"this memory is on {tensor.device}, which other libraries cannot read: "
            "call .to('host') on the tensor first"
        )


def _obstacle_for_dlpack(tensor: Tensor) -> str | None:
    if tensor.size == 0:
        return None
    if not tensor.dtype.isnative:
        return "has its bytes swapped"
    if any(stride % tensor.dtype.itemsize for stride in _strides(tensor)):
        return "has strides that are not whole elements"
    return None


def _obstacle_for_torch(tensor: Tensor) -> str | None:
    if tensor.size == 0:
        return None
    if tensor.readonly:
        return "is read-only"
    if any(stride < 0 for stride in _strides(tensor)):
        return "is flipped"
    if tensor.ptr % tensor.dtype.itemsize:
        return "is misaligned"
    return _obstacle_for_dlpack(tensor)


def _strides(tensor: Tensor) -> list[int]:
    return [step for length, step in zip(tensor.shape, tensor.strides, strict=True) if length > 1]


def _needs_copy(consumer: str, obstacle: str | None, copy: bool | None) -> bool:
    if obstacle is not None and copy is not None and not copy:
        raise SharingError(f"copy=False, but {consumer} cannot share a tensor that {obstacle}")
    return obstacle is not None or bool(copy)


def _shared_or_copied(
    tensor: Tensor, consumer: str, obstacle: str | None, copy: bool | None, to_host: bool = False
) -> Tensor:
    if not _needs_copy(consumer, obstacle, copy):
        return tensor
    return tensor.to("host" if to_host else None, dtype=native(tensor.dtype), copy=True)
