import itertools

import numeric_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import mxstore as mxs


@pytest.fixture
def array():
    return np.arange(24, dtype=np.int32).reshape(2, 3, 4)


def assert_same_view(tensor, array):
    assert tensor.shape == array.shape
    assert np.array_equal(tensor.numpy(), array)
    if array.size > 1:
        assert (tensor.ptr, tensor.strides) == (array.ctypes.data, array.strides)


@pytest.mark.parametrize("dtype", numeric_dtypes.ALL, ids=str)
def test_numpy_sees_a_tensor_of_any_dtype_without_a_copy(dtype):
    tensor = mxs.zeros((2, 3), dtype)
    assert (tensor.dtype, tensor.nbytes) == (dtype, 6 * dtype.itemsize)
    for seen in (tensor.numpy(), np.asarray(tensor), np.asarray(tensor, copy=False)):
        assert (seen.dtype, seen.ctypes.data) == (dtype, tensor.ptr)
        assert seen.tobytes() == bytes(tensor.nbytes)


def test_asking_numpy_for_a_copy_gives_one():
    tensor = mxs.zeros(3, "f4")
    for copy in (tensor.numpy(copy=True), np.array(tensor)):
        copy[:] = 1
    assert not tensor.numpy().any()


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_a_layout_lists_the_axes_from_minor_to_major(order):
    tensor = mxs.empty((2, 3, 4), "f4", layout=order, alignment=4096)
    assert tensor.numpy().transpose(order).flags.f_contiguous
    assert (tensor.layout, tensor.ptr % 4096, tensor.storage.nbytes) == (order, 0, 96)


@pytest.mark.parametrize("layout", "CF")
@pytest.mark.parametrize("shape", [(), 5, (2, 3, 4), [1, 2], np.array([2, 3]), np.int8(3)])
def test_shapes_and_named_layouts_are_numpys(shape, layout):
    tensor, expected = mxs.empty(shape, "f8", layout=layout), np.empty(shape, order=layout)
    for name in ("shape", "strides", "ndim", "size", "nbytes"):
        assert getattr(tensor, name) == getattr(expected, name)


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ({"shape": (2, -1)}, ValueError, "negative"),
        ({"shape": (2.0, 1)}, TypeError, "shape"),
        ({"shape": (1,) * 65}, ValueError, "64 dimensions"),
        ({"shape": (1 << 40, 1 << 40)}, OverflowError, "overflows"),
        ({"shape": (0, 1 << 70)}, OverflowError, "overflows"),
        ({"dtype": "float7"}, TypeError, "float7"),
        ({"device": "tpu"}, LookupError, "tpu"),
        ({"layout": "K"}, ValueError, "layout"),
        ({"layout": (0, 0)}, ValueError, "layout"),
        ({"layout": (0, 1, 2)}, ValueError, "layout"),
        ({"alignment": 3}, ValueError, "power of two"),
    ],
)
def test_a_bad_argument_is_named(arguments, error, cause):
    with pytest.raises(error, match=cause):
        mxs.empty(**{"shape": (2, 3), "dtype": "f4", **arguments})


@given(st.data(), arrays.array_shapes(min_dims=0, max_dims=4, min_side=0))
def test_basic_indexing_gives_numpys_view(data, shape):
    array = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    index = data.draw(arrays.basic_indices(shape, allow_newaxis=True))
    assert_same_view(mxs.astensor(array)[index], np.asarray(array[index]))


@pytest.mark.parametrize("index", [[0, 1], np.array([0]), True, 1.0, "a", 2, (0, 0, 0, 0)])
def test_an_index_that_gives_no_view_is_refused(array, index):
    with pytest.raises(IndexError):
        mxs.astensor(array)[index]


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.T,
        lambda x: x.transpose(1, 2, 0),
        lambda x: x.transpose((0, -1, 1)),
        lambda x: x.reshape(6, -1),
        lambda x: x.reshape((24,)),
        lambda x: x[:, :, ::2].reshape(6, 2),
        lambda x: list(x)[1],
    ],
)
def test_reshape_transpose_and_iteration_give_numpys_views(array, view):
    assert_same_view(view(mxs.astensor(array)), view(array))


def test_a_reshape_that_needs_a_copy_says_what_to_call(array):
    with pytest.raises(ValueError, match=r"\.to\(layout='C'\)"):
        mxs.astensor(array).T.reshape(24)
    with pytest.raises(ValueError, match="size 24"):
        mxs.astensor(array).reshape(5)


def test_to_returns_the_tensor_itself_if_nothing_changes(array):
    tensor = mxs.astensor(array)
    assert tensor.to() is tensor.to("host", dtype="i4", layout="C", copy=False) is tensor
    assert not np.shares_memory(tensor.to(copy=True).numpy(), array)


@pytest.mark.parametrize("change", [{"device": "interpreter"}, {"dtype": "f4"}, {"layout": "F"}])
def test_copy_false_refuses_any_change(array, change):
    with pytest.raises(ValueError, match="copy=False"):
        mxs.astensor(array).to(**change, copy=False)


def test_a_move_keeps_a_dense_layout_and_packs_any_other(array):
    tensor = mxs.astensor(array)
    assert tensor.transpose(1, 0, 2).to("interpreter").strides == array.transpose(1, 0, 2).strides
    assert tensor[:, ::-1, ::2].to("interpreter").strides == (24, 8, 4)


def test_a_tensor_that_was_never_allocated_raises():
    with pytest.raises(TypeError, match=r"mxstore\.empty"):
        mxs.Tensor()
    for use in (len, memoryview, np.asarray, lambda tensor: tensor.ptr):
        with pytest.raises(ValueError, match="no memory"):
            use(mxs.Tensor.__new__(mxs.Tensor))


@pytest.mark.parametrize("dtype", ["u1", ">i8", "f4", "bfloat16"])
def test_elements_convert_to_their_values_and_not_as_text(dtype):
    digits = mxs.astensor([55, 48]).to(dtype=dtype)  # As text, they are "7" and "0".
    assert (int(digits[0]), float(digits[1]), complex(digits[1])) == (55, 48.0, 48 + 0j)
    assert np.array(list(digits), "f8").tolist() == [55, 48]
    with pytest.raises(TypeError):
        int(digits)
    with pytest.raises(mxs.DeviceError):
        float(digits.to("interpreter")[0])


def test_equality_compares_values_and_hashing_goes_by_identity():
    tensor = mxs.astensor([55, 48])
    twin = tensor.to(copy=True)
    assert tensor[0] == 55 and tensor[1] != 55 and 48 in tensor and 47 not in tensor
    assert (tensor == twin).tolist() == [True, True]
    assert (tensor != [55, 0]).tolist() == [False, True]
    assert tensor != "text" and len({tensor, twin, tensor}) == 2
    with pytest.raises(mxs.DeviceError):
        _ = tensor.to("interpreter") == twin
