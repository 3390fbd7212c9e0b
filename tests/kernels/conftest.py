import pytest

import mxstore as mxs
from mxstore.kernels.dispatch import LEVELS, cap_simd_level, simd_level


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


@pytest.fixture(params=[1, 3], ids="{} threads".format)
def threads(request):
    before = mxs.get_num_threads()
    mxs.set_num_threads(request.param)
    yield
    mxs.set_num_threads(before)
