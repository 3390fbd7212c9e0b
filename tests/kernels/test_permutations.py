"""Layouts with routes of their own: tiles, channels, short runs, stages, bands and squares."""

import itertools
import math
import random

import ml_dtypes
import numpy as np
import pytest
from copy_reference import check_copy, random_array

pytestmark = [pytest.mark.numerical, pytest.mark.usefixtures("level")]

widths = pytest.mark.parametrize("dtype", ["u1", "u2", "u4", "u8", "c16"])


def span(shape, strides, itemsize):
    """Returns the first element's offset, and the bytes from the lowest element to the highest."""
    reaches = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    return -sum(each for each in reaches if each < 0), sum(map(abs, reaches)) + itemsize


@pytest.fixture
def check_fenced(fenced_pair):
    """Copies between views laid out like the given ones, against each of the guard pages.

    No byte between or next to the destination's elements may change.
    """

    def place(like, memory, at_end):
        first, nbytes = span(like.shape, like.strides, like.itemsize)
        window = memory[-nbytes - 128 :] if at_end else memory[: nbytes + 128]
        geometry = {"offset": first + 128 * at_end, "strides": like.strides}
        return window, lambda buffer: np.ndarray(like.shape, like.dtype, buffer, **geometry)

    def check(dst_like, src_like):
        for at_end in (False, True):
            written, dst_in = place(dst_like, fenced_pair[0], at_end)
            read, src_in = place(src_like, fenced_pair[1], at_end)
            np.invert(written, out=written)  # Or an earlier check may have left the right answer.
            expected = written.copy()
            check_copy(dst_in(written), src_in(read))
            dst_in(expected)[...] = dst_in(written)
            assert written.tobytes() == expected.tobytes()

    return check


def dense(view):
    return np.empty(view.shape, view.dtype)


@widths
@pytest.mark.parametrize("channels", range(2, 18))
def test_channels_go_from_interleaved_to_planar_and_back(check_fenced, dtype, channels):
    for pixels in (5, 128, 193, 40_000 // channels // np.dtype(dtype).itemsize):
        packed, planar = np.empty((pixels, channels), dtype), np.empty((channels, pixels), dtype).T
        for kept in np.s_[:, ::-1, :-1, -2::-1, ::2]:
            for dst, src in [(planar, packed), (packed, planar)]:
                count = src[:, kept].shape[1]
                check_fenced(np.empty_like(dst[:, :count]), src[:, kept])
        check_fenced(packed[:, :-1], planar[:, :-1])
        check_fenced(planar, packed[::-1])
        check_fenced(packed, planar[::-1])
        check_fenced(packed, packed[:, ::-1])


@widths
def test_matrices_transpose_at_every_size_around_a_tile(check_fenced, dtype):
    sides = [2, 3, 4, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 129]
    for shape in itertools.product(sides, repeat=2):
        src = np.empty(shape, dtype).T
        check_fenced(dense(src), src)


@widths
@pytest.mark.parametrize("shape", [(512, 512), (511, 513), (1024, 64), (19, 4099), (4099, 19)])
def test_matrices_of_many_blocks_transpose(check_fenced, threads, either_route, dtype, shape):
    src = np.empty(shape, dtype).T
    check_fenced(dense(src), src)


@widths
def test_streamed_planes_transpose_into_rows_of_any_alignment(
    check_fenced, threads, streamed, dtype
):
    rng, width = random.Random(dtype), np.dtype(dtype).itemsize
    for _ in range(30):
        read, written = rng.choice(
            [(64, 9000), (192, 2112), (1000, 1024), (4300, 64), (4300, 600), (150, 17_000)]
        )
        rows, columns = (nbytes // width + rng.choice([0, 0, 1, 3]) for nbytes in (read, written))
        planes = np.empty((2, columns, rows + rng.choice([0, 5])), dtype)[..., :rows]
        src = rng.choice([planes, planes[:, ::-1], np.broadcast_to(planes[:, :1], planes.shape)])
        src = src.transpose(rng.choice([(0, 2, 1), (2, 0, 1)]))
        row = columns * width + rng.choice([0, 1, -columns * width % 64])
        memory = np.empty(2 * rows * row, "u1")
        dst = np.ndarray(src.shape, dtype, memory, 0, (src.shape[1] * row, row, width))
        check_fenced(dst, src)


@widths
def test_source_rows_that_span_two_axes_transpose(check_fenced, threads, dtype):
    rng, width = random.Random(dtype), np.dtype(dtype).itemsize
    for _ in range(30):
        short = rng.choice([2, 3, 9, 64 // width + 1, 255 // width])
        long = rng.choice([256, 520, 700]) // (short * width) + rng.choice([1, 2])
        columns = rng.choice([256 // width, 300 // width + 1, 1100])
        planes = np.empty((2, columns, long + rng.choice([0, 1]), short), dtype)[:, :, :long]
        src = planes[:, :: rng.choice([1, -1])].transpose(*rng.sample([0, 2, 3], 3), 1)
        check_fenced(np.empty((*src.shape[:3], columns + 1), dtype)[..., 1:], src)
        check_fenced(dense(src), src)


@widths
@pytest.mark.parametrize("side", [2, 7, 16])
def test_patches_go_from_planar_to_interleaved(check_fenced, threads, either_route, dtype, side):
    for channels in (2, 3, 4):
        images = np.empty((2, channels, 100 // side, side, 130 // side, side), dtype)
        for src in (images, images[:, ::-1], images[..., ::-1]):
            src = src.transpose(0, 2, 4, 3, 5, 1)
            check_fenced(dense(src), src)


@pytest.mark.parametrize(("dst_type", "src_type"), [("u1", "u1"), ("u2", "u2"), ("f4", "i2")])
def test_packed_blocks_with_ragged_strips_are_exact(threads, dst_type, src_type):
    for shape, axes in [
        ((301, 2077), (1, 0)),
        ((37, 11, 419), (2, 1, 0)),
        ((70, 90, 47), (2, 1, 0)),
    ]:
        source = random_array(shape, src_type)
        for src in (source.transpose(axes), source[::-1, ..., ::-1].transpose(axes)):
            check_copy(np.zeros(src.shape, dst_type), src)


def test_three_byte_pixels_transpose_and_rotate_at_every_size_around_a_tile(check_fenced):
    for shape in itertools.product([2, 3, 4, 5, 6, 8, 9, 16, 17, 18, 33, 200], repeat=2):
        turned = np.empty((*shape, 3), "u1").transpose(1, 0, 2)
        for src in (turned, turned[::-1], turned[:, ::-1]):
            check_fenced(dense(src), src)
        check_fenced(np.empty((shape[1], shape[0] + 1, 3), "u1")[:, :-1], turned)


def test_runs_of_any_short_length_move_whole(check_fenced):
    for run in [*range(1, 70), 127, 128, 129, 511, 512, 513, 1023, 1024, 1025]:
        pixels = np.empty((23, 19, run), "u1")
        padded = np.empty((23, 19, run + 1), "u1")[..., :run]
        for src in (pixels.transpose(1, 0, 2), pixels[:, ::-1], pixels[::2, ::2], padded):
            check_fenced(dense(src), src)
        check_fenced(padded, pixels)


@widths
@pytest.mark.parametrize("step", [-2, -1, 0, 2, 3])
def test_a_stepped_source_is_not_read_past_its_last_element(check_fenced, dtype, step):
    for length in (2, 15, 16, 32, 33, 64, 128, 129, 4096):
        row = np.empty(3 * length, dtype)
        src = row[::step][:length] if step else np.broadcast_to(row[0], length)
        check_fenced(dense(src), src)


@widths
def test_every_permutation_of_four_axes(check_fenced, dtype):
    for axes in itertools.permutations(range(4)):
        src = np.empty((3, 17, 32, 37 if dtype in ("u1", "u2") else 9), dtype).transpose(axes)
        check_fenced(dense(src), src)


@widths
@pytest.mark.parametrize("rank", [5, 6, 7, 9, 12])
def test_permutations_of_higher_rank_with_flips_and_gaps(check_fenced, threads, dtype, rank):
    rng = random.Random(f"{dtype} {rank}")
    for _ in range(3):
        shape = [2] * rank
        while math.prod(shape) * np.dtype(dtype).itemsize < 200_000:
            shape[min(rng.randrange(rank), rng.randrange(rank))] += rng.choice([1, 2, 3])
        rng.shuffle(shape)
        flips = tuple(slice(None, None, rng.choice([1, 1, 1, -1])) for _ in shape)
        src = np.empty(shape, dtype)[flips].transpose(rng.sample(range(rank), rank))
        gapped = np.empty(np.add(src.shape, np.arange(rank) == rng.randrange(rank)), dtype)
        check_fenced(gapped[tuple(map(slice, src.shape))], src)


LARGE = {
    "attention heads": ("u2", "u2", (3, 1409, 32, 64), lambda src: src.transpose(0, 2, 1, 3), 0),
    "3-byte pixels": ("u1", "u1", (2371, 2377, 3), lambda src: src.transpose(1, 0, 2)[::-1], 0),
    "interleaved": ("u8", "u8", (5, 420_001), lambda src: src.T, 0),
    "six axes": (
        "c16",
        "c16",
        (7, 9, 11, 8, 13, 15),
        lambda src: src.transpose(4, 1, 5, 0, 3, 2),
        0,
    ),
    "short padded rows": ("u8", "u8", (33, 64_001), lambda src: src.T, 3),
    "long padded rows": ("u8", "u8", (3001, 701), lambda src: src, 1),
    "broadcast": ("u8", "u8", (1, 1451), lambda src: np.broadcast_to(src, (1453, 1451)), 0),
    "widened to planar": ("f8", "u1", (839, 841, 3), lambda src: src.transpose(2, 0, 1), 0),
    "swapped twice": (">f8", ">i2", (1451, 1453), lambda src: src[:, ::-1], 5),
    "from float8": ("f8", ml_dtypes.float8_e4m3fn, (1451, 1453), lambda src: src.T, 0),
}


@pytest.mark.parametrize("name", LARGE)
def test_streamed_copies_are_exact_and_leave_the_gaps_alone(threads, name):
    dst_type, src_type, shape, view, padding = LARGE[name]
    src = view(random_array(shape, src_type))
    padded_shape = (*src.shape[:-1], src.shape[-1] + padding)
    memory = np.zeros(math.prod(padded_shape) * np.dtype(dst_type).itemsize + 192, "u1")
    start = -memory.ctypes.data % 64 + random.Random(name).choice([0, 3, 16])
    padded = np.ndarray(padded_shape, dst_type, memory, start)
    dst = padded[..., : src.shape[-1]]
    assert dst.nbytes > 16 << 20
    check_copy(dst, src)
    assert not padded[..., src.shape[-1] :].any()
    assert not memory[:start].any() and not memory[start + padded.nbytes :].any()
