"""Every kernel against NumPy: for aarch64 under qemu, and for AVX-512 with emulated intrinsics."""

import itertools

import numpy as np
import pytest
from cast_reference import KERNEL_TYPES, NARROW_FLOATS, around_ties, assert_is_cast_of, hard_values
from copy_reference import random_array

MARGIN = 131  # Odd, so that nothing is aligned.
WIDTHS = [1, 2, 4, 8, 16]
FLOAT32 = np.dtype("f4")


def check_move(run_kernel, kernel, shape, width, dst_strides, src_strides, **call):
    """The kernel must move a matrix of `width`-byte elements, and change no other byte."""
    places, end = [], MARGIN
    for strides in (dst_strides, src_strides):
        reaches = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
        places.append(end - sum(each for each in reaches if each < 0))
        end += sum(map(abs, reaches)) + width + MARGIN
    memory = random_array(end, "u1", end)
    actual = run_kernel(kernel, memory, places, **call)
    dst = np.ndarray(shape, f"V{width}", memory, places[0], dst_strides)
    dst[...] = np.ndarray(shape, f"V{width}", memory, places[1], src_strides)
    assert np.array_equal(actual, memory), (shape, dst_strides, src_strides)


def check_transpose(run_kernel, width, shape, dst_stride, src_stride):
    kernel, index = ("pixels", 0) if width == 3 else ("transpose", WIDTHS.index(width))
    call = {"counts": shape, "indices": (index, 0), "strides": (dst_stride, src_stride)}
    strides = (dst_stride, width), (width, src_stride)
    check_move(run_kernel, kernel, shape, width, *strides, **call)


def elementwise(run_kernel, kernel, dtype, *inputs, indices=(0, 0)):
    """Returns the kernel's output, having checked that it wrote nothing else."""
    count = inputs[0].size
    parts = [np.full(count * dtype.itemsize, 0xA5, "u1"), *(each.view("u1") for each in inputs)]
    margin = random_array(MARGIN, "u1")
    memory = np.concatenate([margin, *(each for part in parts for each in (part, margin))])
    places = np.cumsum([MARGIN, *(part.size + MARGIN for part in parts[:-1])])
    after = run_kernel(kernel, memory, places, [count], indices=indices)
    output = slice(MARGIN, MARGIN + parts[0].size)
    memory[output] = after[output]
    assert np.array_equal(after, memory)
    return after[output].copy().view(dtype)


def check_cast(run_kernel, values, dtype):
    indices = KERNEL_TYPES.index(values.dtype), KERNEL_TYPES.index(dtype)
    assert_is_cast_of(elementwise(run_kernel, "cast", dtype, values, indices=indices), values)


@pytest.mark.parametrize("width", [*WIDTHS, 3])
def test_tiles_transpose(run_kernel, width):
    for rows, columns in itertools.product([1, 2, 4, 7, 8, 15, 16, 17, 33, 64, 65, 131], repeat=2):
        for padding, sign in [(0, 1), (5, -1)]:
            strides = sign * (columns * width + padding), sign * (rows * width + padding)
            check_transpose(run_kernel, width, (rows, columns), *strides)


@pytest.mark.parametrize("width", WIDTHS)
def test_channels_go_to_planar_and_back(run_kernel, width):
    for channels, pixels, sign in itertools.product(range(2, 18), [128, 333], [1, -1]):
        plane, pixel = sign * pixels * width, channels * width
        check_transpose(run_kernel, width, (channels, pixels), plane, pixel)
        check_transpose(run_kernel, width, (channels - 1, pixels), plane, pixel)
        check_transpose(run_kernel, width, (pixels, channels), pixel, plane)


@pytest.mark.parametrize("driver_command", ["emulated-avx512"], indirect=True)
@pytest.mark.parametrize("width", WIDTHS)
def test_bands_stream_to_rows_that_start_anywhere_in_a_line(run_kernel, width):
    side = 64 // width
    shapes = itertools.product([side - 1, side, 2 * side + 1], [side - 1, side, 3 * side + 2])
    for (rows, columns), start, padding in itertools.product(shapes, [0, 1, 16, 63], [0, 1, 64]):
        strides = (columns * width + 63) // 64 * 64 + padding, rows * width + padding
        src_at = start + rows * strides[0] + MARGIN
        carried_at = src_at + columns * strides[1] + MARGIN
        memory = random_array(carried_at + rows * 64 + MARGIN, "u1", start)
        call = {"indices": (WIDTHS.index(width), 0), "strides": strides}
        actual = run_kernel("bands", memory, (start, src_at, carried_at), (rows, columns), **call)
        src = np.ndarray((rows, columns), f"V{width}", memory, src_at, (width, strides[1]))
        np.ndarray(src.shape, src.dtype, memory, start, (strides[0], width))[...] = src
        memory[carried_at:-MARGIN] = actual[carried_at:-MARGIN]
        assert np.array_equal(actual, memory), (rows, columns, start, padding)


@pytest.mark.parametrize("driver_command", ["emulated-avx512"], indirect=True)
@pytest.mark.parametrize("width", WIDTHS)
def test_squares_put_each_row_at_its_own_place(run_kernel, width):
    side = 64 // width
    for rows, columns in itertools.product([side - 1, side, 2 * side + 1, 4 * side], repeat=2):
        order, stride = np.random.default_rng(0).permutation(rows), columns * width + 3
        dst_at = 8 * rows + MARGIN
        src_at = dst_at + rows * stride + MARGIN
        memory = random_array(src_at + rows * columns * width + MARGIN, "u1")
        memory[: 8 * rows].view("i8")[:] = order * stride
        call = {"indices": (WIDTHS.index(width), 0), "strides": (0, rows * width)}
        actual = run_kernel("squares", memory, (dst_at, src_at, 0), (rows, columns), **call)
        src = np.ndarray((columns, rows), f"V{width}", memory, src_at).T
        np.ndarray(src.shape, src.dtype, memory, dst_at, (stride, width))[order] = src
        assert np.array_equal(actual, memory), (rows, columns)


def test_pieces_of_any_size_move_at_any_step(run_kernel):
    for size, count in itertools.product([*range(1, 67), 127, 128, 129, 1024, 1025], [1, 131]):
        for steps in [(size, -size), (size, 0), (size, 2 * size), (size + 3, size + 1)]:
            call = {"counts": (count, size), "strides": steps}
            check_move(run_kernel, "pieces", (count,), size, steps[:1], steps[1:], **call)


def test_streaming_copies_from_any_place_in_a_cache_line(run_kernel):
    for start, nbytes in itertools.product(range(64), [0, 1, 63, 64, 65, 128, 1000]):
        memory = random_array(2400, "u1", start)
        actual = run_kernel("stream", memory, (start, 1201), [nbytes])
        memory[start : start + nbytes] = memory[1201 : 1201 + nbytes]
        assert np.array_equal(actual, memory), (start, nbytes)


@pytest.mark.parametrize("width", [2, 4, 8])
def test_bytes_swap(run_kernel, width):
    for count in (1, 7, 64, 333):
        values, indices = random_array(count, f"u{width}"), (WIDTHS.index(width), 0)
        actual = elementwise(run_kernel, "swap", values.dtype, values, indices=indices)
        assert np.array_equal(actual, values.byteswap())


@pytest.mark.parametrize("src_type", KERNEL_TYPES, ids=str)
def test_hard_values_cast_exactly(run_kernel, src_type):
    values = hard_values(src_type)
    for dst_type in KERNEL_TYPES:
        pair = {src_type, dst_type}
        if dst_type != src_type and (FLOAT32 in pair or pair.isdisjoint(NARROW_FLOATS)):
            check_cast(run_kernel, values, dst_type)
            check_cast(run_kernel, values[-39:], dst_type)


@pytest.mark.parametrize("narrow", NARROW_FLOATS, ids=str)
def test_float32_rounds_correctly_around_every_tie(run_kernel, narrow):
    check_cast(run_kernel, around_ties(narrow, "f4"), narrow)


def test_rounding_to_odd_and_then_to_float16_is_rounding_once(run_kernel):
    values = np.concatenate([around_ties(np.dtype("f2"), "f8"), hard_values(np.dtype("f8"))])
    with np.errstate(all="ignore"):
        twice = elementwise(run_kernel, "round_to_odd", FLOAT32, values).astype("f2")
    assert_is_cast_of(twice, values)


@pytest.mark.parametrize("bits", [32, 64])
def test_scale_and_offset_round_twice(run_kernel, bits):
    dtype, rng = np.dtype(f"float{bits}"), np.random.default_rng(0)
    values = np.concatenate([hard_values(dtype), rng.normal(size=1001).astype(dtype)])
    scale, offset = rng.normal(size=(2, values.size)).astype(dtype)
    actual = elementwise(run_kernel, f"affine{bits}", dtype, values, scale, offset)
    with np.errstate(all="ignore"):
        assert_is_cast_of(actual, values * scale + offset)
