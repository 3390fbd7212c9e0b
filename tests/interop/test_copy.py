"""PyTorch's tensors as operands of `mxs.copy`."""

import numpy as np
import pytest
import torch

import mxstore as mxs

FLOATS = [torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2, torch.float64]


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def bits(tensor):
    return tensor.contiguous().view(torch.uint8).numpy().tobytes()


@pytest.mark.parametrize(
    "dtype", [*FLOATS, torch.bool, torch.int8, torch.int64, torch.complex64], ids=str
)
def test_a_transposing_cast_gives_pytorchs_bits_in_both_directions(dtype):
    src = (noise(67, 131) * 20).T
    there = torch.empty(src.shape, dtype=dtype)
    mxs.copy(there, src)
    assert bits(there) == bits(src.to(dtype))
    back = torch.empty(67, 131, dtype=torch.complex128 if dtype.is_complex else torch.float32)
    mxs.copy(back, there.T)
    assert bits(back) == bits(there.T.to(back.dtype))


def test_a_channels_last_destination_keeps_its_memory_and_strides():
    src = noise(2, 3, 33, 35)
    dst = torch.empty_like(src, memory_format=torch.channels_last)
    before = dst.data_ptr(), dst.stride()
    mxs.copy(dst, src)
    assert torch.equal(dst, src) and (dst.data_ptr(), dst.stride()) == before


def test_a_slice_is_filled_from_an_expanded_tensor():
    ours, theirs, row = torch.zeros(9, 20), torch.zeros(9, 20), noise(6)
    mxs.copy(ours[2:7, 1:19:3], row.expand(5, 6))
    theirs[2:7, 1:19:3] = row
    assert torch.equal(ours, theirs)


def test_a_tensor_and_an_array_on_the_same_memory_may_overlap():
    matrix = noise(200, 200)
    expected = matrix.T.clone()
    mxs.copy(matrix, matrix.numpy().T)
    assert torch.equal(matrix, expected)


def test_an_image_is_normalised_by_tensors():
    image = np.random.default_rng(0).integers(0, 256, (45, 67, 3), "u1")
    scale, offset = noise(2, 3, 1, 1)
    dst = torch.empty(3, 45, 67)
    mxs.copy(dst, image.transpose(2, 0, 1), scale=scale, offset=offset)
    assert torch.equal(dst, torch.from_numpy(image).permute(2, 0, 1) * scale + offset)


@pytest.mark.parametrize(
    "view", [torch.conj, lambda tensor: tensor.conj().imag], ids=["conjugated", "negated"]
)
def test_a_lazy_view_is_read_as_its_values_or_refused(view):
    src = view(torch.tensor([1 + 2j, 3 - 4j]))
    dst = torch.zeros(2, dtype=src.dtype)
    try:
        mxs.copy(dst, src)
    except (TypeError, ValueError, BufferError):
        assert not dst.any()
    else:
        assert dst.tolist() == src.tolist()


@pytest.mark.parametrize(
    "view", [torch.conj, lambda tensor: tensor.conj().imag], ids=["conjugated", "negated"]
)
def test_a_lazy_view_is_refused_as_a_destination(view):
    memory = torch.zeros(2, dtype=torch.complex64)
    with pytest.raises((TypeError, ValueError, BufferError)):
        mxs.copy(view(memory), np.ones(2))
    assert not memory.any()


def test_shapes_that_do_not_match_leave_the_tensor_alone():
    dst = torch.zeros(3, 4)
    with pytest.raises(ValueError, match="shape"):
        mxs.copy(dst, torch.ones(4, 3))
    assert not dst.any()
