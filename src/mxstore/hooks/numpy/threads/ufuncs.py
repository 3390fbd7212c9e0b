"""Which ufuncs are safe on the workers, and which of those are slow enough to share when small."""

from __future__ import annotations

import numpy as np
from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

from mxstore.hooks.numpy.threads.ufunc_patches import patch_ufunc
from mxstore.hooks.numpy.threads.versions import compared_module

_COSTLY = """
    arccos arccosh arcsin arcsinh arctan arctan2 arctanh cbrt cos cosh divmod exp exp2 expm1
    float_power floor_divide fmod hypot log log10 log1p log2 logaddexp logaddexp2 power remainder
    sin sinh tan tanh
"""

_FOURIER_MODULE = "numpy.fft._pocketfft_umath"
_FOURIER = "fft ifft irfft rfft_n_even rfft_n_odd"

_SPECIAL_MODULE = "scipy.special._ufuncs"
# These keep no state, and tell of errors only through `scipy.special.errstate`. Many others warn or
# raise from inside their loops.
_SPECIAL = """
    beta betaln boxcox boxcox1p cbrt entr erf erfc erfcinv erfcx exp10 exp2 expit expm1 exprel gamma
    gammainc gammaincc gammaln huber i0 i0e i1 i1e j0 j1 k0 k0e k1 k1e kl_div log1p log_expit
    log_ndtr logit ndtr ndtri pseudo_huber psi rel_entr xlog1py xlogy y0 y1
"""


def patch_numpys(on: bool) -> None:
    costly = set(_COSTLY.split())
    for ufunc in numpy_ufuncs():
        patch_ufunc(ufunc, on, costly=ufunc.__name__ in costly)


def patch_fouriers(on: bool) -> None:
    for ufunc in _ufuncs_in(compared_module(_FOURIER_MODULE), _FOURIER):
        patch_ufunc(ufunc, on)


def patch_scipys(on: bool) -> None:
    for ufunc in scipy_ufuncs():
        patch_ufunc(ufunc, on, geterr=compared_module(_SPECIAL_MODULE).geterr)


def numpy_ufuncs() -> list[np.ufunc]:
    found = {each for each in vars(_multiarray_umath).values() if isinstance(each, np.ufunc)}
    elementwise = [each for each in found if each.signature is None and each.ntypes]
    return sorted(elementwise, key=lambda ufunc: ufunc.__name__)


def scipy_ufuncs() -> list[np.ufunc]:
    return _ufuncs_in(compared_module(_SPECIAL_MODULE), _SPECIAL)


def _ufuncs_in(module: object, names: str) -> list[np.ufunc]:
    """There are none until the program has imported the module."""
    found = (getattr(module, name, None) for name in names.split())
    return [each for each in found if isinstance(each, np.ufunc)]
