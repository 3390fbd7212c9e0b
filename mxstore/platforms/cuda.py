"""The transfer manager for GPUs."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mxstore.devices.cuda import lanes
from mxstore.devices.cuda.device import PLATFORM, CudaDevice
from mxstore.devices.cuda.driver import call, pointer_attribute
from mxstore.devices.cuda.lanes import Lane, Slot
from mxstore.devices.cuda.strided import Side, move
from mxstore.devices.managers import Affine, register, transfer_manager
from mxstore.kernels.engine import check_copy, copy_array
from mxstore.platforms.generic import HOST_POINTER_SIZE, GenericTransferManager, same_bytes
from mxstore.tensors.layouts import cut, reach
from mxstore.tensors.tensor import Tensor, array_on, await_borrowers, empty

Array: TypeAlias = NDArray[Any]

UNSTAGED_BYTES = 64 << 10  # The driver copies this much pageable memory as fast as the ring does.
LEAST_PIECE_BYTES = 1 << 20
PIECES = 4  # A copy is cut into at least this many, so that the two sides overlap.
RELAY_BYTES = 64 << 20


class CudaTransferManager(GenericTransferManager):
    """The copy engine changes layout and dtype on the host's side, while the link moves bytes."""

    def __init__(self) -> None:
        super().__init__(PLATFORM, HOST_POINTER_SIZE)

    def copy(self, dst: Tensor, src: Tensor) -> None:
        _copy(dst, src, ())

    def _copy_scaled(self, dst: Tensor, src: Tensor, affine: Affine) -> bool:
        _copy(dst, src, affine)
        return True


class Piece(NamedTuple):
    there: Tensor  # On the GPU.
    here: Array
    affine: Affine | None

    def image(self, slot: Slot) -> Array:
        return np.ndarray(self.there.shape, self.there.dtype, slot.memory)


def _copy(dst: Tensor, src: Tensor, affine: tuple[Array, ...]) -> None:
    check_copy(array_on(dst), array_on(src))
    if dst.size == 0:
        return
    target, source = dst.device, src.device
    if isinstance(target, CudaDevice) and source.addressable:
        _cross(target, dst, src, affine, upward=True)
    elif isinstance(source, CudaDevice) and target.addressable:
        _cross(source, src, dst, affine, upward=False)
    elif (
        isinstance(target, CudaDevice) and target is source and dst.dtype == src.dtype
    ) and not affine:
        _copy_within(target, dst, src)
    else:
        _relay(dst, src, affine)


def _cross(
    gpu: CudaDevice, there: Tensor, here: Tensor, affine: tuple[Array, ...], *, upward: bool
) -> None:
    def work(lane: Lane) -> None:
        nbytes = there.nbytes
        if (
            not affine
            and same_bytes(there, here)
            and (nbytes <= UNSTAGED_BYTES or _is_pinned(here.ptr, nbytes))
        ):
            dst, src = (there, here) if upward else (here, there)
            call("cuMemcpyAsync", dst.ptr, src.ptr, nbytes, lane.stream)
        else:
            (_upload if upward else _download)(gpu, lane, _pieces(there, array_on(here), affine))

    await_borrowers(there)
    gpu._lanes.run(work)


def _upload(gpu: CudaDevice, lane: Lane, pieces: Iterator[Piece]) -> None:
    for piece, slot in zip(pieces, lane.ring(), strict=False):
        image = piece.image(slot)
        call("cuEventSynchronize", slot.event.value)
        copy_array(image, piece.here, piece.affine)
        _move(gpu, lane, _side(piece.there), Side(slot.ptr, image.strides), image)
        call("cuEventRecord", slot.event.value, lane.stream)


def _download(gpu: CudaDevice, lane: Lane, pieces: Iterator[Piece]) -> None:
    in_flight: deque[tuple[Piece, Slot]] = deque()

    def unload_oldest() -> None:
        piece, slot = in_flight.popleft()
        call("cuEventSynchronize", slot.event.value)
        copy_array(piece.here, piece.image(slot), piece.affine)

    for piece, slot in zip(pieces, lane.ring(), strict=False):
        if len(in_flight) == lanes.SLOTS:
            unload_oldest()
        image = piece.image(slot)
        _move(gpu, lane, Side(slot.ptr, image.strides), _side(piece.there), image)
        call("cuEventRecord", slot.event.value, lane.stream)
        in_flight.append((piece, slot))
    while in_flight:
        unload_oldest()


def _move(gpu: CudaDevice, lane: Lane, dst: Side, src: Side, image: Array) -> None:
    if dst.strides == src.strides:  # The workers stand idle while a kernel is planned.
        call("cuMemcpyAsync", dst.ptr, src.ptr, image.nbytes, lane.stream)
    else:
        move(gpu._context, lane.stream, dst, src, image.shape, image.itemsize)


def _pieces(there: Tensor, here: Array, affine: tuple[Array, ...]) -> Iterator[Piece]:
    """Each fits a slot, and follows the last in the GPU's memory."""
    there, here, *values = _in_memory_order(there, here, *affine)
    nbytes = min(max(there.nbytes // PIECES, LEAST_PIECE_BYTES), lanes.SLOT_BYTES)
    for index in cut(there.shape, nbytes // there.dtype.itemsize):
        part = (values[0][index], values[1][index]) if values else None
        yield Piece(there[index], here[index], part)


def _in_memory_order(tensor: Tensor, *others: Any) -> list[Any]:
    """Turns and flips them all alike, so that C order walks up through `tensor`'s memory."""
    strides = tensor.strides
    axes = sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))
    flips = (*(slice(None, None, -1 if stride < 0 else 1) for stride in strides), ...)
    return [each[flips].transpose(axes) for each in (tensor, *others)]


def _copy_within(gpu: CudaDevice, dst: Tensor, src: Tensor) -> None:
    if _overlap(dst, src):
        apart = empty(src.shape, src.dtype, gpu)
        _copy_within(gpu, apart, src)
        src = apart
    await_borrowers(dst)
    await_borrowers(src)
    geometry = _side(dst), _side(src), dst.shape, dst.dtype.itemsize
    gpu._lanes.run(lambda lane: move(gpu._context, lane.stream, *geometry))


def _relay(dst: Tensor, src: Tensor, affine: tuple[Array, ...]) -> None:
    """Through the host: a cast, so that its bits are the engine's, or a copy from a peer."""
    dst, src, *values = _in_memory_order(dst, src, *affine)
    size = dst.size if _overlap(dst, src) else RELAY_BYTES // src.dtype.itemsize
    for index in cut(dst.shape, size):
        between = empty(dst[index].shape, src.dtype)
        transfer_manager(src.device.platform).copy(between, src[index])
        _copy(dst[index], between, tuple(each[index] for each in values))
        del between


def _overlap(first: Tensor, second: Tensor) -> bool:
    (start, end), (other_start, other_end) = _addresses(first), _addresses(second)
    return first.device is second.device and start < other_end and other_start < end


def _addresses(tensor: Tensor) -> tuple[int, int]:
    before, nbytes = reach(tensor.shape, tensor.strides, tensor.dtype.itemsize)
    return tensor.ptr - before, tensor.ptr - before + nbytes


def _side(tensor: Tensor) -> Side:
    return Side(tensor.ptr, tensor.strides)


def _is_pinned(ptr: int, nbytes: int) -> bool:
    start = pointer_attribute("RANGE_START_ADDR", ptr)
    length = start and pointer_attribute("RANGE_SIZE", ptr)
    return bool(start and length and start <= ptr and ptr + nbytes <= start + length)


register(PLATFORM, CudaTransferManager)
