"""Values that are hard to cast, and what NumPy and ml_dtypes make of them."""

import functools
import warnings

import ml_dtypes
import numpy as np
from copy_reference import random_array

NARROW_FLOATS = [
    np.dtype(each)
    for each in (np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2)
]
# In the order of the table in kernels.h.
KERNEL_TYPES = [*map(np.dtype, "?BbHhIiLlfd"), *NARROW_FLOATS]


def is_complex(dtype):
    return dtype.kind == "c" or "complex" in dtype.name


def cast(values, dtype):
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", np.exceptions.ComplexWarning)
        if not np.can_cast(values.dtype, dtype, "unsafe"):
            # Where ml_dtypes has no cast of its own, the exact value is what there is to round.
            values = values.astype("c8" if is_complex(values.dtype) else "f4")
        return values.astype(dtype)


def reverse_bytes(values):
    """The same numbers in the other byte order, without relying on a dtype's own byte swap."""
    width = values.itemsize // (2 if is_complex(values.dtype) else 1)
    parts = np.ascontiguousarray(values).view("u1").reshape(-1, width)
    return parts[:, ::-1].copy().reshape(-1).view(values.dtype.newbyteorder()).reshape(values.shape)


def every_pattern(dtype):
    return np.arange(1 << 8 * dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)


def neighbours(values):
    with np.errstate(all="ignore"):
        return np.concatenate([np.nextafter(values, -np.inf), values, np.nextafter(values, np.inf)])


def around_ties(narrow, wide):
    """Each value of `narrow` and each tie between two, with their neighbours in `wide`."""
    exact = cast(every_pattern(narrow), "f8")
    exact = np.unique(np.abs(exact[np.isfinite(exact)]))
    exact = np.append(exact, 2 * exact[-1] - exact[-2])
    points = cast(np.concatenate([exact, (exact[1:] + exact[:-1]) / 2]), wide)
    return neighbours(np.concatenate([points, -points]))


@functools.cache
def hard_values(dtype):
    """Every pattern of a narrow type. Of a wide one: limits, ties, near ties and random bits."""
    if dtype == np.bool_:
        return np.arange(256) % 3 == 0
    if dtype.itemsize <= 2:
        return every_pattern(dtype)
    if is_complex(dtype):
        if dtype.kind != "c":
            return random_array(4000, dtype)
        parts = hard_values(np.finfo(dtype).dtype)
        return np.stack([parts, np.random.default_rng(0).permutation(parts)], 1).view(dtype)[:, 0]
    # Ties of each mantissa, and numbers that only an earlier rounding would turn into ties.
    whole = [
        sign * ((1 << power) + (odd << power >> bits) + nudge)
        for power in range(65)
        for bits in (3, 4, 8, 11, 24, 53)
        for odd in (0, 1, 3)
        for nudge in (-1, 0, 1)
        for sign in (1, -1)
    ]
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        fitting = sorted(each for each in set(whole) if limits.min <= each <= limits.max)
        return np.concatenate([np.array(fitting, dtype), random_array(500, dtype)])
    special = [0.0, 0.5, 1.5, 255.9, np.inf, np.nan, 448, 464, 57344, 61440, 65504, 65520]
    special += [2.0**power for power in (-1074, -150, -149, -134, -133, -126, -25, -24, -17, -10)]
    special += [float(np.finfo(each).max) for each in ("f4", "f8")]
    points = cast(np.unique([*map(float, whole), *special, *(-each for each in special)]), dtype)
    wide = np.dtype("f4" if dtype.itemsize == 4 else "f8")
    nans = (np.array([np.inf, -np.inf], wide).view(f"u{wide.itemsize}") + 1).view(wide)
    others = [np.array([0.0, -0.0], wide), nans, random_array(500, wide)]
    return np.concatenate([neighbours(points), cast(np.concatenate(others), dtype)])


def overflows(values, dtype):
    """Where a cast from floats to integers has no specified result."""
    if values.dtype.kind in "biu" or "int" not in dtype.name:
        return np.zeros(values.shape, bool)
    limits = ml_dtypes.iinfo(dtype)
    with np.errstate(all="ignore"):
        whole = np.trunc(cast(values, "f8"))
        return ~((whole >= float(limits.min)) & (whole < float(limits.max + 1)))


def assert_is_cast_of(actual, values, note=""):
    """Compares bit for bit, except for NaN payloads and overflows to integers."""
    if not actual.dtype.isnative:
        actual = reverse_bytes(actual)
    expected = cast(values, actual.dtype)
    if actual.tobytes() == expected.tobytes():
        return
    actual, expected, values = actual.ravel(), expected.ravel(), values.ravel()
    if actual.dtype.kind == "c":
        sides = [(actual.real, expected.real), (actual.imag, expected.imag)]
    else:
        sides = [(actual, expected)]
    for ours, theirs in sides:
        with np.errstate(all="ignore"):
            if ours.itemsize > 8:  # A long double has padding.
                differs = (ours != theirs) | (np.signbit(ours) != np.signbit(theirs))
            else:
                differs = ours.view(f"u{ours.itemsize}") != theirs.view(f"u{ours.itemsize}")
            differs &= ~(np.isnan(ours) & np.isnan(theirs))
        wrong = np.flatnonzero(differs)
        wrong = wrong[~overflows(values[wrong], actual.dtype)]
        assert wrong.size == 0, (
            f"{values.dtype} to {actual.dtype} {note}: {wrong.size} wrong, from {wrong[0]} on: "
            f"{values[wrong[:3]]!r} gave {actual[wrong[:3]]!r}, not {expected[wrong[:3]]!r}"
        )
