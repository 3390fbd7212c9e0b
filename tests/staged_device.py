"""A back end whose memory the copy engine cannot address."""

import ctypes
import itertools

from python_allocators import BytearrayAllocator

import mxstore as mxs

PLATFORM = "staged"
DISTANCE = 1 << 47  # From a device address, where nothing is mapped, down to its bytes.

_indices = itertools.count()


class DistantAllocator(BytearrayAllocator):
    def obtain(self, nbytes):
        start, memory = super().obtain(nbytes)
        return start + DISTANCE, memory


class StagedDevice(mxs.Device):
    def __init__(self):
        index = next(_indices)
        memory = DistantAllocator(memory_space=f"{PLATFORM}:{index}")
        super().__init__(PLATFORM, index, memory, addressable=False)
        self.copies = []

    def copy_bytes(self, dst, src, nbytes, *, to_device):
        self.copies.append(("up" if to_device else "down", nbytes))
        if to_device:
            ctypes.memmove(dst - DISTANCE, src, nbytes)
        else:
            ctypes.memmove(dst, src - DISTANCE, nbytes)


def staged_platform():
    """Registers the platform, for a `with` block."""
    return mxs.platforms.register(
        PLATFORM, lambda: mxs.platforms.GenericTransferManager(PLATFORM, 8)
    )
