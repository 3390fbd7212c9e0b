"""Transfer managers: one for each platform, made on first use by a registered factory."""

from mxstore.devices.managers import (
    TransferManager,
    register,
    registered,
    transfer_manager,
    unregister,
)
from mxstore.platforms.generic import GenericTransferManager
from mxstore.platforms.interpreter import InterpreterTransferManager
from mxstore.platforms.shape import Shape
from mxstore.platforms.shaped_buffer import ShapedBuffer

__all__ = [
    "GenericTransferManager",
    "InterpreterTransferManager",
    "Shape",
    "ShapedBuffer",
    "TransferManager",
    "register",
    "registered",
    "transfer_manager",
    "unregister",
]
