"""The kernels that stand in for NumPy's sums and SciPy's filters, on other processors."""

import functools
import itertools

import numpy as np
import pytest
from cast_reference import KERNEL_TYPES

floats = pytest.mark.parametrize("dtype", ["f4", "f8"])


def values(shape, dtype="f8"):
    return np.random.default_rng(0).normal(size=shape).astype(dtype)


def written(run_kernel, kernel, dst, src, counts, **call):
    """Returns what became of `dst`, having checked that `src` is as it was."""
    memory = np.concatenate([dst.ravel().view("u1"), src.ravel().view("u1")])
    after = run_kernel(kernel, memory, (0, dst.nbytes), counts, **call)
    assert after[dst.nbytes :].tobytes() == src.tobytes()
    return after[: dst.nbytes].view(dst.dtype).reshape(dst.shape)


def reduced(run_kernel, kernel, matrix, dtype):
    dst = np.zeros(matrix.shape[kernel == "sum_columns"], dtype)
    call = {"indices": [KERNEL_TYPES.index(each.dtype) for each in (matrix, dst)]}
    call["strides"] = 0, matrix.strides[0]
    return written(run_kernel, kernel, dst, matrix, matrix.shape, **call).tolist()


@floats
@pytest.mark.parametrize("columns", [2, 7, 8, 23, 128, 129, 263, 1000])
def test_rows_and_columns_reduce_as_in_numpy(run_kernel, dtype, columns):
    matrix = values((11, columns), dtype)
    for kernel, given, expected in [
        ("sum_rows", matrix, matrix.sum(1)),
        ("max_rows", matrix, matrix.max(1)),
        ("min_rows", matrix, matrix.min(1)),
        ("sum_rows", matrix > 0, (matrix > 0).sum(1)),
        ("sum_columns", matrix, matrix.sum(0)),
        ("sum_columns", matrix, matrix.sum(0, "f8")),
        ("sum_columns", matrix > 0, (matrix > 0).sum(0)),
    ]:
        assert reduced(run_kernel, kernel, given, expected.dtype) == expected.tolist(), kernel


@floats
@pytest.mark.parametrize("kernel", ["sum_rows", "max_rows", "min_rows"])
@pytest.mark.parametrize("nan", [np.nan, -np.nan])
def test_a_reduction_stops_at_a_row_with_a_nan(run_kernel, dtype, kernel, nan):
    matrix = values((4, 300), dtype)
    matrix[2, 77] = nan
    assert [each != 0 for each in reduced(run_kernel, kernel, matrix, dtype)] == [1, 1, 0, 0]


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_a_nan_is_found_anywhere_and_an_infinity_is_none(run_kernel, dtype):
    call = {"indices": (np.dtype(dtype).itemsize.bit_length() - 1, 0)}
    for place, value in itertools.product([0, 70, 130], [np.nan, -np.nan, np.inf, -np.inf]):
        items = values(131, dtype)
        items[place] = value
        found = written(run_kernel, "has_nan", np.zeros(1, bool), items, [131], **call)
        assert found[0] == np.isnan(value)


@pytest.mark.parametrize("lanes", [1, 3, 16, 21])
def test_filters_round_each_product_and_each_sum_in_turn(run_kernel, lanes):
    length, weights = 53, values(5)
    items = values((length + 4, lanes))
    taps = [items[tap : tap + length] for tap in range(5)]
    terms = {0: [taps[tap] * weights[tap] for tap in (4, 0, 1, 2, 3)]}
    for parity in (1, -1):
        pairs = [(taps[tap] + parity * taps[4 - tap]) * weights[tap] for tap in (0, 1)]
        terms[parity] = [taps[2] * weights[2], *pairs]
    for parity, each in terms.items():
        found = written(
            run_kernel, "correlate", items, weights, (length, lanes), indices=(5, parity)
        )
        assert np.array_equal(found[:length], functools.reduce(np.add, each))
    sums = np.vstack([functools.reduce(np.add, items[:5]), items[5:] - items[:-5]]).cumsum(0)
    found = written(run_kernel, "moving_mean", items, weights, (length, lanes), indices=(5, 0))
    assert np.array_equal(found[:length], sums / 5)
