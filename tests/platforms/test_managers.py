import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from staged_device import DistantAllocator

import mxstore as mxs
from mxstore.allocators import SystemAllocator
from mxstore.devices.device import living_devices
from mxstore.platforms import (
    GenericTransferManager,
    InterpreterTransferManager,
    register,
    registered,
    transfer_manager,
)


def test_the_interpreters_manager_is_the_generic_one_with_the_hosts_pointer_size():
    manager = transfer_manager("interpreter")
    assert type(manager) is InterpreterTransferManager
    assert isinstance(manager, GenericTransferManager)
    assert manager.platform == "interpreter"
    assert manager.pointer_size == ctypes.sizeof(ctypes.c_void_p)


def test_one_manager_is_made_on_first_use_however_many_threads_ask():
    made = []

    def factory():
        made.append(GenericTransferManager("toy", 4))
        return made[-1]

    with register("toy", factory), ThreadPoolExecutor(4) as threads:
        assert "toy" in registered() and made == []
        assert list(set(threads.map(transfer_manager, ["toy"] * 50))) == made
    assert "toy" not in registered()


def test_a_factory_that_fails_is_tried_again():
    answers = [GenericTransferManager("toy", 4), "no manager"]
    with register("toy", answers.pop):
        with pytest.raises(TypeError, match="not a TransferManager"):
            transfer_manager("toy")
        assert transfer_manager("toy").pointer_size == 4


def toy_manager():
    return GenericTransferManager("toy", 8)


def toy_device():
    return mxs.Device("toy", 0, DistantAllocator(memory_space="toy:0"), addressable=False)


def test_a_platforms_device_goes_with_it():
    register("toy", toy_manager, device=toy_device)
    assert mxs.device("toy").name == "toy:0"
    mxs.platforms.unregister("toy")
    with pytest.raises(LookupError, match="unknown device 'toy'"):
        mxs.device("toy")


def test_undoing_a_replacement_brings_the_same_device_back():
    with register("toy", toy_manager, device=toy_device):
        first = mxs.device("toy")
        with register("toy", toy_manager, replace=True):
            assert mxs.device("toy") is first
        with register("toy", toy_manager, device=toy_device, replace=True):
            second = mxs.device("toy")
            assert second is not first
        assert mxs.device("toy") is mxs.device("toy:0") is first
        assert first in living_devices() and second not in living_devices()


def test_a_duplicate_names_the_earlier_factory():
    with pytest.raises(ValueError, match=r"already registered.*InterpreterTransferManager"):
        register("interpreter", object)


def test_an_unknown_platform_lists_the_known_ones():
    with pytest.raises(LookupError, match=r"'tpu'.*'interpreter'"):
        transfer_manager("tpu")


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="non-empty"):
        register("", object)
    with pytest.raises(TypeError, match="callable"):
        register("toy", None)
    with pytest.raises(ValueError, match="pointer_size"):
        GenericTransferManager("toy", 0)


def test_to_copy_and_transfer_all_go_through_the_platforms_manager():
    routes = []

    class Recording(InterpreterTransferManager):
        def copy(self, dst, src):
            routes.append((str(src.device), str(dst.device)))
            super().copy(dst, src)

    other = mxs.InterpreterDevice("1MiB")
    with register("interpreter", Recording, replace=True):
        moved = mxs.transfer(np.ones(3), "interpreter").to(other)
        mxs.copy(np.empty(3), moved)
    first, second = "interpreter:0", str(other)
    assert routes == [("host", first), (first, second), (second, "host")]


@pytest.mark.parametrize(
    "export", [np.asarray, mxs.Tensor.numpy, memoryview, lambda dst: np.ndarray(8, "u1", dst)]
)
def test_what_a_failing_manager_exported_is_not_freed_under_it(export):
    kept = []

    class Failing(InterpreterTransferManager):
        def copy(self, dst, src):
            kept.append(export(dst))
            raise ConnectionError

    host = SystemAllocator()
    with (
        register("interpreter", Failing, replace=True),
        mxs.allocators.registry.register("counted", 500, host),
        pytest.raises(ConnectionError),
    ):
        mxs.zeros(8, "u1", "interpreter").to("host")
    in_use = host.stats().bytes_in_use
    kept.clear()
    assert (in_use, host.stats().bytes_in_use) == (8, 0)
