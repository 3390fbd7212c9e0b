"""Seeded calls to NumPy, and all that a program could see of how one went.

Each generator takes a `random.Random`, and returns a function with its arguments. The same seed
gives equal arguments in new memory, so a call can be made once with threads and once without.
"""

import contextlib
import functools
import math
import operator
import random
import warnings

import numpy as np

import mxstore as mxs
from mxstore.hooks.numpy.threads.sharing import calls_taken, set_policy
from mxstore.hooks.numpy.threads.ufuncs import numpy_ufuncs
from mxstore.kernels.plan import stream_from

LARGE = 8192  # Bytes. With this threshold the arrays below are large, and each has several cuts.
REALS = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]
DTYPES = [*REALS, "c8", "c16", *["f4", "f8"] * 4]
SHAPES = [
    *[(20_011,), (8193,), (16_385,), (1, 9000), (9001, 1), (3, 9000), (2, 17_000), (7000, 3)],
    *[(131, 150), (150, 131), (17, 1100), (1100, 17), (5, 4200), (300, 64), (9, 2500)],
    *[(40, 50, 11), (3, 70, 90), (70, 90, 3), (30, 1, 700), (6, 5, 30, 31), (4, 3, 2100)],
]
NUMBERS = [0, 1, -1, 2, 3, 255, 300, 2**40, 2**70, 0.5, -0.0, 2.0, 1e-42, 1e300, math.nan, math.inf]
NUMBERS += [True, 1.5 - 2j]
POOL = 200_000


@functools.cache
def pool_of(dtype, kind):
    """Tame values raise no error, and hard ones have every kind of bit pattern among them."""
    generator, dtype = np.random.default_rng(0), np.dtype(dtype)
    if dtype.kind == "c":
        return np.resize(pool_of(f"f{dtype.itemsize // 2}", kind), 2 * POOL).view(dtype)
    bits = np.frombuffer(generator.bytes(POOL * dtype.itemsize), dtype)
    if dtype.kind == "b":
        return (
            bits if kind == "hard" else generator.random(POOL) < (0.5 if kind == "tame" else 0.01)
        )
    if dtype.kind != "f":
        return bits if kind == "hard" else generator.integers(kind == "tame", 100, POOL, dtype)
    values = (generator.random(POOL) * 4 + 0.1).astype(dtype)
    if kind == "tame":
        return values
    if kind == "zeros":
        return np.where(
            generator.random(POOL) < 0.5, values, generator.choice([0.0, -0.0], POOL)
        ).astype(dtype)
    words = f"u{dtype.itemsize}"
    nans = (bits.view(words) | np.array(np.nan, dtype).view(words)).view(dtype)
    if kind in ("gaps", "nans"):
        return np.where(generator.random(POOL) < (0.0005 if kind == "gaps" else 0.5), nans, values)
    special = generator.choice(np.array([0.0, -0.0, np.inf, -np.inf], dtype), POOL)
    return np.choose(generator.integers(0, 5, POOL), [values, -values, bits, nans, special])


def values_for(rng, dtype, count, kind=None):
    kind = kind or rng.choice(["tame", "tame", "hard", "hard", "zeros", "gaps"])
    start = rng.randrange(POOL - count) if count < POOL else 0
    return np.frombuffer(bytearray(np.resize(pool_of(dtype, kind)[start:][:count], count)), dtype)


def array_of(rng, shape, dtype=None, kind=None, layout=None):
    dtype = dtype or rng.choice(DTYPES)
    layout = layout or rng.choice("CCCCCFFPPSSRRXXUB")
    order = list(range(len(shape)))
    if layout == "F":
        order.reverse()
    elif layout in "PX":
        rng.shuffle(order)
    steps = [rng.choice([1, 1, 2]) if layout in "SX" and len(shape) < 4 else 1 for _ in shape]
    padding = [rng.choice([0, 3]) if layout in "SX" else 0 for _ in shape]
    whole = [shape[axis] * steps[axis] + padding[axis] for axis in order]
    flat = values_for(rng, dtype, math.prod(whole), kind)
    if layout == "U":
        flat = np.frombuffer(bytearray(b"\0" + flat.tobytes()), dtype, offset=1)
    elif layout == "B":
        flat = flat.byteswap().view(flat.dtype.newbyteorder())
    array = flat.reshape(whole).transpose(np.argsort(order))
    array = array[(*(slice(0, n * step, step) for n, step in zip(shape, steps, strict=True)), ...)]
    if layout in "RX":
        array = array[(*(slice(None, None, rng.choice([1, -1])) for _ in shape), ...)]
    return array


def companion(rng, shape, dtype=None):
    """Something that broadcasts to the shape."""
    choice = rng.randrange(10)
    if choice < 2:
        return rng.choice(NUMBERS)
    if choice == 2:
        return array_of(rng, (), dtype, layout="C")[rng.choice([(), ...])]
    if choice < 5:
        shape = [rng.choice([1, length]) for length in shape][rng.randrange(len(shape)) :]
    return array_of(rng, tuple(shape), dtype)


def some(rng, **choices):
    """About a third of the options, each with one of its values."""
    return {name: rng.choice(values) for name, values in choices.items() if rng.random() < 0.35}


def axis_for(rng, array):
    return rng.randrange(-array.ndim, array.ndim + (rng.random() < 0.02))


def ufunc_call(rng, ufuncs=None):
    common = [np.add, np.subtract, np.multiply, np.divide, np.fmax, np.minimum, np.less]
    ufunc = rng.choice(ufuncs or (common if rng.random() < 0.4 else numpy_ufuncs()))
    shape, dtype = rng.choice(SHAPES), rng.choice(DTYPES)
    inputs = [array_of(rng, shape, dtype)]
    inputs += [
        companion(rng, shape, rng.choice([dtype, dtype, None])) for _ in range(ufunc.nin - 1)
    ]
    first = inputs[0]
    rng.shuffle(inputs)
    options = {}
    if rng.random() < 0.3:
        options = some(rng, dtype=[*DTYPES, None, float], casting=["unsafe", "safe", "no"])
    if rng.random() < 0.3:
        fresh = array_of(rng, shape, rng.choice([dtype, dtype, None]))
        options["out"] = rng.choice([first, first, first[::-1], fresh, fresh, (fresh,)])
    return ufunc, inputs, options


def operator_call(rng):
    names = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and_", "iadd", "imul", "eq"]
    shape, dtype = rng.choice(SHAPES), rng.choice(DTYPES)
    operands = [array_of(rng, shape, dtype), companion(rng, shape, rng.choice([dtype, None]))]
    return getattr(operator, rng.choice(names)), operands, {}


def broadcast_call(rng):
    """Operands of one dtype with short rows, which need not be walked as NumPy walks them."""
    ufunc = rng.choice([np.add, np.add, np.subtract, np.multiply, np.divide, np.less, np.maximum])
    shape, dtype = rng.choice(SHAPES[7:]), rng.choice(["f4", "f8", "f8", "f2", "i2", "i8"])
    inputs = [
        array_of(rng, own, dtype, rng.choice(["tame", "zeros", None]), rng.choice("CCCCFSRX"))
        for own in (shape, tuple(rng.choice([1, length]) for length in shape))
    ]
    options = some(rng, out=[inputs[0], array_of(rng, shape, dtype, layout=rng.choice("CS"))])
    rng.shuffle(inputs)
    return ufunc, inputs, options


def small_arithmetic(rng):
    names = ["add", "sub", "mul", "truediv", "iadd", "isub", "imul", "itruediv"]
    shape = rng.choice([(rng.randrange(40),), (rng.randrange(900),), (1, 9), (5, 1), (7, 11), ()])
    dtype = rng.choice(["f4", "f8", "f8", None, None, "q", "Q"])
    first = array_of(rng, shape, dtype, layout=rng.choice(["C", None]))
    if rng.random() < 0.05:
        first = first.view(np.dtype(first.dtype, metadata={"unit": "m"}))
    if rng.random() < 0.05:
        first.flags.writeable = False
    others = [companion(rng, shape or (1,), dtype), rng.choice(NUMBERS), first, first.T.copy().T]
    edge = rng.choice([-1, 1]) * 2 ** rng.choice([7, 8, 15, 16, 31, 32, 63, 64]) - rng.randrange(2)
    operands = [first, rng.choice([*others, np.flip(first), edge])]
    return getattr(operator, rng.choice(names)), operands[:: rng.choice([1, 1, -1])], {}


def reduction(rng):
    array = array_of(rng, rng.choice(SHAPES))
    axes = tuple(rng.sample(range(array.ndim), rng.randint(1, array.ndim)))
    options = {"axis": rng.choice([None, axis_for(rng, array), axis_for(rng, array), axes])}
    ufuncs = [np.add] * 6 + [np.multiply, np.maximum, np.minimum, np.fmax, np.fmin, np.subtract]
    functions = [each.reduce for each in (*ufuncs, np.logical_and, np.logical_or)]
    function = rng.choice([*functions, np.sum, np.mean, np.var])
    return (
        function,
        [array],
        options | some(rng, keepdims=[True], dtype=["f8", "f8", "f4", "i8", None]),
    )


def matrix_reduction(rng):
    """Mostly of contiguous rows, which have kernels of their own."""
    columns = rng.choice([rng.randint(2, 20), rng.randint(100, 300), rng.randint(500, 9000)])
    shape = (*rng.choice([(), (), (3,)]), 25_000 // columns + rng.randrange(4), columns)
    dtype, layout = rng.choice(["f4", "f4", "f8", "f8", "?"]), rng.choice("CCCFSR")
    array = array_of(rng, shape, dtype, rng.choice(["tame", "zeros", "gaps", "hard"]), layout)
    if dtype != "?" and rng.random() < 0.5:
        with np.errstate(invalid="ignore"):
            array *= rng.choice([-1, np.resize(np.array([1, -1, -1], dtype), columns)])
    ufunc = rng.choice([np.add, np.add, np.maximum, np.minimum])
    options = {"axis": rng.choice([-1, -1, -2, -2, None])} | some(rng, keepdims=[True])
    return ufunc.reduce, [array], options | (some(rng, dtype=["f8"]) if ufunc is np.add else {})


def copy_call(rng):
    array = array_of(rng, rng.choice(SHAPES))
    if rng.random() < 0.1:
        array = np.broadcast_to(array[..., :1], array.shape)
    elif rng.random() < 0.1 and array.dtype == np.int64:
        array = array.view("M8[s]")
    dtypes = [*DTYPES, ">f4", np.dtype(">i4"), float, np.longlong, array.dtype]
    order, dtype = some(rng, order="CFAK"), rng.choice(dtypes)
    copy = some(rng, copy=[True, False, None])
    return rng.choice(
        [
            (np.ndarray.copy, [array], order),
            (np.ndarray.__copy__, [array], {}),
            (np.ndarray.astype, [array, dtype], order),
            (np.ndarray.astype, [array, dtype], order | copy | some(rng, casting=["safe", "no"])),
            (np.array, [array], order | copy | some(rng, dtype=dtypes, ndmin=[1, 3])),
            (np.asarray, [array, dtype], order | copy),
            (np.asanyarray, [array], order | copy),
            (np.ascontiguousarray, [array], some(rng, dtype=dtypes)),
            (np.asfortranarray, [array], some(rng, dtype=dtypes)),
            (np.ndarray.flatten, [array], order),
            (np.repeat, [array, rng.choice([-1, 0, 2, 5])], some(rng, axis=[0, -1, 1])),
            (np.tile, [array, (2, 3)], {}),
            (np.ndarray.astype, [array, "f4" if array.itemsize == 2 else "f2"], order),
            (np.ravel, [array], order),
            (np.reshape, [array, rng.choice([-1, (array.shape[-1], -1), (7, 7)])], order),
        ]
    )


def assignment(rng):
    array = array_of(rng, rng.choice(SHAPES))
    spans = [slice(None), slice(None), slice(1, -1), slice(None, None, -1), slice(0, None, 2), 0]
    index = tuple(rng.choice(spans) for _ in range(rng.randint(0, array.ndim)))
    index = rng.choice([index, (*index, ...), (None, *index)])
    shape = np.shape(array[index]) or (1,)
    value = companion(rng, shape, rng.choice([array.dtype.str[1:], None]))
    if rng.random() < 0.1:
        value = array[::-1][index]
    return rng.choice(
        [
            (operator.setitem, [array, index, value], {}),
            (operator.setitem, [array, index, value], {}),
            (np.copyto, [array[index], value], some(rng, casting=["unsafe", "safe", "equiv"])),
            (np.ndarray.fill, [array, companion(rng, (1,))], {}),
        ]
    )


def concatenation(rng):
    shape, dtype = list(rng.choice(SHAPES)), rng.choice(DTYPES)
    axis, layout = rng.randrange(len(shape)), rng.choice(["C", "F", None])
    stacks, parts = rng.random() < 0.45, []
    longest = shape[axis]
    for _ in range(rng.choice([1, 2, 3, 30])):
        shape[axis] = longest // 8 + 1 if stacks else rng.choice([0, 1, 2, longest // 4 + 1])
        parts.append(
            array_of(rng, tuple(shape), dtype if rng.random() < 0.98 else None, None, layout)
        )
    if stacks and rng.random() < 0.6:
        return rng.choice([np.array, np.asarray]), [parts], some(rng, dtype=DTYPES, order="CF")
    return np.stack if stacks else np.concatenate, [parts], {"axis": axis}


def selection(rng):
    shape = rng.choice(SHAPES)
    array = array_of(rng, shape, layout=rng.choice(["C", "C", "C", None]))
    mask = array_of(rng, shape[: rng.randint(1, len(shape))], "?", layout=rng.choice("CCCF"))
    whole = array_of(rng, shape, "?", layout=rng.choice(["C", None]))
    axis = rng.choice([0, axis_for(rng, array)])
    length = shape[axis % len(shape)]
    count = rng.choice([(length,), (3, length // 2 + 1), (length, 1)])
    indices = np.random.default_rng(rng.randrange(99)).integers(-length, length, count)
    indices = rng.choice([indices, indices, abs(indices + 1)]).astype(
        rng.choice(["i8", *REALS[1:9]])
    )
    dtype = array.dtype.str[1:]
    return rng.choice(
        [
            (np.where, [whole, array, companion(rng, shape, rng.choice([dtype, None]))], {}),
            (np.where, [whole, companion(rng, shape), companion(rng, shape, dtype)], {}),
            (np.take, [array, indices], {"axis": rng.choice([axis, axis, None])}),
            (operator.getitem, [array, rng.choice([indices, (indices, ...)])], {}),
            (operator.getitem, [array, rng.choice([mask, mask, (mask, slice(None))])], {}),
            (operator.setitem, [array, rng.choice([whole, mask]), companion(rng, (1,), dtype)], {}),
            (np.putmask, [array, whole, companion(rng, (1,), dtype)], {}),
            (np.copyto, [array, companion(rng, (1,), dtype)], {"where": whole}),
            (np.clip, [array, companion(rng, shape, dtype), companion(rng, shape, dtype)], {}),
        ]
    )


def mask_call(rng):
    shape = rng.choice(SHAPES)
    array = array_of(rng, shape, layout=rng.choice("CCCCFS"))
    mask = array_of(rng, shape, rng.choice(["?"] * 9 + ["i1"]), layout=rng.choice("CCCCFS"))
    if rng.random() < 0.1:
        mask[...] = rng.choice([False, False, True])
        mask.flat[-7] = rng.choice([False, True])
    count = np.count_nonzero(mask.tolist()) + (rng.random() < 0.1)
    values = array_of(rng, (count,), rng.choice([array.dtype.str[1:]] * 5 + [None]))
    if rng.random() < 0.1:
        values = array.reshape(-1)[:count]
    return rng.choice(
        [
            (rng.choice([np.nonzero, np.where, np.flatnonzero, np.argwhere]), [mask], {}),
            (operator.getitem, [array, mask != 0], {}),
            (operator.setitem, [array, mask != 0 if mask.dtype != bool else mask, values], {}),
        ]
    )


def search_call(rng):
    dtypes = ["f8", "f8", "f8", "f4", "i4", "i8", "u2"]
    dtype, length = rng.choice(dtypes), rng.choice([1, 2, 3, 17, 64, 300, 5000])
    table = array_of(rng, (length,), dtype, rng.choice(["tame", "zeros", None]), "C")
    if rng.random() < 0.9:
        table = np.sort(table[table == table] if rng.random() < 0.8 else table)
    keys = array_of(rng, rng.choice(SHAPES), rng.choice([dtype, dtype, rng.choice(dtypes)]))
    if rng.random() < 0.3:
        keys = np.sort(keys, axis=None)
    if rng.random() < 0.3 and keys.dtype == table.dtype and len(table):
        keys.flat[::3] = table
    if rng.random() < 0.5:
        return np.searchsorted, [table, keys], some(rng, side=["left", "right", "right", "up"])
    values = array_of(rng, table.shape, rng.choice(dtypes), rng.choice(["tame", "zeros", None]))
    return np.interp, [keys, table, values], some(rng, left=NUMBERS, right=NUMBERS)


def lane_call(rng):
    array = array_of(rng, rng.choice(SHAPES))
    axis = {"axis": rng.choice([-1, axis_for(rng, array)])}
    kind = some(rng, kind=["stable", "quicksort", "heapsort"]) or some(rng, stable=[True, False])
    return rng.choice(
        [
            (np.ndarray.sort, [array], axis | kind),
            (np.argsort, [array], axis | kind),
            (rng.choice([np.argmax, np.argmin]), [array], axis | some(rng, keepdims=[True])),
            (rng.choice([np.argmax, np.argmin]), [array], {}),
        ]
    )


def accumulation(rng):
    array = array_of(rng, rng.choice(SHAPES[5:]), layout=rng.choice(["C", "C", "F", None]))
    ufunc = rng.choice([np.add, np.add, np.multiply, np.maximum, np.minimum])
    options = {"axis": axis_for(rng, array), "dtype": rng.choice([None, array.dtype.str[1:]])}
    return ufunc.accumulate, [array], options


def quantile_call(rng):
    shapes = [*SHAPES, (150_000,), (4097, 5), (3000, 2)]
    kind = rng.choice([None, None, "tame", "gaps"])
    array = array_of(rng, rng.choice(shapes), rng.choice(REALS + ["f4", "f8"] * 5), kind)
    if array.dtype.kind == "f" and rng.random() < 0.5:  # Ties, with one kind of NaN or of zero.
        tied = np.random.default_rng(rng.randrange(99)).random(array.shape)
        array[tied < rng.choice([0.0002, 0.05, 0.6])] = rng.choice([np.nan, 0.0, -0.0, np.inf, 2])
    axes = tuple(rng.sample(range(array.ndim), rng.randint(1, array.ndim)))
    options = {"axis": rng.choice([None, axis_for(rng, array), axis_for(rng, array), axes])}
    options |= some(rng, keepdims=[True], overwrite_input=[False, True])
    skips_nans = rng.random() < 0.2 and array.ndim == 1
    if rng.random() < 0.4:
        return np.nanmedian if skips_nans else np.median, [array], options
    levels = rng.choice([0, 1, 0.5, rng.random(), [0.9, 0.1, 0.1], [0, 1], np.linspace(0, 1, 70)])
    methods = ["lower", "nearest", "midpoint", "inverted_cdf", "median_unbiased"]
    functions = [np.nanquantile, np.nanpercentile] if skips_nans else [np.quantile, np.percentile]
    return rng.choice(functions), [array, levels], options | some(rng, method=methods)


def fourier_call(rng):
    shapes = [(131, 150), (150, 131), (1100, 17), (47, 211), (300, 64), (40, 50, 11), (3, 70, 90)]
    dtype = rng.choice(["f4", "f8", "f8", "c8", "c16", "c16", None])
    kind = rng.choice(["tame", "tame", "gaps", "nans", "hard"])
    array = array_of(rng, rng.choice(shapes), dtype, kind, rng.choice(["C", "C", "F", None]))
    options = some(rng, norm=["ortho", "forward"])
    if rng.random() < 0.3:
        return (
            rng.choice([np.fft.fft2, np.fft.ifftn, np.fft.rfftn, np.fft.irfft2]),
            [array],
            options,
        )
    options |= {"axis": axis_for(rng, array)}
    if array.dtype.kind == "c" and rng.random() < 0.5:
        other = array_of(rng, array.shape, rng.choice(["c8", "c16"]))
        options["out"] = rng.choice([array, array, array[::-1], other])
        return rng.choice([np.fft.fft, np.fft.ifft]), [array], options
    function = rng.choice([np.fft.fft, np.fft.ifft, np.fft.rfft, np.fft.irfft, np.fft.hfft])
    return function, [array], options | some(rng, n=[1, 2, 15, 128, 257])


GENERATORS = [
    *(ufunc_call, operator_call, reduction, copy_call, assignment, concatenation, selection),
    *(lane_call, broadcast_call, matrix_reduction, mask_call, search_call, accumulation),
    *(quantile_call, fourier_call),
]


def arrays_in(value):
    if isinstance(value, (list, tuple)):
        return [array for each in value for array in arrays_in(each)]
    return [value] if isinstance(value, (np.ndarray, np.generic)) else []


def memory_of(array):
    """All the bytes around it too, which a stray write would change."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array.tobytes("A") if array.base is None else bytes(array.base)


def appearance(result, given):
    flags = result.flags
    return {
        "type": (type(result), result.dtype, result.dtype.char, result.dtype.isbuiltin),
        "layout": (result.shape, result.strides),
        "flags": (flags.owndata, flags.writeable, flags.c_contiguous, type(result.base)),
        "is an argument": [result is each for each in given],
        "shares memory": [np.may_share_memory(result, each) for each in given],
        "bytes": result.tobytes(),
    }


def outcome(function, arguments, options):
    seen = {}
    given = arrays_in([*arguments, *options.values()])
    with warnings.catch_warnings(record=True) as caught, np.errstate(all="warn"):
        warnings.simplefilter("always")
        try:
            result = function(*arguments, **options)
        except Exception as error:
            result, seen["error"] = None, (type(error), str(error))
    seen["warnings"] = [(w.category, str(w.message), w.filename, w.lineno) for w in caught]
    seen["arguments"] = [memory_of(each) for each in given]
    seen["kind"] = type(result)
    for place, each in enumerate(arrays_in(result)):
        seen |= {f"{name} {place}": value for name, value in appearance(each, given).items()}
    return seen


def describe(generate, seed):
    function, arguments, options = generate(random.Random(seed))

    def brief(value):
        if isinstance(value, (list, tuple)):
            return [brief(each) for each in value[:4]]
        if isinstance(value, np.ndarray):
            return f"{value.dtype.str}{value.shape}{value.strides}"
        return value

    named = {name: brief(value) for name, value in options.items()}
    return f"seed {seed}: {getattr(function, '__self__', '')} {function} {brief(arguments)} {named}"


@contextlib.contextmanager
def threaded(large=LARGE, *, threads=3, rehearsing=0):
    """Has calls from that size up split among so many threads, however busy the cores are."""
    usual = mxs.get_num_threads()
    mxs.install(torch=False)
    mxs.set_num_threads(threads)
    set_policy(large, insists=True, rehearsing=rehearsing)
    streamed = stream_from(100_000)
    try:
        yield
    finally:
        stream_from(streamed)
        set_policy()
        mxs.set_num_threads(usual)
        mxs.uninstall()


def compare(generate, seeds, threads=3):
    """Fails unless threads change nothing. Returns the share of the calls that were taken over.

    The workers cut a job where its size leads them to, so every other seed is cut everywhere.
    """
    taken = 0
    for seed in seeds:
        plain, shared = generate(random.Random(seed)), generate(random.Random(seed))
        expected, before = outcome(*plain), calls_taken()
        with threaded(threads=threads, rehearsing=threads * (seed % 2)):
            found = outcome(*shared)
        taken += calls_taken() > before
        differing = [name for name in expected | found if expected.get(name) != found.get(name)]
        assert not differing, f"{differing} of {describe(generate, seed)}"
    return taken / len(seeds)
