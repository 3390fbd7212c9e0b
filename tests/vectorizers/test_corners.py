"""Corners of NumPy where a trace could differ from a loop without a word."""

import gc

import numpy as np
import pytest
from stacked_loop import assert_like_loop

import mxstore as mxs
from mxstore.ops.base import OpError
from mxstore.vectorizers.graph import Node

X = np.random.default_rng(0).standard_normal((4, 3, 5)).astype(np.float32)
BYTES = np.arange(12, dtype=np.uint8).reshape(4, 3)


def reshapes_a_scalar(x):
    first = before = x.sum().reshape(())
    second = earlier = x.max().squeeze()
    first += 1
    second += 1
    return first, before, second, earlier


def views_an_array_with_no_axes(x):
    y = np.full_like(x[0, 0], x[0, 1])
    flipped, same = np.flip(y), y.T
    y += 1
    same += 2
    return flipped, same


def conjugates_real_numbers(x):
    y = x * 2
    same = y.conj()
    same += 1
    return y, (x * 1j).conjugate()


def reshapes_by_columns(x):
    return x.ravel("F"), x.reshape(5, -1, order="F"), x.T.flatten("F"), x.reshape(15, order="F")


@pytest.mark.parametrize(
    "fn",
    [reshapes_a_scalar, views_an_array_with_no_axes, conjugates_real_numbers, reshapes_by_columns],
)
def test_it_is_like_a_loop(fn):
    assert_like_loop(fn, X)


@pytest.mark.parametrize("order", "KA")
def test_an_order_that_depends_on_strides_raises(order):
    with pytest.raises(TypeError, match="needs strides"):
        mxs.vectorize(lambda x: x.T.ravel(order))(X)


def test_ints_beyond_the_dtype_are_treated_as_numpy_does():
    def choose(x):
        return np.where(x > 4, x, -1)

    assert_like_loop(lambda x: (x.clip(None, 300), x.clip(-1)), BYTES)
    try:
        choose(BYTES)
    except OverflowError:  # NumPy 2.5 refuses what 2.4 wraps around.
        with pytest.raises(OpError, match="-1 out of bounds for uint8"):
            mxs.vectorize(choose)(BYTES)
    else:
        assert_like_loop(choose, BYTES)


def test_a_list_that_does_not_fit_is_not_assigned():
    def assign(x):
        y = x.copy()
        y[:2] = [1, 300]
        return y

    with pytest.raises(OverflowError):
        mxs.vectorize(assign)(BYTES)


def test_a_callback_sees_its_variables_as_they_were():
    def scale(x):
        for factor in (2, 3):
            x = np.apply_along_axis(lambda row: row * factor, 1, x)  # noqa: B023
        return x

    with pytest.warns(RuntimeWarning, match="apply_along_axis"):
        np.testing.assert_array_equal(mxs.vectorize(scale)(X), X * 2 * 3)


def test_a_replaced_op_that_a_rule_brought_in_is_not_kept():
    class Zero(mxs.ops.HostOp):
        def infer(self, inputs, attrs):
            return {"out": (inputs["x1"].shape[:-1], inputs["x1"].dtype)}

        def compute(self, inputs, outputs, attrs):
            outputs["out"][...] = 0

    rows = X[:3, 0]
    with mxs.ops.register("vecdot", Zero, replace=True):
        mxs.vectorize(np.var)(rows)
    np.testing.assert_allclose(mxs.vectorize(np.var)(rows), rows.var(1), rtol=1e-5)


def test_the_graph_is_gone_while_the_plan_runs():
    class CountNodes(mxs.ops.HostOp):
        def infer(self, inputs, attrs):
            return {"out": ((), int)}

        def compute(self, inputs, outputs, attrs):
            gc.collect()
            nodes = [each for each in gc.get_objects() if type(each) is Node]
            outputs["out"][...] = sum(node.op_type == "count_nodes" for node in nodes)

    batched = mxs.vectorize(lambda x: mxs.ops.run("count_nodes", {"x": x})["out"])
    with mxs.ops.register("count_nodes", CountNodes), pytest.warns(RuntimeWarning):
        assert batched(X[:1]).tolist() == [0]
