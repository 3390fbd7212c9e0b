"""Transfer managers: one for each platform, made on first use by a registered factory."""

from typing import cast

from mxstore.devices import managers
from mxstore.devices.managers import register, registered, unregister
from mxstore.platforms import interpreter, shared  # noqa: F401  (They register themselves.)
from mxstore.platforms.generic import GenericTransferManager
from mxstore.platforms.interpreter import InterpreterTransferManager
from mxstore.platforms.shape import Shape
from mxstore.platforms.shaped_buffer import ShapedBuffer
from mxstore.platforms.shaped_transfers import TransferManager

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


def transfer_manager(platform: str) -> TransferManager:
    """Returns the platform's one manager, making it on first use, or raises LookupError."""
    return cast(TransferManager, managers.transfer_manager(platform))
