import array
import weakref

import ml_dtypes
import numpy as np
import pytest

import mxstore as mxs


class OnlyDLPack:
    def __init__(self, source):
        self.__dlpack__, self.__dlpack_device__ = source.__dlpack__, source.__dlpack_device__


@pytest.mark.parametrize("export", [lambda source: source, memoryview, OnlyDLPack])
def test_an_exporters_memory_is_shared_unless_a_copy_is_asked_for(export):
    source = np.arange(12.0).reshape(3, 4)[::-1, ::2]
    shared = mxs.astensor(export(source), copy=False)
    assert (shared.ptr, shared.strides) == (source.ctypes.data, source.strides)
    copied = mxs.astensor(export(source), copy=True).numpy()
    assert np.array_equal(copied, source) and not np.shares_memory(copied, source)


def test_a_tensor_keeps_its_source_alive_and_no_longer():
    source = np.arange(4)
    watched, view = weakref.ref(source), mxs.astensor(source)[1:]
    del source
    assert watched() is not None
    del view
    assert watched() is None


def test_a_buffer_cannot_be_resized_under_its_tensor():
    source = array.array("h", [1, 2])
    tensor = mxs.astensor(source)
    with pytest.raises(BufferError):
        source.extend(range(1000))
    assert (tensor.dtype, tensor.numpy().tolist()) == (np.int16, [1, 2])


def test_a_tensor_outlives_a_change_to_its_sources_shape():
    source = np.arange(6)
    tensor = mxs.astensor(source)
    source.resize((2, 3), refcheck=False)
    assert tensor.shape == (6,)


def test_read_only_memory_stays_read_only_by_every_route():
    tensor = mxs.astensor(b"abcd")
    assert tensor.readonly and tensor[1:].readonly and tensor.storage.view("u1", 4).readonly
    assert memoryview(tensor).readonly and memoryview(tensor.storage).readonly
    with pytest.raises(ValueError, match="WRITEABLE"):
        tensor.numpy().flags.writeable = True
    assert not tensor.to(copy=True).readonly


@pytest.mark.parametrize("value", [[[1, 2], [3, 4]], 2.5, True, np.int8(3), ml_dtypes.bfloat16(2)])
def test_lists_and_scalars_are_copied(value):
    np.testing.assert_array_equal(mxs.astensor(value).numpy(), np.asarray(value), strict=True)
    with pytest.raises(ValueError, match="cannot share"):
        mxs.astensor(value, copy=False)


@pytest.mark.parametrize("value", ["text", None, np.array([{}]), np.zeros(1, "M8[s]")])
def test_what_holds_no_numbers_is_refused(value):
    with pytest.raises(TypeError, match="not numeric"):
        mxs.astensor(value)


def test_a_storage_becomes_its_bytes_on_its_own_device():
    tensor = mxs.astensor(mxs.alloc(5, "interpreter"))
    assert (tensor.shape, tensor.dtype, str(tensor.device)) == ((5,), np.uint8, "interpreter:0")


def test_masked_elements_are_refused_rather_than_taken_as_data():
    masked = np.ma.array([1.0, -999.0], mask=[False, True])
    for attempt in (mxs.astensor, lambda array: mxs.copy(np.empty(2), array)):
        with pytest.raises(TypeError, match="no mask"):
            attempt(masked)
    assert mxs.astensor(masked[:1]).numpy().tolist() == [1.0]
