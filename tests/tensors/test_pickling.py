"""Pickles and copies of tensors and storage."""

import copy
import gc
import pickle
from pathlib import Path

import ml_dtypes
import numeric_dtypes
import numpy as np
import pytest
from staged_device import StagedDevice, staged_platform
from waiting import held_until_awaited

import mxstore as mxs
from mxstore.tensors.tensor import broadcast

SAMPLES = Path(__file__).with_name("samples")
PROTOCOLS = range(pickle.HIGHEST_PROTOCOL + 1)
DTYPES = [*numeric_dtypes.ALL, *map(np.dtype, (">i2", ">f4", ">c16"))]


def dump_out_of_band(value):
    buffers = []
    return pickle.dumps(value, 5, buffer_callback=buffers.append), buffers


def through_buffers(value):
    message, buffers = dump_out_of_band(value)
    return pickle.loads(message, buffers=[bytearray(buffer) for buffer in buffers])


PICKLERS = {
    **{f"protocol {n}": lambda value, n=n: pickle.loads(pickle.dumps(value, n)) for n in PROTOCOLS},
    "out of band": through_buffers,
}
COPIERS = {"copy": copy.copy, "deepcopy": copy.deepcopy}
every_pickler = pytest.mark.parametrize("clone", PICKLERS.values(), ids=PICKLERS)
every_way = pytest.mark.parametrize(
    "clone", [*PICKLERS.values(), *COPIERS.values()], ids=[*PICKLERS, *COPIERS]
)


def cube(dtype="f4"):
    """Random bits, so NaN payloads too."""
    dtype = np.dtype(dtype)
    bits = bytearray(np.random.default_rng(0).bytes(24 * dtype.itemsize))
    return np.frombuffer(bits, dtype).reshape(2, 3, 4)


def frozen(array):
    array.flags.writeable = False
    return array


def content(value):
    return mxs.astensor(value).to("host").numpy().tobytes()


def assert_same(tensor, array):
    assert type(tensor) is mxs.Tensor
    assert (tensor.shape, tensor.dtype) == (array.shape, array.dtype)
    assert content(tensor) == array.tobytes()


def filled(data, device="host", **options):
    storage = mxs.alloc(len(data), device, **options)
    mxs.copy(mxs.astensor(storage), np.frombuffer(data, np.uint8))
    return storage


def one_byte_off(buffer):
    data = buffer.raw()
    room = np.asarray(mxs.alloc(len(data) + 1))[1:]
    room[:] = data
    return room


@every_way
def test_every_dtype_keeps_its_bits(clone):
    for dtype in DTYPES:
        for array in (cube(dtype), cube(dtype)[:, ::2, ::-1]):
            assert_same(clone(mxs.astensor(array)), array)


@every_way
@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 1, 0), (1, 0, 2), (1, 2, 0), (2, 0, 1)])
def test_a_dense_tensor_keeps_its_layout(clone, axes):
    array = cube().transpose(axes)
    result = clone(mxs.astensor(array))
    assert_same(result, array)
    assert result.strides == array.strides


@every_way
@pytest.mark.parametrize(
    "index",
    [
        np.s_[1],
        np.s_[:, 1],
        np.s_[::-1],
        np.s_[..., ::3],
        np.s_[:1, :1, ::4],
        np.s_[None, 1, :, None],
        np.s_[1, 2, 3, ...],
        np.s_[:, :0],
        np.s_[:0, :0, :0],
    ],
    ids=str,
)
def test_a_view_becomes_a_writable_c_ordered_tensor_of_its_own(clone, index):
    array = cube()
    result = clone(mxs.astensor(array)[index])
    assert_same(result, array[index])
    assert result.numpy().flags.c_contiguous and not result.readonly
    assert not np.shares_memory(result.numpy(), array)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_view_does_not_bring_its_block(protocol):
    assert len(pickle.dumps(mxs.zeros((1024, 1024), "f4")[:4, 0], protocol)) < 500


@every_pickler
def test_a_read_only_tensor_stays_so(clone):
    for array in (frozen(cube()), frozen(cube())[:, 1], np.broadcast_to(cube(), (2, 2, 3, 4))):
        result = clone(mxs.astensor(array))
        assert_same(result, array)
        assert result.readonly


@pytest.mark.parametrize("clone", COPIERS.values(), ids=COPIERS)
def test_a_copy_is_writable(clone):
    tensor = mxs.astensor(frozen(cube()))
    assert not clone(tensor).readonly
    assert not memoryview(clone(tensor.storage)).readonly


@pytest.mark.parametrize("clone", [*PICKLERS.values(), copy.deepcopy], ids=[*PICKLERS, "deepcopy"])
def test_an_object_that_appears_twice_comes_back_once(clone):
    tensor, storage = mxs.zeros(3, "f4"), filled(b"abc")
    result = clone([tensor, storage, tensor, storage])
    assert result[0] is result[2] is not tensor
    assert result[1] is result[3] is not storage


@every_way
@pytest.mark.parametrize("data", [b"", b"x", bytes(range(256))], ids=len)
@pytest.mark.parametrize("alignment", [1, 64, 1 << 16])
def test_storage_keeps_its_bytes_and_alignment(clone, data, alignment):
    result = clone(filled(data, alignment=alignment))
    assert type(result) is mxs.Storage
    assert bytes(result) == data and not memoryview(result).readonly
    assert result.alignment >= alignment and result.ptr % alignment == 0


@every_pickler
def test_read_only_storage_stays_so(clone):
    result = clone(mxs.astensor(frozen(np.asarray(filled(b"abc", alignment=4096)))).storage)
    assert bytes(result) == b"abc" and memoryview(result).readonly
    assert result.ptr % 4096 == 0


@every_way
def test_freed_storage_is_refused_but_its_tensors_are_not(clone):
    storage = filled(b"abcd")
    tensor = storage.view("u1", 4)
    storage.free()
    with pytest.raises(ValueError, match="freed"):
        clone(storage)
    assert content(clone(tensor)) == b"abcd"


def test_pickling_does_not_keep_freed_storage():
    gc.collect()
    before = mxs.stats().bytes_in_use
    storage = mxs.alloc("1MiB")
    pickle.dumps(storage, 5)
    storage.free()
    assert mxs.stats().bytes_in_use == before


# Out of band


@pytest.mark.parametrize(
    "make",
    [
        lambda: mxs.zeros((64, 64), "f4"),
        lambda: mxs.zeros((8, 16, 32), "bfloat16", layout=(1, 2, 0)),
        lambda: mxs.zeros((64, 64), "float8_e5m2")[8:],
        lambda: mxs.zeros((), ">f8"),
        lambda: mxs.astensor(frozen(np.ones(4096))),
        lambda: mxs.alloc(4096, alignment=4096),
    ],
)
def test_protocol_5_copies_nothing(make):
    value = make()
    allocations = mxs.stats().num_allocs
    message, buffers = dump_out_of_band(value)
    assert len(message) < 300 and [buffer.raw().nbytes for buffer in buffers] == [value.nbytes]
    assert pickle.loads(message, buffers=buffers).ptr == value.ptr
    assert mxs.stats().num_allocs == allocations


def test_a_buffer_and_then_the_result_keep_the_memory():
    gc.collect()
    before = mxs.stats().bytes_in_use
    message, buffers = dump_out_of_band(mxs.astensor(np.arange(8.0), copy=True))
    assert mxs.stats().bytes_in_use == before + 64
    result = pickle.loads(message, buffers=buffers)
    buffers.pop().release()
    assert mxs.stats().bytes_in_use == before + 64
    assert_same(result, np.arange(8.0))
    del result
    assert mxs.stats().bytes_in_use == before


def test_a_shared_buffer_cannot_be_resized_under_the_result():
    message, (buffer,) = dump_out_of_band(mxs.astensor(cube()))
    data = bytearray(buffer)
    result = pickle.loads(message, buffers=[data])
    with pytest.raises(BufferError):
        data.clear()
    assert_same(result, cube())


@pytest.mark.parametrize("make", [frozen, np.asarray], ids=["read-only", "writable"])
def test_a_tensor_shares_a_misaligned_buffer(make):
    array = make(np.arange(600.0).reshape(20, 30))
    message, (buffer,) = dump_out_of_band(mxs.astensor(array))
    moved = one_byte_off(buffer)
    result = pickle.loads(message, buffers=[moved])
    assert (result.ptr, result.readonly) == (moved.ctypes.data, not array.flags.writeable)
    assert_same(result.to(dtype="f4", layout="F"), array.astype("f4"))
    assert result.to(copy=True).ptr % 64 == 0


def test_storage_copies_a_misaligned_buffer():
    message, (buffer,) = dump_out_of_band(filled(b"abcd"))
    result = pickle.loads(message, buffers=[one_byte_off(buffer)])
    assert bytes(result) == b"abcd" and result.ptr % 64 == 0


@pytest.mark.parametrize("kind", [mxs.astensor, lambda tensor: tensor.storage])
def test_a_read_only_buffer_is_copied_for_what_was_writable(kind):
    value = kind(mxs.astensor(cube(), copy=True))
    message, (buffer,) = dump_out_of_band(value)
    result = pickle.loads(message, buffers=[buffer.raw().toreadonly()])
    assert result.ptr != value.ptr and not mxs.astensor(result).readonly
    assert content(result) == cube().tobytes()


@pytest.mark.parametrize("make", [mxs.alloc, lambda nbytes: mxs.zeros(nbytes, "u1")])
def test_buffers_in_the_wrong_order_are_refused(make):
    message, buffers = dump_out_of_band([make(3), make(5)])
    with pytest.raises(mxs.FormatError, match="takes 3 bytes, but its buffer has 5"):
        pickle.loads(message, buffers=buffers[::-1])


# Devices


@pytest.fixture(params=["interpreter", "staged"])
def device(request):
    with staged_platform():
        yield StagedDevice() if request.param == "staged" else mxs.InterpreterDevice("1MiB")


@every_way
def test_the_device_is_kept(clone, device):
    tensor = mxs.astensor(cube()).to(device)
    for view, array in (
        (tensor.T, cube().T),
        (tensor[:, ::2], cube()[:, ::2]),
        (tensor[0, 0, 0], cube()[0, 0, 0, ...]),
        (tensor[:0], cube()[:0]),
        (broadcast(tensor, (2, 2, 3, 4)), np.broadcast_to(cube(), (2, 2, 3, 4))),
    ):
        result = clone(view)
        assert result.device is device
        assert_same(result, array)
    assert clone(tensor.T).strides == cube().T.strides
    storage = clone(filled(b"abc", device, alignment=256))
    assert (storage.device, storage.ptr % 256, content(storage)) == (device, 0, b"abc")


@pytest.mark.parametrize("protocol", [4, 5])
@pytest.mark.parametrize("kind", [mxs.astensor, lambda tensor: tensor.storage])
def test_the_host_stands_in_for_a_device_that_is_gone(kind, protocol):
    device = mxs.InterpreterDevice("1MiB")
    name, message = device.name, pickle.dumps(kind(mxs.astensor(cube()).to(device)), protocol)
    del device
    gc.collect()
    with pytest.warns(UserWarning, match=f"onto the host in place of {name}") as caught:
        result = pickle.loads(message)
    assert caught[0].filename == __file__
    assert result.device.is_host and content(result) == cube().tobytes()


def test_a_full_device_raises_and_the_pickle_can_be_loaded_later():
    device = mxs.InterpreterDevice("1MiB")
    tensor = mxs.zeros(600_000, "u1", device)
    message = pickle.dumps(tensor)
    with pytest.raises(mxs.OutOfMemoryError):
        pickle.loads(message)
    del tensor
    assert pickle.loads(message).device is device


@every_way
@pytest.mark.parametrize("on_host", [True, False])
@pytest.mark.parametrize("kind", [mxs.astensor, lambda tensor: tensor.storage])
def test_queued_writes_come_first(clone, on_host, kind):
    device = mxs.InterpreterDevice("1MiB")
    stream = device.stream()
    source = mxs.astensor(cube()).to(device)
    target = mxs.zeros(source.shape, source.dtype, "host" if on_host else device)
    with held_until_awaited(stream) as release:
        mxs.copy(target, source, stream=stream)
        release()
        result = clone(kind(target))
    assert content(result) == cube().tobytes()


# Other processes and other releases


def test_a_process_that_has_not_imported_mxstore_can_load_one(run_python):
    message = pickle.dumps(mxs.astensor(np.arange(3)).to("interpreter", dtype="bfloat16"))
    code = f"""
        import pickle
        tensor = pickle.loads({message!r})
        print(tensor, tensor.to("host", dtype="i4").numpy())
    """
    assert run_python(code).stdout == "<Tensor bfloat16[3] on interpreter:0> [0 1 2]\n"


@pytest.mark.parametrize("make", [mxs.alloc, lambda nbytes: mxs.zeros(nbytes, "u1")])
def test_a_newer_format_says_to_upgrade(make):
    restore, (version, *fields) = make(4).__reduce_ex__(4)
    with pytest.raises(mxs.FormatError, match=f"format {version + 1}.*upgrade mxstore"):
        restore(version + 1, *fields, "a field that is yet to come")


@pytest.mark.parametrize("protocol", [0, 2, 4, 5])
def test_stored_pickles_of_version_1_open(protocol):
    """These files stand for users' own, and are never written again."""
    stored = pickle.loads((SAMPLES / f"v1-protocol{protocol}.pickle").read_bytes())
    numbers = np.arange(6).reshape(2, 3)
    expected = {
        "float32": numbers.astype("<f4"),
        "bfloat16, F": numbers.astype(ml_dtypes.bfloat16, order="F"),
        "float8": numbers.astype(ml_dtypes.float8_e4m3fn),
        "big-endian": numbers.astype(">i2"),
        "0-d": np.array(1 + 2j),
        "empty": np.empty((0, 3), bool),
        "read-only": numbers.astype("u1"),
        "on a device": numbers.astype("<i4"),
    }
    storage = stored.pop("storage")
    assert bytes(storage) == b"mxstore" and storage.ptr % 256 == 0
    assert list(stored) == list(expected)
    for name, tensor in stored.items():
        assert_same(tensor, expected[name])
        assert tensor.readonly == (name == "read-only")
        assert tensor.device.name == ("interpreter:0" if name == "on a device" else "host")
    assert stored["bfloat16, F"].strides == (2, 4)


def test_shared_memory_goes_out_of_band_without_a_copy_and_keeps_its_device():
    tensor = mxs.zeros(100, "f4", "shared")
    for value in (tensor, tensor.storage):
        buffers = []
        stored = pickle.dumps(value, 5, buffer_callback=buffers.append)
        assert np.frombuffer(buffers[0], "u1").ctypes.data == tensor.ptr
        assert pickle.loads(stored, buffers=buffers).device is tensor.device
