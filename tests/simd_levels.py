"""A fixture for the conftest.py of each folder that tests the kernels."""

import pytest

from mxstore.kernels.levels import LEVELS, cap_simd_level, simd_level


@pytest.fixture(params=LEVELS, scope="module")
def level(request):
    """Runs the test at each SIMD level that this processor has."""
    before = simd_level()
    cap_simd_level(request.param)
    if simd_level() != request.param:
        cap_simd_level(before)
        pytest.skip(f"this processor has no {request.param}")
    yield request.param
    cap_simd_level(before)
