"""The interpreter's transfer manager."""

from mxstore.devices.interpreter import PLATFORM, make_default
from mxstore.devices.managers import register
from mxstore.platforms.generic import HOST_POINTER_SIZE, GenericTransferManager


class InterpreterTransferManager(GenericTransferManager):
    def __init__(self) -> None:
        super().__init__(PLATFORM, HOST_POINTER_SIZE)


register(PLATFORM, InterpreterTransferManager, device=make_default)
