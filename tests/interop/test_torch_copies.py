"""PyTorch's copies on the engine. The expected result is always that of PyTorch's own kernel."""

import contextlib
import itertools
import math
import random
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._python_dispatch import TorchDispatchMode

import mxstore as mxs
from mxstore.hooks.install import _torch as hook
from mxstore.hooks.torch.copies import obstacle

pytestmark = pytest.mark.skipif(
    obstacle("2.13.0") is not None, reason="the hook is not for this processor"
)

INTEGERS = [getattr(torch, f"{u}int{bits}") for u in ("u", "") for bits in (8, 16, 32, 64)]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
MOVED = [*INTEGERS, *FLOATS, torch.complex64, torch.float8_e4m3fn, torch.float8_e5m2]
DTYPES = [*MOVED, torch.bool, torch.complex128]
NOISE = np.frombuffer(np.random.default_rng(0).bytes(24 << 20), np.uint8)


@pytest.fixture(autouse=True)
def three_threads():
    usual = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(usual)
    mxs.uninstall()


def noise(*shape, dtype=torch.float32, start=0):
    """Arbitrary bits, so floats have subnormals and both kinds of NaN."""
    nbytes = math.prod(shape) * dtype.itemsize
    flat = torch.empty(nbytes, dtype=torch.uint8)
    flat.numpy()[:] = NOISE[start : start + nbytes]
    return flat.view(dtype).view(shape)


def permuted(dtype=torch.float32):
    return noise(2, 330, 350, dtype=dtype).transpose(1, 2)


def blank(dtype=torch.float32):
    return noise(2, 350, 330, dtype=dtype, start=1)


def describe(result):
    if isinstance(result, list | tuple):
        return [describe(part) for part in result]
    if not isinstance(result, torch.Tensor):
        return result
    whole = torch.empty(0, dtype=torch.uint8).set_(result.untyped_storage()).numpy().tobytes()
    version = None if result.is_inference() else result._version
    flags = result.is_conj(), result.is_neg(), result.requires_grad, version
    return type(result), result.dtype, result.shape, result.stride(), flags, whole


def outcome(function):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = describe(function())
        except RuntimeError as error:
            result = error.__class__, str(error)
    return result, [str(warning.message) for warning in caught]


def compare(function, *, raises=None):
    """Checks that the hook changes nothing, and returns how many copies it took."""
    mxs.uninstall()
    outcome(function)  # Some warnings come only once.
    before = hook.copies_taken()
    expected = outcome(function)
    assert hook.copies_taken() == before
    failed = isinstance(expected[0], tuple) and issubclass(expected[0][0], Exception)
    assert raises in expected[0][1] if raises else not failed, expected
    mxs.install(numpy=False, torch=True)
    assert hook.copies_status() == "on"
    same = outcome(function) == expected  # pytest would take minutes to show the difference.
    assert same
    return hook.copies_taken() - before


def holds(dst, src):
    """Whether every value of the type `src` is a whole number that `dst` has too."""
    if src not in INTEGERS or dst not in INTEGERS + FLOATS:
        return False
    given = torch.iinfo(src)
    if dst in FLOATS:
        return given.max <= 2 / torch.finfo(dst).eps
    return torch.iinfo(dst).min <= given.min and given.max <= torch.iinfo(dst).max


@pytest.mark.parametrize("src", DTYPES, ids=str)
def test_each_pair_of_dtypes_gives_the_same_bits_and_only_exact_ones_are_taken(src):
    source = noise(2, 131, 257, dtype=src).transpose(1, 2)
    for dst in DTYPES:
        taken = compare(lambda dst=dst: noise(2, 257, 131, dtype=dst, start=1).copy_(source))
        assert taken == (holds(dst, src) or (dst == src and src in MOVED)), dst


def random_layout(rng, shape, dtype, *, broadcasts):
    """Returns a function that makes the tensor, with its axes in any order and perhaps gaps."""
    order = rng.sample(range(len(shape)), len(shape))
    lengths = [1 if broadcasts and rng.random() < 0.1 else shape[axis] for axis in order]
    steps, margins = [1] * len(shape), [0] * len(shape)
    rng.choice([steps, margins])[rng.randrange(len(shape))] += rng.randrange(2)
    whole = [n * step + margin for n, step, margin in zip(lengths, steps, margins, strict=True)]
    index = tuple(slice(margin, None, step) for margin, step in zip(margins, steps, strict=True))
    start = rng.randrange(1000)
    return lambda: noise(*whole, dtype=dtype, start=start)[index].permute(*np.argsort(order))


@pytest.mark.parametrize("seed", range(4))
def test_random_layouts_give_the_same_bits_on_any_number_of_threads(seed):
    rng, taken = random.Random(seed), 0
    casts = [(dst, src) for dst, src in itertools.product(MOVED, MOVED) if holds(dst, src)]
    for _ in range(40):
        dst, src = rng.choice(casts) if rng.random() < 0.4 else [rng.choice(MOVED)] * 2
        shape = [rng.choice([1, 2, 3, 4, 7, 16, 33]) for _ in range(rng.randint(1, 3))]
        shape.append(rng.randint(1 << 20, 2 << 20) // dst.itemsize // math.prod(shape))
        to = random_layout(rng, shape, dst, broadcasts=False)
        source = random_layout(rng, shape, src, broadcasts=True)()
        torch.set_num_threads(rng.choice([1, 2, 3, 5]))
        taken += compare(lambda to=to, source=source: to().copy_(source))
    assert taken >= 15


class Image(torch.Tensor):
    pass


def in_inference_mode():
    with torch.inference_mode():
        return permuted().contiguous()


def with_gradients():
    leaf = permuted().requires_grad_()
    result = blank().copy_(leaf)
    result.backward(blank())
    return result, result.grad_fn.name(), leaf.grad


def into_a_lazy_clone():
    kept = blank()
    return kept, torch._lazy_clone(kept).copy_(permuted())


def from_a_lazy_clone():
    source = torch._lazy_clone(permuted())
    return source.contiguous(), torch._C._is_cow_tensor(source)


def through_a_wrapper():
    result = TwoTensor(permuted(), permuted()).contiguous()
    return result.a, result.b


def under_a_mode():
    seen = []

    class Log(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            seen.append(str(function))
            return function(*args, **kwargs or {})

    dst, src = blank(), permuted()
    with Log():
        dst.copy_(src)
    return dst, seen


def under_the_profiler():
    src = permuted()
    with torch.autograd.profiler.profile(profile_memory=True, record_shapes=True) as profiler:
        dst = src.contiguous()
    return dst, [(e.name, e.input_shapes, e.cpu_memory_usage) for e in profiler.function_events]


def flushing_subnormals():
    src = permuted()
    try:
        assert torch.set_flush_denormal(True)
        return src.contiguous(), blank(torch.float64).copy_(src)
    finally:
        torch.set_flush_denormal(False)


def quantized():
    values = torch.quantize_per_tensor(blank(torch.uint8).float(), 2.0, 3, torch.quint8)
    return values.transpose(1, 2).contiguous().int_repr()


def within_one_storage():
    whole = noise(2, 2, 340, 340)
    return whole[0].copy_(whole[1].transpose(1, 2))


def over_its_own_source():
    torch.set_num_threads(1)  # PyTorch misses this overlap, and its threads would race.
    whole = noise(2, 340, 341)
    return whole[..., 1:].copy_(whole[..., :-1].transpose(1, 2))


def into_overlapping_windows():
    torch.set_num_threads(1)
    return blank().as_strided((2, 350, 330), (50_000, 100, 1)).copy_(permuted())


def into_itself_transposed():
    whole = noise(2, 340, 340)
    return whole.copy_(whole.transpose(1, 2))


def over_a_saved_tensor():
    saved = blank()
    loss = (torch.ones((), requires_grad=True) * saved).sum()
    saved.copy_(permuted())
    loss.backward()


def into_storage_that_was_freed_and_regrown():
    dst = blank().clone()
    dst.untyped_storage().resize_(0).resize_(dst.nbytes)
    return dst.copy_(permuted())


def pictures():
    return list(noise(3, 300, 300, 3, dtype=torch.uint8))


TAKEN = {
    "contiguous": lambda: permuted().contiguous(),
    "reshape": lambda: permuted().reshape(-1),
    "channels last": lambda: noise(2, 32, 70, 70).to(memory_format=torch.channels_last),
    "slice assignment": lambda: noise(3, 350, 340)[1:, :, 10:].copy_(permuted()),
    "broadcast": lambda: noise(3, 2, 350, 330).copy_(permuted()),
    "short rows": lambda: noise(100_000, 4)[:, :3].contiguous(),
    "grey to colour": lambda: noise(400, 400, 1).expand(-1, -1, 3).contiguous(),
    "stack": lambda: torch.stack([picture.permute(2, 0, 1) for picture in pictures()]),
    "a large stack": lambda: torch.stack(list(noise(40, 130_001))),
    "interleaving": lambda: torch.cat(list(noise(3, 100_000, 2)), 1)[:, ::2].contiguous(),
    "index_select": lambda: (
        noise(4, 300, 300).transpose(1, 2).index_select(0, torch.tensor([3, 1]))
    ),
    "unaligned": lambda: (
        torch.frombuffer(bytearray(NOISE[:1_200_001]), dtype=torch.float32, offset=1)
        .view(2, 300, 500)
        .mT.contiguous()
    ),
    "both conjugated": lambda: blank(torch.cfloat).conj().copy_(permuted(torch.cfloat).conj()),
    "vmap": lambda: torch.vmap(lambda x: x.flatten())(permuted()),
    "subclass": lambda: permuted().as_subclass(Image).contiguous(),
    **{
        case.__name__: case
        for case in (
            in_inference_mode,
            with_gradients,
            into_a_lazy_clone,
            from_a_lazy_clone,
            through_a_wrapper,
            under_a_mode,
            under_the_profiler,
            flushing_subnormals,
            within_one_storage,
            into_storage_that_was_freed_and_regrown,
        )
    },
}
LEFT = {
    "small": lambda: noise(2, 100, 100).mT.contiguous(),
    "empty": lambda: permuted()[:0].contiguous().shape,
    "a matrix, which has a kernel of its own": lambda: noise(600, 600).T.contiguous(),
    "plain": lambda: blank().clone(),
    "long rows": lambda: blank()[..., 1:].contiguous(),
    "conjugated": lambda: blank(torch.cfloat).copy_(permuted(torch.cfloat).conj()),
    "negated": lambda: blank().copy_(permuted()._neg_view()),
    "into negated": lambda: blank()._neg_view().copy_(permuted()),
    "zero tensor": lambda: blank().copy_(torch._efficientzerotensor(2, 330, 350).mT),
    "sparse": lambda: torch.eye(300).to_sparse().copy_(torch.ones(300, 300).to_sparse()).values(),
    "meta": lambda: torch.empty(2, 350, 330, device="meta").copy_(permuted()).shape,
    **{case.__name__: case for case in (quantized, over_its_own_source, into_overlapping_windows)},
}
REFUSED = {
    "must match the size": lambda: blank()[:, 1:].copy_(permuted()),
    "more than one element": lambda: blank()[:1].expand(2, -1, -1).copy_(permuted()),
    "refer to a single memory location": into_itself_transposed,
    "leaf Variable": lambda: blank().requires_grad_().copy_(permuted()),
    "modified by an inplace operation": over_a_saved_tensor,
    "outside InferenceMode": lambda: in_inference_mode().copy_(permuted()),
    "ZeroTensors are immutable": lambda: torch._efficientzerotensor(2, 350, 330).copy_(permuted()),
}


@pytest.mark.parametrize("name", TAKEN)
def test_a_copy_that_is_taken_behaves_the_same(name):
    assert compare(TAKEN[name]) > 0


@pytest.mark.parametrize("name", LEFT)
def test_the_rest_is_left_to_pytorch(name):
    assert compare(LEFT[name]) == 0


@pytest.mark.parametrize("message", REFUSED)
def test_errors_are_the_same(message):
    compare(REFUSED[message], raises=message)


def test_nested_tensors_behave_the_same():
    def pad_and_copy():
        nested = torch.nested.nested_tensor([permuted(), permuted()[:1]])
        return nested.clone().copy_(nested).to_padded_tensor(0.0)

    compare(pad_and_copy)


def test_only_install_turns_it_on():
    def is_taken():
        before = hook.copies_taken()
        permuted().contiguous()
        return hook.copies_taken() > before

    for scope in (contextlib.nullcontext, lambda: mxs.limit("1GiB"), mxs.profile):
        with scope():
            assert not is_taken()
            mxs.install()
            assert is_taken()
            mxs.install(torch=False)
            assert not is_taken() and hook.copies_status() == "off: the hook is not installed"


def test_threads_copy_at_once_while_it_is_switched():
    source = permuted(torch.int32)
    expected = source.numpy().copy()

    def copy(_):
        return np.array_equal(source.contiguous().numpy(), expected)

    switches = itertools.cycle([mxs.install, mxs.uninstall])
    with ThreadPoolExecutor(3) as pool:
        for same in pool.map(copy, range(60)):
            assert same
            next(switches)()


@pytest.mark.parametrize("version", ["2.12.1", "2.1.3", "2.130.0", "2.13.0.dev20260301", "3"])
def test_a_release_that_was_not_compared_is_refused(version):
    assert f"this is {version}" in obstacle(version)


def test_a_program_starts_quietly_forks_loads_and_compiles(run_python):
    process = run_python(
        """
        import multiprocessing, os, numpy as np, mxstore
        from mxstore.hooks.install import _torch as hook

        mxstore.install()
        assert hook.copies_status() == "off: PyTorch has not been imported"
        import torch

        assert (hook.copies_status(), hook.copies_taken()) == ("on", 0)
        pictures = np.random.default_rng(0).integers(0, 256, (4, 600, 600, 3), np.uint8)
        expected = pictures.transpose(0, 3, 1, 2)

        def load(index):
            before = hook.copies_taken()
            image = torch.from_numpy(pictures[index]).permute(2, 0, 1).contiguous()
            return image, hook.copies_taken() - before

        def use_threads():
            torch.set_num_threads(2)
            before = len(os.listdir("/proc/self/task"))
            image, taken = load(0)
            assert taken == 1 and np.array_equal(image, expected[0])
            assert len(os.listdir("/proc/self/task")) > before

        # This would hang if the self-check had started OpenMP's threads.
        child = multiprocessing.get_context("fork").Process(target=use_threads, daemon=True)
        child.start()
        child.join(60)
        assert child.exitcode == 0
        use_threads()

        class Pictures:
            __getitem__, __len__ = staticmethod(load), pictures.__len__

        [(images, taken)] = torch.utils.data.DataLoader(
            Pictures(), batch_size=4, num_workers=1, multiprocessing_context="fork"
        )
        assert np.array_equal(images, expected) and taken.tolist() == [1] * 4

        before = hook.copies_taken()
        compiled = torch.compile(
            lambda x: x.permute(0, 3, 1, 2).contiguous(), backend="aot_eager", fullgraph=True
        )
        assert np.array_equal(compiled(torch.from_numpy(pictures)), expected)
        assert hook.copies_taken() > before
    """,
        {"PYTHONWARNINGS": "ignore:This process:DeprecationWarning"},
    )
    assert process.stderr == ""


def test_an_engine_that_fails_the_self_check_is_not_used(run_python):
    run_python("""
        import ctypes, mxstore, mxstore.capi.work, torch
        from mxstore.capi.memory import table_address
        from mxstore.hooks.install import _torch as hook

        COPY_ON = 10  # Its place in mxstore.h's table.
        writes_nothing = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 0)
        table = (ctypes.c_void_p * (COPY_ON + 1)).from_address(table_address())
        table[COPY_ON] = ctypes.cast(writes_nothing, ctypes.c_void_p)
        mxstore.install(torch=True)
        assert hook.copies_status() == "off: the engine and PyTorch disagreed in the self-check"
        copy = torch.arange(1 << 20).view(2, 512, 1024).mT.contiguous()
        assert copy[1, 5, 7] == (512 + 7) * 1024 + 5 and hook.copies_taken() == 0
        assert mxstore.stats().bytes_in_use >= copy.nbytes
    """)
