"""Devices for the tests of shaped buffers, and ways to look at what they hold."""

import numpy as np
import pytest
from staged_device import StagedDevice, staged_platform

import mxstore as mxs

FACTORIES = {
    "host": lambda: mxs.device("host"),
    "interpreter": lambda: mxs.InterpreterDevice("64MiB"),
    "checking": lambda: mxs.InterpreterDevice("64MiB", check=True, ordering="explicit"),
    "staged": StagedDevice,
}


@pytest.fixture(params=FACTORIES, name="device")
def every_device(request):
    with staged_platform():
        yield FACTORIES[request.param]()


def manager_of(device):
    return mxs.platforms.transfer_manager(device.platform)


def bytes_in(buffer):
    return buffer.storage.view(np.uint8, buffer.storage.nbytes).to("host").numpy().tobytes()


def assert_same(actual, expected):
    if isinstance(expected, tuple):
        assert type(actual) is tuple
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    else:
        assert type(actual) is np.ndarray and actual.flags.c_contiguous
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert actual.tobytes() == expected.tobytes()


def assert_round_trip(value, device, shape=None):
    """Returns the buffer that it went through."""
    buffer = manager_of(device).to_device(value, device, shape=shape)
    assert_same(manager_of(device).from_device(buffer), value)
    return buffer
