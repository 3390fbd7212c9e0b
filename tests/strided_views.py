"""Each kind of view of an array with three axes, whose shape is at least (2, 3, 4)."""

import pytest

VIEWS = {
    "whole": lambda x: x,
    "transposed": lambda x: x.transpose(2, 0, 1),
    "gapped": lambda x: x[1:, ::2, 1:4],
    "flipped": lambda x: x[::-1, :, ::-2],
    "scalar": lambda x: x[1, 2, 3, ...],
    "empty": lambda x: x[:, :0],
}
views = pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
