import collections
import dataclasses
import enum
import types
import typing

import ml_dtypes
import numpy as np
import pytest

import mxstore as mxs


class Pair(typing.NamedTuple):
    left: object
    right: object


def values(tensor):
    return tensor.to("host").numpy().tolist()


def test_arrays_move_and_other_leaves_pass_through():
    words = np.array(["a"])
    tree = {"x": [np.arange(2), (np.float32(1.5), None)], "name": "n", "count": 3, "words": words}
    moved = mxs.transfer(tree, "interpreter")
    assert moved["x"][0].device is mxs.device("interpreter")
    assert (values(moved["x"][0]), values(moved["x"][1][0])) == ([0, 1], 1.5)
    assert (moved["x"][1][1], moved["name"], moved["count"]) == (None, "n", 3)
    assert moved["words"] is words
    assert type(tree["x"][0]) is np.ndarray


@pytest.mark.parametrize(
    ("wrap", "key"),
    [
        (lambda leaf: (leaf,), 0),
        (lambda leaf: [leaf], 0),
        (lambda leaf: Pair(1, leaf), 1),
        (lambda leaf: collections.OrderedDict(a=leaf), "a"),
        (lambda leaf: collections.defaultdict(list, a=leaf), "a"),
        (lambda leaf: collections.UserDict(a=leaf), "a"),
    ],
)
def test_a_container_keeps_its_type_and_the_original_is_untouched(wrap, key):
    leaf = np.arange(2)
    tree = wrap(leaf)
    moved = mxs.transfer(tree, "interpreter")
    assert (type(moved), values(moved[key])) == (type(tree), [0, 1])
    assert tree[key] is leaf


def test_a_dict_subclass_keeps_its_attributes():
    state = collections.OrderedDict(weight=np.ones(1))
    state._metadata = {"version": 2}
    assert mxs.transfer(state, "interpreter")._metadata == {"version": 2}


def test_a_read_only_mapping_becomes_a_dict():
    assert mxs.transfer(types.MappingProxyType({"a": 1}), "host") == {"a": 1}


def test_float_dtype_casts_only_real_floating_arrays():
    dtypes = ["f8", "f2", ml_dtypes.float8_e4m3fn, "i8", "?", "c8", ml_dtypes.int4]
    moved = mxs.transfer([np.ones(2, d) for d in dtypes], "interpreter", float_dtype="bfloat16")
    names = ["bfloat16"] * 3 + ["int64", "bool", "complex64", "int4"]
    assert [tensor.dtype.name for tensor in moved] == names
    with pytest.raises(TypeError, match="int8 is not a floating-point"):
        mxs.transfer([], "host", float_dtype="int8")


def test_an_array_that_appears_twice_moves_once():
    tied = np.ones(4)
    moved = mxs.transfer({"embedding": tied, "head": [tied]}, "interpreter")
    assert moved["embedding"] is moved["head"][0]


def test_an_array_that_needs_no_change_is_not_copied():
    array = np.ones(4)
    assert mxs.transfer(array, "host", float_dtype="f8").ptr == array.ctypes.data


def test_a_failed_transfer_leaks_nothing_even_while_the_error_is_held():
    device = mxs.InterpreterDevice("600KiB")
    with pytest.raises(mxs.OutOfMemoryError) as caught:
        mxs.transfer([np.ones(256 << 10, np.uint8) for _ in range(3)], device)
    assert caught.value.in_use == 512 << 10
    assert mxs.stats(device).bytes_in_use == 0


def test_a_cyclic_tree_is_refused_and_a_shared_branch_is_not():
    branch = [1]
    assert mxs.transfer([branch, branch], "host") == [[1], [1]]
    branch.append({"again": branch})
    with pytest.raises(ValueError, match="cyclic"):
        mxs.transfer(branch, "host")


def test_a_very_deep_tree_is_refused():
    tree = []
    for _ in range(5000):
        tree = [tree]
    with pytest.raises(ValueError, match="deep"):
        mxs.transfer(tree, "host")


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("slots", [False, True])
def test_a_dataclass_is_a_container_that_is_not_initialized_again(frozen, slots):
    @dataclasses.dataclass(frozen=frozen, slots=slots)
    class Batch:
        x: object
        rest: object
        scale: dataclasses.InitVar[int]
        total: float = dataclasses.field(init=False)
        unset: object = dataclasses.field(init=False, repr=False)

        def __post_init__(self, scale):
            object.__setattr__(self, "total", float(self.x.sum()) * scale)

        def __copy__(self):
            return self

    x = np.arange(3)
    batch = Batch(x, [Batch(x, "name", 1)], 2)
    moved = mxs.transfer(batch, "interpreter")
    assert (type(moved), values(moved.x), moved.total) == (Batch, [0, 1, 2], 6)
    assert (moved.rest[0].x is moved.x, moved.rest[0].rest) == (True, "name")
    assert not hasattr(moved, "unset")
    assert batch.x is x


def test_dataclasses_with_nothing_to_move_and_enums_pass_through():
    @dataclasses.dataclass(eq=False)
    class Setting:
        level: object

    class Preset(Setting, enum.Enum):
        LOW = np.float32(1)

    leaves = [Setting(3), Setting, Preset.LOW]
    assert mxs.transfer(leaves, "interpreter") == leaves
    assert type(Preset.LOW.level) is np.float32


def test_what_only_converts_to_an_array_is_refused_unless_it_is_inside_a_tree():
    class Series:
        def __array__(self, dtype=None, copy=None):
            return np.arange(2)

    series = Series()
    with pytest.raises(TypeError, match=r"this Series.*astensor.*to_numpy"):
        mxs.transfer(series, "interpreter")
    assert values(mxs.transfer(mxs.astensor(series), "interpreter")) == [0, 1]
    assert mxs.transfer([series], "interpreter") == [series]
