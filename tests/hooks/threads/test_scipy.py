"""SciPy's special functions and filters go the same with threads as without."""

import functools
import os
import warnings

import numpy as np
import pytest
from numpy_calls import REALS, SHAPES, array_of, compare, some, threaded

from mxstore.hooks.numpy.threads.selfcheck import filters_agree
from mxstore.hooks.numpy.threads.sharing import calls_taken
from mxstore.hooks.numpy.threads.ufuncs import _SPECIAL, scipy_ufuncs

special = pytest.importorskip("scipy.special")
ndimage = pytest.importorskip("scipy.ndimage")

SEEDS = range(int(os.environ.get("MXSTORE_TEST_SEEDS", 300)))
MODES = ["reflect", "constant", "nearest", "mirror", "wrap", "grid-wrap", "grid-constant"]


def special_call(ufunc, rng):
    shape, kind = rng.choice(SHAPES), rng.choice(["tame", "hard"])
    dtype = rng.choice(["f4", "f8", "i2", "c16"])
    return ufunc, [array_of(rng, shape, dtype, kind) for _ in range(ufunc.nin)], {}


def test_each_listed_special_function_is_taken_and_goes_as_it_does_without_threads():
    assert len(scipy_ufuncs()) == len(_SPECIAL.split())
    for ufunc in scipy_ufuncs():
        assert compare(functools.partial(special_call, ufunc), range(12)) > 0, ufunc


def test_scipys_own_errstate_is_followed():
    values = np.ones(50_000)
    values[-1] = 0
    with threaded():
        before = calls_taken()
        refused = pytest.raises(special.SpecialFunctionError)
        with special.errstate(singular="raise"), refused:
            special.gammaln(values)
        assert calls_taken() == before
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            assert special.gammaln(values)[-1] == np.inf
        assert calls_taken() == before + 1


@pytest.mark.parametrize(
    ("module", "function", "shape", "taken"),
    [("special", "expit", 1 << 20, "1"), ("ndimage", "uniform_filter", (300, 300), "2")],
)
def test_functions_that_are_imported_later_are_taken(run_python, module, function, shape, taken):
    code = f"""
        import numpy as np, mxstore as mxs
        from mxstore.hooks.numpy.threads.sharing import calls_taken
        values = np.ones({shape})
        mxs.set_num_threads(2)
        mxs.install()
        from scipy.{module} import {function}
        for _ in range(2):
            before = calls_taken()
            {function}(values)
            print(calls_taken() - before)
            mxs.uninstall()
    """
    assert run_python(code).stdout.split() == [taken, "0"]


def filter_call(rng):
    shape, dtype = rng.choice(SHAPES), rng.choice([*REALS, *["f4", "f8", "f8", "u1"] * 3])
    image = array_of(rng, shape, dtype, rng.choice(["tame", "zeros", "zeros", None]))
    if image.dtype.kind == "f" and rng.random() < 0.3:
        image[np.isnan(image)] = np.inf
    other = array_of(rng, shape, rng.choice([dtype, rng.choice(REALS)]))
    options = {"mode": rng.choice(MODES)} | some(
        rng, cval=[-3, 0.25, np.inf, np.nan, np.float64(2)]
    )
    options |= some(rng, output=[image, image, image[::-1], other, other, other.dtype])
    size, axis = rng.choice([1, 2, 3, 4, 5, 9, 24, 41]), rng.randrange(len(shape))
    origin = rng.choice([0, rng.randint(-(size // 2), (size - 1) // 2)])
    weights = array_of(rng, (size,), "f8", rng.choice(["tame", "zeros", None]), "C")
    with np.errstate(all="ignore"):
        weights = weights + rng.choice([0, 1, -1]) * weights[::-1]
    weights[0] += rng.choice([0, 0, 2e-16, 1e-15])
    return rng.choice(
        [
            (ndimage.correlate1d, [image, weights, axis], options | {"origin": origin}),
            (ndimage.convolve1d, [image, weights, axis], options | {"origin": origin}),
            (ndimage.uniform_filter1d, [image, size, axis], options | {"origin": origin}),
            (ndimage.uniform_filter, [image, size], options),
            (ndimage.gaussian_filter, [image, 1.3], options | some(rng, order=[1, 2])),
            (ndimage.sobel, [image, axis], options),
        ]
    )


def test_a_filter_goes_as_it_does_without_threads(level):
    assert compare(filter_call, SEEDS) > 0.4


def test_filters_that_round_in_another_way_fail_the_self_check():
    class Rounded:
        uniform_filter1d = staticmethod(ndimage._nd_image.uniform_filter1d)

        @staticmethod
        def correlate1d(source, weights, axis, output, *rest):
            ndimage._nd_image.correlate1d(source, weights, axis, output, *rest)
            output[3, 4] = np.nextafter(output[3, 4], 0)

    assert filters_agree(ndimage._nd_image)
    assert not filters_agree(Rounded)


def test_uninstall_reaches_what_has_been_wrapped_or_has_left_sys_modules(run_python):
    code = """
        import sys, numpy as np, mxstore as mxs
        from unittest import mock
        from mxstore.hooks.numpy.threads.sharing import calls_taken, set_policy
        image = np.ones((600, 600))
        mxs.set_num_threads(2)
        mxs.install()
        set_policy(insists=True)  # Or on a busy machine, the filter would make it back off.
        with mock.patch.dict(sys.modules):
            from scipy import ndimage, special
        wrapped = mock.Mock(wraps=ndimage._nd_image.correlate1d)
        for switch in (mxs.uninstall, mxs.install):
            with mock.patch.object(ndimage._nd_image, "correlate1d", wrapped):
                switch()
            before = calls_taken()
            ndimage.gaussian_filter(image, 1), special.expit(image)
            print(calls_taken() - before)
    """
    assert run_python(code).stdout.split() == ["0", "3"]


@pytest.mark.parametrize(
    ("setting", "expected"),
    [("pass", "on"), ("scipy.__version__ = '1.2.3'", "off: SciPy 1.2.3 is not one of 1.17")],
)
def test_info_says_whether_scipys_calls_are_taken(run_python, setting, expected):
    code = f"import scipy, mxstore.cli; {setting}; mxstore.cli.main(['info'])"
    assert f"SciPy threads  {expected}" in run_python(code).stdout
