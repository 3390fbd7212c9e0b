"""What a copy must give: NumPy's bits, but for the payload of a NaN that was cast."""

import numpy as np

import mxstore as mxs


def random_array(shape, dtype, seed=0):
    """Any bit pattern is as likely as any other."""
    dtype = np.dtype(dtype)
    nbytes = int(np.prod(shape)) * dtype.itemsize
    words = np.random.default_rng(seed).bit_generator.random_raw(nbytes // 8 + 1)
    return words.view(np.uint8)[:nbytes].view(dtype).reshape(shape)


def check_copy(dst, src):
    """Copies with mxstore, and compares with `numpy.copyto`."""
    expected = np.empty(dst.shape, dst.dtype)
    with np.errstate(all="ignore"):
        np.copyto(expected, src, casting="unsafe")
        mxs.copy(dst, src)
        if dst.tobytes() == expected.tobytes():
            return
        assert dst.dtype != src.dtype, "the bytes differ"
        bits = f"V{dst.itemsize}"
        differs = dst.view(bits) != expected.view(bits)
        assert np.isnan(dst[differs]).all() and np.isnan(expected[differs]).all()
