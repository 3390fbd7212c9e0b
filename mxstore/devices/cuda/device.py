"""A GPU as a device."""

from __future__ import annotations

import functools

from mxstore.allocators.pool import PoolAllocator
from mxstore.devices.cuda import driver
from mxstore.devices.cuda.driver import call
from mxstore.devices.cuda.lanes import SLOT_BYTES, SLOTS, Lanes
from mxstore.devices.cuda.memory import DeviceMemory, PinnedMemory
from mxstore.devices.cuda.streams import CudaStream
from mxstore.devices.device import Device, set_numbered_factory
from mxstore.errors import NoDeviceError
from mxstore.system.forks import call_in_forked_child

PLATFORM = "cuda"


class CudaDevice(Device):
    """A GPU. `mxstore.device("cuda")` is the first, and "cuda:1" the second."""

    def __init__(self, index: int) -> None:
        self._context = driver.Context(index)
        pinned = PinnedMemory(self._context)
        self._lanes = Lanes(self._context, pinned)
        # For those who can put their bytes straight into pinned memory, as a file's reader does.
        self._staging = PoolAllocator(pinned, max_cached=SLOTS * SLOT_BYTES)
        self._loans_settled = 0  # See tensors/block.pxd.
        memory = DeviceMemory(f"{PLATFORM}:{index}", self._context, self._unpin)
        super().__init__(PLATFORM, index, memory, addressable=False)

    @property
    def model(self) -> str:
        """The card's name, as the driver gives it."""
        return driver.gpu_model(self.index)

    def stream(self) -> CudaStream:
        """Returns a new stream, with a CUDA stream of its own."""
        return CudaStream(self, self._context)

    def synchronize(self) -> None:
        """Waits for all work on the GPU, other libraries' included. Raises DeviceError."""
        super().synchronize()
        self._context.await_all()

    def copy_bytes(self, dst: int, src: int, nbytes: int, *, to_device: bool) -> None:
        self._context.await_all()  # A bare address does not tell whether it was lent.
        self._lanes.run(lambda lane: call("cuMemcpyAsync", dst, src, nbytes, lane.stream))

    def _clear(self, ptr: int, nbytes: int) -> None:
        self._lanes.run(lambda lane: call("cuMemsetD8Async", ptr, 0, nbytes, lane.stream))

    def _await_borrowers(self, stream: int | None) -> None:
        self._context.await_all(stream)

    def _unpin(self) -> None:
        self._lanes.trim()
        self._staging.trim()


def open_device(index: int) -> CudaDevice:
    """Raises NoDeviceError, which says why, if there is no such GPU to use."""
    driver.start()
    count = call("cuDeviceGetCount")
    if index >= count:
        raise NoDeviceError(f"there is no {PLATFORM}:{index}: this process can see {count} GPU(s)")
    return _opened(index)


def device_at(ptr: int) -> CudaDevice:
    """The GPU whose memory `ptr` lies in."""
    driver.start()
    index = driver.pointer_attribute("DEVICE_ORDINAL", ptr) if ptr else 0
    if index is None:  # The driver may want a context, but making one costs memory on GPU 0.
        with open_device(0)._context:
            index = driver.pointer_attribute("DEVICE_ORDINAL", ptr)
    if index is None:
        raise ValueError(f"CUDA knows no memory at {ptr:#x}")
    return open_device(index)


_opened = functools.cache(CudaDevice)
_offer = functools.partial(set_numbered_factory, PLATFORM, open_device)
_offer()
call_in_forked_child(_offer)  # Names are looked up afresh, and so refused.
