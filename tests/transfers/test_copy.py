import numpy as np
import pytest
from copy_reference import check_copy

import mxstore as mxs


@pytest.mark.parametrize("shape", [(), (1,), (3,), (2, 1), (1, 2, 3), (1, 1, 1, 3)])
def test_a_source_is_broadcast_as_by_numpy(shape):
    check_copy(np.zeros((2, 3)), np.arange(1.0, np.prod(shape) + 1).reshape(shape))


def test_any_writable_buffer_can_be_filled_from_a_list():
    target = bytearray(3)
    mxs.copy(target, [1, 2, 3])
    assert target == b"\1\2\3"


@pytest.mark.parametrize(
    ("src", "error", "cause"),
    [
        (np.ones((3, 2)), ValueError, r"\(3, 2\) into shape \(2, 3\)"),
        (np.ones((2, 2, 3)), ValueError, r"\(2, 2, 3\) into shape \(2, 3\)"),
        (np.ones((1, 4, 3)), ValueError, r"\(1, 4, 3\) into shape \(2, 3\)"),
        (np.ones((0, 3)), ValueError, "cannot copy shape"),
        (np.ones((2, 3), object), TypeError, "not numeric"),
        (np.full((2, 3), "1"), TypeError, "not numeric"),
    ],
)
def test_a_bad_source_raises_before_any_byte_is_written(src, error, cause):
    dst = np.zeros((2, 3))
    with pytest.raises(error, match=cause):
        mxs.copy(dst, src)
    assert not dst.any()


@pytest.mark.parametrize(
    ("dst", "error", "cause"),
    [
        (bytes(3), ValueError, "read-only"),
        (np.broadcast_to(np.zeros(1), 3), ValueError, "read-only"),
        ([0, 0, 0], ValueError, "list"),
        (np.zeros(3, object), TypeError, "not numeric"),
    ],
)
def test_a_destination_that_cannot_take_numbers_is_refused(dst, error, cause):
    with pytest.raises(error, match=cause):
        mxs.copy(dst, np.ones(3))
    assert not any(dst)
