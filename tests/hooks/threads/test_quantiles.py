"""Medians and quantiles skip most of `partition`'s work, but only where no program could tell."""

import ctypes
import functools
import platform

import numpy as np
import pytest
from numpy_calls import compare, threaded

from mxstore.hooks.numpy.threads.sharing import calls_taken, set_policy

VALUES = np.random.default_rng(0).standard_normal(300_000)
WORDS = VALUES.view("u8")
SHAPES = [(300_000,), (6, 50_000), (30, 10_000), (100, 3000), (60_000, 5)]
LEVELS = [0, 0.001, 0.25, 0.5, 0.999, 1]
DENORMALS_ARE_ZERO = 0x40
OTHER_NAN = np.uint64(0x7FF8000000000123).view("f8")

DECIDED = {
    "both signs": VALUES,
    "rising": np.sort(VALUES),
    "constant": np.full(300_000, 2.5),
    "close together": 1 + VALUES * 1e-15,
    "subnormal": VALUES * 1e-310,
    "infinite ends": np.where(abs(VALUES) > 3, VALUES * np.inf, VALUES),
    "one kind of zero": np.maximum(VALUES - 2, 0),
    "one kind of NaN": np.where(VALUES > 2, np.nan, VALUES),
    "negative NaNs": np.where(VALUES > 1, -np.nan, VALUES),
    "a fill value": np.where(VALUES > 3, -1e300, 1 + VALUES * 1e-9),
    "fill values at every scale": np.where(VALUES > 3, 1 + 2.0 ** -(WORDS % 40).astype(int), 1.0),
    "mostly the middle value": np.where(abs(VALUES) < 1, 0.25, VALUES),
    "halves": VALUES.astype("f2") + np.float16(9),
    "singles": VALUES.astype("f4"),
    **{dtype: WORDS.view(dtype)[:300_000] for dtype in ("i1", "u1", "i2", "u2", "i4", "u4", "i8")},
    "u8": WORDS,
}
UNDECIDED = {
    "two kinds of zero": np.where(abs(VALUES) < 1, VALUES * 0, VALUES),
    "two kinds of NaN": np.where(abs(VALUES) > 1, np.where(VALUES > 0, np.nan, OTHER_NAN), VALUES),
    "NaNs of both signs": np.where(abs(VALUES) > 1, np.copysign(np.nan, VALUES), VALUES),
}


def partitions_taken(function, array, *arguments, **options):
    """With a threshold that leaves all the other calls on the way to NumPy."""
    with threaded(large=48 * array.size):
        before = calls_taken()
        function(array, *arguments, **options)
        return calls_taken() - before


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("name", DECIDED | UNDECIDED)
def test_quantiles_go_as_they_do_without_threads(name, shape):
    array, options = (DECIDED | UNDECIDED)[name].reshape(shape), {"axis": -1, "method": "lower"}
    compare(lambda rng: (np.quantile, [array, LEVELS], options), range(2))
    compare(lambda rng: (np.median, [np.asfortranarray(array), -1], {}), range(2))
    if shape[-1] > 5:  # Some lanes of five are free of ties.
        assert partitions_taken(np.median, array, -1) == (name in DECIDED)


def test_lanes_with_ties_are_left_to_numpy_among_the_others():
    array = VALUES.reshape(30, 100, 100).copy()
    array[:, ::2] = UNDECIDED["two kinds of zero"].reshape(30, 100, 100)[:, ::2]
    options = {"axis": 0, "method": "lower"}
    compare(lambda rng: (np.quantile, [array, LEVELS], options), range(2))
    assert partitions_taken(np.median, array, 0) == 1


def test_quantiles_that_would_gather_most_of_a_lane_are_left_to_numpy():
    levels = np.linspace(0, 1, 2000)
    compare(lambda rng: (np.quantile, [VALUES, levels], {}), range(2))
    assert partitions_taken(np.quantile, VALUES, levels) == 0


@pytest.mark.parametrize(
    "call",
    [
        lambda array: array.partition([5, 9]),
        lambda array: np.partition(array, [5, 9]),
        lambda array: np.median(array, overwrite_input=True),
        lambda array: np.nanquantile(array, 0.5, overwrite_input=1),
        lambda array: np.apply_along_axis(np.median, 0, array, overwrite_input=True),
    ],
)
def test_an_array_that_the_program_can_see_is_partitioned_by_numpy(call):
    compare(lambda rng: (call, [VALUES.copy()], {}), range(1))
    assert partitions_taken(call, VALUES.copy()) == 0


def test_a_partition_by_the_programs_own_code_inside_a_median_is_numpys():
    class Lazy:
        def __array__(self, dtype=None, copy=None):
            self.made = np.partition(VALUES, [5, 9])
            return self.made

    with threaded():
        np.median(lazy := Lazy())
    assert lazy.made.tobytes() == np.partition(VALUES, [5, 9]).tobytes()
    Lazy.__array__ = staticmethod(functools.partial(np.partition, VALUES, [5, 9]))  # No frame.
    compare(lambda rng: (np.median, [Lazy()], {}), range(1))


def test_the_copy_that_nanmedian_has_median_overwrite_is_taken():
    array = DECIDED["one kind of NaN"]
    assert partitions_taken(np.nanmedian, array) == 1
    assert partitions_taken(np.nanmedian, array.copy(), overwrite_input=True) == 0


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it sets a bit of that processor's")
def test_where_subnormals_count_as_zero_numpy_orders_them():
    libm, usual = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
    libm.fegetenv(usual)
    array, options = DECIDED["subnormal"], {"method": "lower"}
    libm.fesetenv((ctypes.c_uint32 * 8)(*usual[:7], usual[7] | DENORMALS_ARE_ZERO))
    try:
        compare(lambda rng: (np.quantile, [array, LEVELS], options), range(1))
    finally:
        libm.fesetenv(usual)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("both signs", 1), ("u1", 1), ("rising", 0), ("constant", 0), ("one kind of zero", 0)],
)
def test_data_that_numpy_is_quick_on_is_left_to_it(name, expected):
    array = DECIDED[name][:20_000]  # Its copy is too small to be taken.
    with threaded(threads=1):
        set_policy()
        before = calls_taken()
        np.median(array)
        assert calls_taken() - before == expected
