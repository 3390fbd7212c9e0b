import gc

import pytest
import simulated_cuda


@pytest.fixture
def gpu():
    gc.collect()
    return simulated_cuda.gpu()
