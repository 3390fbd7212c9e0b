import gzip
import os
import pickle

import numpy as np
import pytest
import safetensors.numpy

import mxstore as mxs


def test_the_content_decides_the_format(tmp_path):
    safetensors.numpy.save_file({"x": np.arange(2)}, tmp_path / "a.npy")
    with open(tmp_path / "b.safetensors", "wb") as file:
        np.save(file, np.arange(3))
    with open(tmp_path / "c.index.json", "wb") as file:
        np.savez(file, x=np.arange(4))
    (tmp_path / "d.npz").write_text('{"weight_map": {"x": "a.npy"}}')
    assert mxs.load(tmp_path / "c.index.json")["x"].shape == (4,)
    assert mxs.load(tmp_path / "d.npz")["x"].shape == (2,)
    assert mxs.load(tmp_path / "a.npy")["x"].shape == (2,)
    assert mxs.load(tmp_path / "b.safetensors")["b"].shape == (3,)


FOREIGN = {
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n",
    "pickle": pickle.dumps({"x": [1.0]}),
    "gzip": gzip.compress(b"data", mtime=0),
    "web page": b"<!DOCTYPE html><title>Not found</title>",
    "empty": b"",
    "starts with b'name,value": b"name,value\nx,1\n",
    'no "weight_map"': b'{"map": {"x": "model-1.safetensors"}}',
}


@pytest.mark.parametrize("cause", FOREIGN)
def test_a_foreign_file_is_called_what_it_is(tmp_path, cause):
    path = tmp_path / "model.safetensors"
    path.write_bytes(FOREIGN[cause])
    with pytest.raises(mxs.FormatError, match=f"model.safetensors: .*{cause}"):
        mxs.load(path)


@pytest.mark.parametrize(
    ("make", "cause"),
    [(str, "No such file"), (os.mkdir, "Is a directory"), (os.mkfifo, "Not a regular file")],
)
def test_what_is_no_file_raises_os_error(tmp_path, make, cause):
    path = tmp_path / "model"
    make(path)
    with pytest.raises(OSError, match=cause) as caught:
        mxs.load(path)
    assert caught.value.filename == str(path)
