import pytest

import mxstore as mxs


@pytest.fixture
def installed():
    mxs.install(torch=False)
    yield
    mxs.uninstall()
