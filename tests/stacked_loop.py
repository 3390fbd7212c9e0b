"""The meaning of `vectorize`: call the function on each example, then stack."""

import numpy as np

import mxstore as mxs


def loop_then_stack(fn, args, in_axes, out_axis=0):
    """Returns a list of stacked results. An empty batch takes its shapes from a row of zeros."""
    moved = [
        a if at is None else np.moveaxis(a, at, 0) for a, at in zip(args, in_axes, strict=True)
    ]
    pairs = list(zip(moved, in_axes, strict=True))
    size = next(len(a) for a, at in pairs if at is not None)
    if size == 0:
        pairs = [(a if at is None else np.zeros((1, *a.shape[1:]), a.dtype), at) for a, at in pairs]
    rows = [
        as_list(fn(*(a if at is None else a[row].copy() for a, at in pairs)))
        for row in range(size or 1)
    ]
    return [np.moveaxis(np.stack(column)[:size], 0, out_axis) for column in zip(*rows, strict=True)]


def as_list(result):
    return list(result) if isinstance(result, (tuple, list)) else [result]


def assert_like_loop(fn, *args, in_axes=None, out_axis=0, strict=True):
    in_axes = in_axes or (0,) * len(args)
    before = [np.copy(arg) for arg in args]
    with np.errstate(all="ignore"):
        expected = loop_then_stack(fn, args, in_axes, out_axis)
        found = as_list(mxs.vectorize(fn, in_axes, out_axis, strict=strict)(*args))
    for result, wanted in zip(found, expected, strict=True):
        assert (type(result), result.shape, result.dtype) == (
            np.ndarray,
            wanted.shape,
            wanted.dtype,
        )
        if wanted.dtype.kind in "biu":
            np.testing.assert_array_equal(result, wanted)
        else:
            tolerance = 1e-2 if wanted.itemsize == 2 else 2e-5
            pair = result.astype(complex), wanted.astype(complex)
            np.testing.assert_allclose(*pair, rtol=tolerance, atol=tolerance)
    for arg, original in zip(args, before, strict=True):
        np.testing.assert_array_equal(arg, original)
