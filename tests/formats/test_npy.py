import io

import ml_dtypes
import numpy as np
import pytest

import mxstore as mxs

DTYPES = ["?", "i1", "<u2", ">i2", "<i8", ">u8", "<f2", ">f2", "<f4", ">f4", ">f8", ">c8", "<c16"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "array.v2.npy"


def arrays_of(dtype):
    cube = np.arange(24).reshape(2, 3, 4).astype(dtype)
    return [cube, np.asfortranarray(cube), cube[:, ::-2], cube[1, 1, 1, ...], cube[:, :0]]


def saved(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def file_of(header, data=b""):
    return b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header + data


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("dtype", [*DTYPES, "longdouble"])
def test_it_reads_what_numpy_writes_in_native_byte_order(path, version, dtype):
    for array in arrays_of(dtype):
        with path.open("wb") as file:
            np.lib.format.write_array(file, array, version)
        [(name, tensor)] = mxs.load(path).items()
        assert name == "array.v2"
        expected = array.astype(array.dtype.newbyteorder("="))
        np.testing.assert_array_equal(tensor.numpy(), expected, strict=True)
        assert tensor.numpy().flags.f_contiguous == np.load(path).flags.f_contiguous


@pytest.mark.parametrize("dtype", [*DTYPES, "longdouble"])
def test_numpy_reads_what_it_writes(path, dtype):
    for array in arrays_of(dtype):
        mxs.save(path, array)
        expected = array.astype(array.dtype.newbyteorder("="))
        np.testing.assert_array_equal(np.load(path), expected, strict=True)
        assert np.load(path).flags.f_contiguous == array.flags.f_contiguous


def test_a_dict_of_one_is_saved_as_its_array(path):
    mxs.save(path, {"any name": np.arange(3)})
    assert np.load(path).tolist() == [0, 1, 2]
    assert mxs.load_metadata(path) == {}


@pytest.mark.filterwarnings("error")
def test_an_unpadded_header_from_python_2_loads(path):
    header = b"{'shape': (2L,), 'descr': '<i2', 'fortran_order': False}\n"
    path.write_bytes(file_of(header, b"\x01\x00\x02\x00"))
    assert mxs.load(path)["array.v2"].numpy().tolist() == [1, 2]


SHAPED = b"{'descr': '<f4', 'fortran_order': False, 'shape': %s}\n"
REFUSED = [
    ("pickled Python objects", saved(np.array([{}, None]))),
    ("pickled Python objects", saved(np.zeros(1, [("x", object)]))),
    ("dtype is <U2", saved(np.array(["ab"]))),
    ("dtype is datetime64", saved(np.zeros(1, "M8[s]"))),
    ("tensors hold booleans and numbers", saved(np.zeros(1, "f4,i4"))),
    ("how NumPy saves bfloat16", saved(np.zeros(2, ml_dtypes.bfloat16))),
    ("several arrays", saved(np.ones(2)) + saved(np.ones(3))),
    ("version 4.0", b"\x93NUMPY\x04\x00" + bytes(8)),
    ("oversized header", b"\x93NUMPY\x02\x00\xff\xff\xff\xff{"),
    ("header is damaged", file_of(b"{'descr': (")),
    ("header is damaged", file_of(b"{'descr': '<f4'}")),
    ("negative", file_of(SHAPED % b"(-1,)")),
    ("truncated: the array", file_of(SHAPED % b"(1000000, 1000000)")),
]


@pytest.mark.parametrize(("cause", "content"), REFUSED, ids=[cause for cause, _ in REFUSED])
def test_a_refusal_names_its_cause_before_anything_is_allocated(path, cause, content):
    path.write_bytes(content)
    before = mxs.stats().num_allocs
    with pytest.raises(mxs.FormatError, match=f"array.v2.npy: .*{cause}"):
        mxs.load(path)
    assert mxs.stats().num_allocs == before


def test_a_file_cut_anywhere_says_so(path):
    content = saved(np.ones(3))
    for length in range(1, len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(mxs.FormatError, match=": truncated: "):
            mxs.load(path)
