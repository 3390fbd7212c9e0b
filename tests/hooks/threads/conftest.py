import numpy as np
import pytest
from simd_levels import level  # noqa: F401

from mxstore.hooks.numpy.threads.versions import COMPARED_NUMPY, release_of


def pytest_runtest_setup(item):
    if release_of(np) not in COMPARED_NUMPY and "any_numpy" not in item.name:
        pytest.skip("threads are off for this NumPy")
