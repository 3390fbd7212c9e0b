"""Each way into the engine refuses a bad copy before it writes."""

import numpy as np
import pytest

import mxstore as mxs


@pytest.fixture(params=["plain", "scaled", "queued"])
def options(request):
    if request.param == "queued":
        return {"stream": mxs.device("interpreter").stream()}
    return {"scale": 2} if request.param == "scaled" else {}


@pytest.mark.parametrize(
    ("dst_shape", "src_shape"),
    [((4, 3), (3, 4)), ((4, 3), (12,)), ((4, 1), (4, 3)), ((3,), (2, 3)), ((3,), (0,)), ((), (2,))],
)
def test_shapes_that_do_not_match_are_both_named(options, dst_shape, src_shape):
    dst = np.zeros(dst_shape)
    with pytest.raises(ValueError) as caught:
        mxs.copy(dst, np.ones(src_shape), **options)
    assert str(dst_shape) in str(caught.value) and str(src_shape) in str(caught.value)
    assert not dst.any()


@pytest.mark.parametrize("src_type", ["f8", "u1", "g"])
def test_a_read_only_destination_is_refused(options, src_type):
    dst = np.zeros(5)
    dst.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        mxs.copy(dst, np.ones(5, src_type), **options)
    assert not dst.any()


@pytest.mark.parametrize("dtype", ["O", "U2", "S8", "T", "V8", "M8[s]", "m8[s]", "i4,i4"])
def test_what_is_not_a_number_is_refused_on_either_side(options, dtype):
    numbers, others = np.ones(5), np.zeros(5, dtype)
    for dst, src in [(numbers, others), (others, numbers), (others, others.copy())]:
        with pytest.raises(TypeError):
            mxs.copy(dst, src, **options)
    assert (numbers == 1).all() and others.tolist() == np.zeros(5, dtype).tolist()
