"""The registry of ops, and where and in what order an op runs."""

import numpy as np
import pytest
from staged_device import StagedDevice, staged_platform

import mxstore as mxs

X = np.arange(6, dtype=np.float32).reshape(2, 3)


class Double(mxs.ops.HostOp):
    def infer(self, inputs, attrs):
        return {"y": (inputs["x"].shape, inputs["x"].dtype)}

    def compute(self, inputs, outputs, attrs):
        attrs.get("body", lambda i, o: np.multiply(i["x"], 2, out=o["y"]))(inputs, outputs)


@pytest.fixture(autouse=True)
def double():
    with mxs.ops.register("double", Double):
        yield


def test_the_decorator_registers_a_class_and_each_run_gets_a_new_instance():
    instances = []

    @mxs.ops.register("counted")
    class Counted(Double):
        def __init__(self):
            instances.append(self)

    assert mxs.ops.get("counted") is Counted
    for _ in range(2):
        np.testing.assert_array_equal(mxs.ops.run("counted", {"x": X})["y"], X * 2)
    mxs.ops.unregister("counted")
    assert len(instances) == 2
    assert "counted" not in mxs.ops.registered()


def test_a_duplicate_names_the_earlier_entry_unless_it_replaces_it():
    with pytest.raises(ValueError, match="Double"):
        mxs.ops.register("double", lambda: Double())
    with mxs.ops.register("double", object, replace=True):
        with pytest.raises(TypeError, match="not a HostOp"):
            mxs.ops.run("double", {"x": X})
        assert mxs.ops.get("double") is object
    assert mxs.ops.get("double") is Double


@pytest.mark.parametrize(
    ("op_type", "inputs", "attrs", "error", "message"),
    [
        ("triple", {"x": X}, None, LookupError, "no op 'triple'.*'double'"),
        ("double", {"a": X}, None, ValueError, "needs 'x'"),
        ("double", [X], None, TypeError, "mappings"),
        ("double", {"x": "text"}, None, TypeError, "not numeric"),
        ("add", {"x1": X}, None, ValueError, "x2"),
        ("add", {"x1": X, "x2": X.T}, None, ValueError, "broadcast"),
        ("invert", {"x": X}, None, TypeError, "invert"),
        ("sum", {"x": X}, {"axis": 2}, ValueError, "axis 2"),
        ("sum", {"x": X}, {"axes": 0}, TypeError, "wrong attrs.*axes"),
        ("reshape", {"x": X}, None, TypeError, "wrong attrs.*shape"),
        ("max", {"x": X[:0]}, None, ValueError, "empty"),
        ("getitem", {"x": X}, {"index": 5}, ValueError, "out of bounds"),
        ("matmul", {"x1": X, "x2": X}, None, ValueError, r"\(2, 3\) and \(2, 3\)"),
        ("concatenate", {"x1": X, "x2": X.T}, None, ValueError, "concatenate"),
    ],
)
def test_unknown_ops_and_wrong_inputs_are_told_apart(op_type, inputs, attrs, error, message):
    with pytest.raises(error, match=message) as caught:
        mxs.ops.run(op_type, inputs, attrs)
    assert isinstance(caught.value, LookupError) == (error is LookupError)


def test_a_kernels_exception_is_the_cause():
    with pytest.raises(mxs.ops.OpError, match="double") as caught:
        mxs.ops.run("double", {"x": X}, {"body": lambda inputs, outputs: inputs["missing"]})
    assert isinstance(caught.value.__cause__, KeyError)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda inputs, outputs: inputs["x"].fill(0), "read-only"),
        (lambda inputs, outputs: outputs.update(y=inputs["x"] * 2), "replaced its output"),
    ],
)
def test_a_kernel_may_only_fill_its_outputs(body, message):
    with pytest.raises(mxs.ops.OpError, match=message):
        mxs.ops.run("double", {"x": X}, {"body": body})
    assert X.flags.writeable


def test_an_op_runs_on_its_operands_device_with_no_transfer():
    x = mxs.transfer(X, mxs.InterpreterDevice())
    with mxs.profile() as profile:
        out = mxs.ops.run("multiply", {"x1": x, "x2": 0.5})["out"]
    assert (out.device, out.dtype, list(profile.transfers)) == (x.device, np.float32, [])
    np.testing.assert_array_equal(out.to("host"), X / 2)


def test_an_op_keeps_stream_order():
    stream = mxs.InterpreterDevice().stream()
    with stream.paused():
        x = mxs.transfer(X, stream.device, stream=stream)
        attrs = {"axes": [1, 0]}
        out = mxs.ops.run("transpose", {"x": x}, attrs, stream=stream)["out"]
        attrs["axes"].reverse()
        assert not stream.record().done()
        with pytest.raises(mxs.DeviceError, match="would never end"):
            mxs.ops.run("double", {"x": out})
    np.testing.assert_array_equal(mxs.ops.run("double", {"x": out})["y"].to("host"), X.T * 2)


def test_a_failure_on_a_stream_surfaces_at_the_next_wait():
    stream = mxs.device("host").stream()
    mxs.ops.run("take", {"x": X, "indices": np.array([9])}, stream=stream)
    with pytest.raises(mxs.DeviceError) as caught:
        stream.synchronize()
    assert isinstance(caught.value.__cause__.__cause__, IndexError)


def test_operands_must_share_an_addressable_device():
    there = mxs.transfer(X, "interpreter")
    with pytest.raises(mxs.DeviceError, match="'x1' is on host, 'x2' is on interpreter:0"):
        mxs.ops.run("add", {"x1": X, "x2": there})
    with pytest.raises(mxs.DeviceError, match="needs a stream of"):
        mxs.ops.run("double", {"x": there}, stream=mxs.InterpreterDevice().stream())
    with staged_platform(), pytest.raises(mxs.DeviceError, match="cannot address"):
        mxs.ops.run("double", {"x": mxs.transfer(X, StagedDevice())})


@pytest.mark.parametrize(
    ("op_type", "inputs", "attrs", "expected"),
    [
        ("divmod", {"x2": 4, "x1": X}, {}, divmod(X, 4)),
        ("add", {"x1": X, "x2": np.float64(1)}, {}, [X + np.float64(1)]),
        ("where", {"condition": X > 2, "x": X, "y": 0}, {}, [np.where(X > 2, X, 0)]),
        ("astype", {"x": X}, {"dtype": "float16"}, [X.astype("float16")]),
        ("std", {"x": X}, {"ddof": 1}, [X.std(ddof=1)]),
        ("argmax", {"x": X}, {}, [X.argmax()]),
        ("cumsum", {"x": X}, {}, [X.cumsum()]),
        ("sort", {"x": -X}, {"axis": None}, [np.sort(-X, None)]),
        ("dot", {"x1": X[0], "x2": X[1]}, {}, [X[0].dot(X[1])]),
        ("dot", {"x1": X, "x2": X.T}, {}, [X.dot(X.T)]),
        ("reshape", {"x": X.T}, {"shape": -1}, [X.T.reshape(-1)]),
        ("getitem", {"x": X}, {"index": (1, 2)}, [X[1, 2]]),
        ("flip", {"x": X}, {}, [np.flip(X)]),
        ("roll", {"x": X}, {"shift": 2}, [np.roll(X, 2)]),
        ("take", {"x": X, "indices": 4}, {}, [X.take(4)]),
        ("split", {"x": X}, {"indices_or_sections": [1], "axis": 1}, np.split(X, [1], 1)),
        ("unstack", {"x": X[0]}, {}, list(X[0])),
        ("stack", {"x2": X, "x1": -X}, {"axis": -1}, [np.stack([-X, X], -1)]),
    ],
)
def test_a_built_in_matches_numpy_in_new_memory(op_type, inputs, attrs, expected):
    outputs = mxs.ops.run(op_type, inputs, attrs)
    for output, wanted in zip(outputs.values(), expected, strict=True):
        np.testing.assert_array_equal(output.numpy(), wanted, strict=True)
        assert not np.shares_memory(output.numpy(), X)
