import ctypes
import mmap

import numpy as np
import pytest
from copy_reference import random_array
from simd_levels import level  # noqa: F401

import mxstore as mxs
from mxstore.kernels.plan import stream_from


@pytest.fixture(params=[1, 3], ids="{} threads".format)
def threads(request):
    before = mxs.get_num_threads()
    mxs.set_num_threads(request.param)
    yield
    mxs.set_num_threads(before)


@pytest.fixture
def streamed():
    """Copies of any size take the routes of those that are too large for the cache."""
    before = stream_from(0)
    yield
    stream_from(before)


@pytest.fixture(params=["cached", "streamed"])
def either_route(request):
    if request.param == "streamed":
        request.getfixturevalue("streamed")


def fenced_memory(nbytes):
    """Random bytes with a page on each side that ends the process if it is touched."""
    page = mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, nbytes + 2 * page), np.uint8)
    for fence in (memory[:page], memory[-page:]):
        address = ctypes.c_void_p(fence.ctypes.data)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0
    memory[page:-page] = random_array(nbytes, np.uint8)
    return memory[page:-page]


@pytest.fixture(scope="module")
def fenced_pair():
    return fenced_memory(8 << 20), fenced_memory(8 << 20)
