"""Whatever a program can see of a NumPy call is the same with threads as without."""

import ctypes
import functools
import os
import platform
import random
import sys
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import numpy_calls
import pytest
from numpy_calls import compare, threaded, ufunc_call

import mxstore as mxs
from mxstore.hooks.numpy.threads.sharing import calls_taken
from mxstore.hooks.numpy.threads.ufuncs import numpy_ufuncs

SEEDS = range(int(os.environ.get("MXSTORE_TEST_SEEDS", 300)))
VALUES = np.random.default_rng(0).random(50_000) + 0.5


@pytest.mark.parametrize("generate", numpy_calls.GENERATORS, ids=lambda each: each.__name__)
def test_a_generated_call_goes_as_it_does_without_threads(generate):
    assert compare(generate, SEEDS) > 0.3


@pytest.mark.parametrize("generate", [numpy_calls.matrix_reduction, numpy_calls.broadcast_call])
def test_each_level_of_the_kernels_gives_numpys_bits(level, generate):
    assert compare(generate, SEEDS[::3]) > 0.3


@pytest.mark.parametrize("generate", numpy_calls.GENERATORS, ids=lambda each: each.__name__)
def test_what_is_taken_on_one_thread_goes_as_it_does_in_numpy(generate):
    compare(generate, SEEDS[::6], threads=1)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("ufunc", [np.add, np.multiply])
def test_where_two_nans_meet_the_same_one_is_kept(ufunc, dtype):
    def generate(rng):
        columns = rng.choice([3, 17, 45, 131, 259])
        rows = numpy_calls.array_of(rng, (20_000 // columns, columns + 1), dtype, "nans", "C")
        return rng.choice(
            [
                (ufunc, [rows[:, 1:], rows[:, :-1]], {}),
                (ufunc, [rows[:, 1:], rows[0, :-1]], {}),
                (ufunc.accumulate, [rows[:20].repeat(20, axis=1)], {}),
                (ufunc.reduce, [rows], {"axis": rng.randrange(2)}),
            ]
        )

    assert compare(generate, range(60)) > 0.5


def test_booleans_of_any_byte_go_as_they_do_without_threads():
    def generate(rng):
        rows = numpy_calls.array_of(rng, (12, 2100), "?", "hard", "C")[:, ::-1]
        ufunc = rng.choice([np.logical_xor, np.logical_and, np.logical_or, np.equal, np.less])
        return ufunc, [np.uint8([[rng.choice([0, 1, 2])]]).view(bool), rows], {}

    assert compare(generate, range(40)) == 1


def test_extremes_that_pass_over_signalling_nans_go_as_they_do_without_threads():
    def generate(rng):
        rows = numpy_calls.array_of(rng, (40, 550), "f8", "tame", "C")
        rows.view("u8")[rng.randrange(40)] = 0x7FF0000000000001
        return (
            rng.choice([np.fmin, np.fmax]).reduce,
            [rows[:, ::-1]],
            {"axis": rng.choice([0, None])},
        )

    compare(generate, range(40))


def test_a_strided_output_of_booleans_goes_as_it_does_without_threads():
    def generate(rng):
        rows = numpy_calls.array_of(rng, (30, 700), rng.choice(["f4", "f8"]), "hard", "C")
        return rng.choice([np.isnan, np.isfinite]), [rows], {"out": np.zeros((700, 30), bool).T}

    assert compare(generate, range(8)) == 1


@pytest.mark.parametrize("special", [1, np.inf, 3e38])
@pytest.mark.parametrize(("function", "dtype"), [(np.fft.irfft, "f4"), (np.fft.fft, "c8")])
def test_a_transform_in_place_that_meets_an_error_goes_as_it_does_without_threads(
    function, dtype, special
):
    def generate(rng):
        rows = numpy_calls.array_of(rng, (100, 128), dtype, "tame", "C")
        rows[70, :9] = special
        return function, [rows, 128], {"out": rows}

    compare(generate, range(2))


def test_small_arithmetic_goes_as_it_does_without_the_shortcut():
    compare(numpy_calls.small_arithmetic, range(5 * len(SEEDS)))
    small = VALUES[:8]
    with threaded():
        before = mxs.stats().num_allocs
        small * 2.0
        assert mxs.stats().num_allocs == before + 1  # NumPy would make an array of the number.


def test_each_ufunc_is_taken_and_goes_as_it_does_without_threads():
    never_taken = {
        ufunc.__name__
        for ufunc in numpy_ufuncs()
        if not compare(functools.partial(ufunc_call, ufuncs=[ufunc]), SEEDS[::25])
    }
    assert never_taken <= {"isnat", "gcd", "lcm", "ldexp"}  # Few or none of these types suit them.


@pytest.mark.parametrize("size", [16, 1024, 2000, 10_000_000])
def test_the_programs_own_buffer_size_is_followed(size):
    with np.errstate():
        np.setbufsize(size)
        assert compare(ufunc_call, SEEDS[::8]) > 0.3
        assert compare(numpy_calls.reduction, SEEDS) > 0.2
        mirrored = VALUES.reshape(100, -1)[::2, ::-1]
        compare(lambda rng: (np.sum, [mirrored], {}), range(1))


def test_at_the_real_threshold_large_calls_are_taken_and_small_ones_are_not():
    large, small = np.resize(VALUES, (600, 500)), VALUES[:1000].reshape(20, 50)
    calls = [np.negative, np.sum, np.argmax, np.sort, lambda a: a.T.copy(), lambda a: a[a > 1]]
    expected = [call(array).tobytes() for array in (small, large) for call in calls]
    found, taken = [], []
    with threaded(1 << 20):
        for array in (small, large):
            for call in calls:
                before = calls_taken()
                found.append(call(array).tobytes())
                taken.append(calls_taken() > before)
    assert found == expected
    assert taken == [False] * len(calls) + [True] * len(calls)


@pytest.mark.parametrize("place", [0, 25_000, -1])
def test_an_error_in_any_threads_part_is_reported_once_as_errstate_says(place):
    values, calls = VALUES.copy(), []
    values[place] = 0
    with threaded():
        with np.errstate(all="call", call=lambda *event: calls.append(event)):
            np.log(values)
        with np.errstate(divide="ignore"), warnings.catch_warnings():
            warnings.simplefilter("error")
            np.log(values)
        with np.errstate(divide="raise"), pytest.raises(FloatingPointError, match="in log") as info:
            np.log(values, out=values)
    assert calls == [("divide by zero", 1)]
    assert values[place] == -np.inf
    assert [frame.filename for frame in traceback.extract_tb(info.tb)] == [__file__]


def test_every_float16_is_cast_as_numpy_does_and_a_quiet_underflow_is_not_done_twice():
    halves = np.arange(1 << 16, dtype="u2").view("f2")
    halves = halves[~np.isnan(halves)]
    nearby = halves.astype("f4").view("u4")[:, None] + np.uint32([0, 1, 4095, 4096, 4097, 8191])
    singles = nearby.view("f4")[np.abs(halves) < 65504]
    expected = halves.astype("f4").tobytes(), singles.astype("f2").tobytes()
    with threaded():
        before = calls_taken()
        assert (halves.astype("f4").tobytes(), singles.astype("f2").tobytes()) == expected
        assert calls_taken() == before + 2


@pytest.mark.parametrize("function", [np.prod, np.cumprod])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_product_that_underflows_is_done_twice_only_to_report_that(function, axis):
    values = np.resize(VALUES, (100, 2100)) * 1e-5
    expected = function(values, axis).tobytes()
    with threaded():
        before = calls_taken()
        assert function(values, axis).tobytes() == expected
        assert calls_taken() == before + 1
        with np.errstate(under="raise"), pytest.raises(FloatingPointError, match="underflow"):
            function(values, axis)


def test_a_flag_from_before_the_call_is_not_blamed_on_it():
    with threaded(), np.errstate(all="raise"):
        assert float(VALUES[0]) * 1e308 * 1e308 == np.inf
        assert np.isfinite(VALUES + 1).all()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the constant is x86's")
def test_the_workers_round_as_the_caller_does():
    libm, upward = ctypes.CDLL("libm.so.6"), 0x800
    values = np.resize(VALUES, 2_000_000)
    with threaded():
        nearest = values / 3  # The workers start in this mode.
    libm.fesetround(upward)
    try:
        expected = values / 3
        with threaded():
            found = [values / 3 for _ in range(5)]
    finally:
        libm.fesetround(0)
    assert not np.array_equal(nearest, expected)
    assert all(np.array_equal(each, expected) for each in found)


def test_subclasses_and_overrides_are_left_to_numpy():
    class Tagged(np.ndarray):
        pass

    class Overriding:
        def __array_ufunc__(self, ufunc, method, *inputs, **options):
            return method

    tagged = VALUES.view(Tagged)
    with threaded():
        before = calls_taken()
        results = [tagged + 1, VALUES + tagged, tagged.copy(), tagged.sum(keepdims=True)]
        results += [np.add(VALUES, 1, out=tagged.copy()), tagged[tagged.view(np.int64) % 9]]
        assert np.add(VALUES, Overriding()) == "__call__"
        assert calls_taken() == before
    assert {type(each) for each in results} == {Tagged}


@pytest.mark.unsanitized("NumPy finds the interpreter on the stack by way of backtrace")
def test_as_many_temporaries_are_reused():
    def count_arrays():
        before = mxs.stats().num_allocs
        result = VALUES * VALUES + VALUES - VALUES
        return mxs.stats().num_allocs - before, result.tobytes()

    with threaded(1 << 40):
        expected = count_arrays()
    with threaded():
        assert count_arrays() == expected


def test_another_packages_dtype_is_left_to_numpy():
    scaled = VALUES.astype(np._core._multiarray_umath._get_sfloat_dtype()(2.0))
    with threaded():
        before = calls_taken()
        results = [scaled.copy(), np.array(scaled), VALUES.astype(scaled.dtype), scaled.ravel("F")]
        results = [each.astype("f8") for each in results]
        assert calls_taken() == before
    assert all(np.array_equal(each, VALUES) for each in results)


@pytest.mark.parametrize(
    "call",
    [
        lambda: np.where(VALUES < 0, np.float32(0), 2**60 + 2**36 + 1),
        lambda: np.add(VALUES, 1, out=np.empty((0, VALUES.size))),
        lambda: VALUES.sum(out=...),
        lambda: np.add.reduce(VALUES, out=...),
        lambda: np.concatenate([None, VALUES]),
        lambda: np.concatenate([VALUES, [1, 2]]),
        lambda: VALUES.astype("f4", order="c"),
        lambda: VALUES.reshape(100, -1).T.reshape(-1, -1),
    ],
)
def test_an_odd_call_goes_as_it_does_without_threads(call):
    compare(lambda rng: (call, [], {}), range(1))


def test_no_python_code_runs_inside_a_call():
    """A signal handler would run there too, and its exception could be taken for a refusal."""
    rows, narrow, where = (
        VALUES.reshape(100, -1),
        VALUES[:500].astype("f4"),
        np.where._implementation,
    )
    called = []
    with threaded():
        before = calls_taken()
        sys.setprofile(lambda frame, event, _: event == "call" and called.append(frame))
        try:
            rows.T.reshape(-1), rows * narrow, where(rows > 1, rows, 0), np.add.reduce(rows, 1)
        finally:
            sys.setprofile(None)
        assert calls_taken() - before >= 5
    assert called == []


@pytest.mark.unsanitized("a sanitizer's frames are larger")
def test_a_thread_with_the_smallest_stack_can_make_large_calls(run_python):
    code = """
        import contextlib, random, threading, numpy as np, numpy_calls
        from numpy_calls import threaded

        # A Fourier transform overflows such a stack in NumPy alone.
        generators = [each for each in numpy_calls.GENERATORS if each != numpy_calls.fourier_call]
        calls = [each(random.Random(seed)) for each in generators for seed in range(40)]
        pixels = np.ones((200, 200, 15), "u1")

        def work():
            rows = np.ones((20_000, 50))
            print(rows.sum(0)[0], (rows + rows).T.copy().max(), rows[rows > 0].sum())
            for image in (pixels, pixels[..., :3].copy(), pixels[..., :3].copy()[:, ::-1]):
                image.transpose(2, 0, 1).copy().transpose(1, 2, 0)[:, ::-1].copy()
            for function, arguments, options in calls:
                with contextlib.suppress(Exception), np.errstate(all="ignore"):
                    function(*arguments, **options)

        for size in (64, 32):  # Newer Pythons refuse the second.
            with contextlib.suppress(ValueError):
                threading.stack_size(size << 10)
        with threaded():
            thread = threading.Thread(target=work)
            thread.start()
            thread.join()
    """
    assert run_python(code).stdout == "20000.0 2.0 1000000.0\n"


def test_a_limit_refuses_a_result_in_numpys_words():
    with mxs.limit(1000), pytest.raises(MemoryError) as expected:
        VALUES + VALUES
    with threaded(), mxs.limit(1000), pytest.raises(MemoryError) as found:
        VALUES + VALUES
    assert (found.type, str(found.value)) == (expected.type, str(expected.value))
    assert len(found.traceback) == 1


def test_callers_on_several_threads_get_their_own_results():
    def run(seed):
        rng = random.Random(seed)
        function, arguments, options = rng.choice(numpy_calls.GENERATORS)(rng)
        try:
            with np.errstate(all="ignore"):
                result = function(*arguments, **options)
        except Exception as error:
            return str(error)
        return [each.tobytes() for each in numpy_calls.arrays_in([result, *arguments])]

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        expected = list(map(run, range(150)))
        with threaded(), ThreadPoolExecutor(4) as callers:
            found = list(callers.map(run, range(150)))
    assert [seed for seed in range(150) if found[seed] != expected[seed]] == []
