"""Every public operation, as a call that gives back the array that it was given.

An operation must be repeatable, and must leave nothing behind however it ends.
"""

from __future__ import annotations

import copy
import functools
import pickle
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from staged_device import StagedDevice, staged_platform

import mxstore as mxs

DEVICES = ("host", "interpreter", "shared", "staged")
ADDRESSABLE = ("host", "interpreter", "shared")
READABLE = ("host", "shared")
FILES = ("x.safetensors", "x.npy", "x.npz", "x.safetensors.index.json")
LIMIT = 999_999_999
ONES = np.ones(512, np.float32)


@functools.cache
def device_named(name: str) -> mxs.Device:
    if name == "staged":
        staged_platform()
        return StagedDevice()
    return mxs.device(name)


class Given:
    """What an operation starts from. Its numbers are exact in every float type."""

    def __init__(self, device: str, folder: Path, rows: int) -> None:
        self.device = device_named(device)
        self.folder = folder
        self.array = (np.arange(rows * 512, dtype=np.float32) % 251).reshape(rows, 512)
        self.tensor = mxs.astensor(self.array).to(self.device, copy=True)
        self.stream = self.device.stream()

    def empty(self, dtype: str = "float32", **options: Any) -> mxs.Tensor:
        return mxs.empty(self.array.shape, dtype, self.device, **options)

    def filled(self, storage: mxs.Storage) -> mxs.Tensor:
        tensor = storage.view("float32", self.array.shape)
        mxs.copy(tensor, self.array)
        return tensor


class Operation(NamedTuple):
    call: Callable[[Given], Any]
    devices: tuple[str, ...]
    # Makes the file that the call reads or replaces, and reads it back after each failure.
    prepare: Callable[[Given], object] | None = None
    reread: Callable[[Given], Any] | None = None


OPERATIONS: dict[str, Operation] = {}


def operation(*devices: str) -> Callable[[Any], Any]:
    def add(call: Any) -> Any:
        OPERATIONS[call.__name__] = Operation(call, devices or DEVICES)
        return call

    return add


# Storage and tensors


@operation()
def storage(given: Given) -> Any:
    with mxs.alloc(given.array.nbytes, given.device, alignment=4096, zero=True) as block:
        mxs.alloc(100, given.device).free()
        return given.filled(block)


@operation()
def tensors(given: Given) -> Any:
    tensor = mxs.zeros(given.array.shape, "float32", given.device, layout="F")
    mxs.copy(tensor[::2], given.tensor[::2])
    mxs.copy(tensor.T[:, 1::2], given.tensor.reshape(-1, 512).transpose()[:, 1::2])
    return tensor


@operation("host")
def astensor(given: Given) -> Any:
    return mxs.astensor(memoryview(mxs.astensor(given.array[::-1], copy=True)[::-1]))


@operation(*READABLE)
def exports(given: Given) -> Any:
    lent = np.from_dlpack(given.tensor, copy=True)
    return np.array(mxs.astensor(lent), np.float64), given.tensor.numpy(copy=True)


@operation()
def pickling(given: Given) -> Any:
    flipped = pickle.loads(pickle.dumps(given.tensor[::-1], protocol=4))
    block = pickle.loads(pickle.dumps(given.tensor.storage, protocol=5))
    return flipped[::-1], block.view("float32", given.array.shape)


@operation()
def duplicates(given: Given) -> Any:
    block = copy.copy(given.tensor.storage)
    return copy.deepcopy(given.tensor), block.view("float32", given.array.shape)


@operation("shared")
def handles(given: Given) -> Any:
    return pickle.loads(ForkingPickler.dumps(given.tensor))


# Moving data


@operation()
def to(given: Given) -> Any:
    there = mxs.astensor(given.array).to(given.device, dtype="bfloat16", layout="F")
    return there.to(dtype="float16").to("interpreter").to("host", layout="C")


@operation()
def overlapping_copy(given: Given) -> Any:
    tensor = given.tensor[::-1].to(copy=True)
    mxs.copy(tensor, tensor[::-1])
    return tensor


@operation()
def scaled_copy(given: Given) -> Any:
    doubled, back = given.empty("float16", layout="F"), np.empty_like(given.array)
    mxs.copy(doubled, given.tensor, scale=[2.0] * 512, offset=2)
    mxs.copy(back, doubled, scale=0.5, offset=-1)
    return back


@operation()
def transfer(given: Given) -> Any:
    tree = {"a": given.array, "b": [given.tensor]}
    moved = mxs.transfer(tree, given.device, float_dtype="float16")
    return moved["a"], moved["b"][0]


@operation()
def prefetch(given: Given) -> Any:
    batches = mxs.prefetch([given.array] * 5, given.device, depth=1, float_dtype="float16")
    taken = next(batches), next(batches)
    batches.close()
    return taken


@operation()
def streams(given: Given) -> Any:
    download = given.device.stream()
    with given.stream.paused():
        (there,) = mxs.transfer([given.array], given.device, float_dtype="f2", stream=given.stream)
    uploaded = given.stream.record()
    download.wait(uploaded)
    back = there.to("host", dtype="float32", layout="F", stream=download)
    uploaded.done()
    uploaded.synchronize()
    download.synchronize()
    given.device.synchronize()
    return back


@operation(*ADDRESSABLE)
def launch(given: Given) -> Any:
    result = given.empty()
    given.stream.launch(lambda x, y: np.copyto(y, x + 0), reads=[given.tensor], writes=[result])
    given.stream.synchronize()
    return result


@operation("interpreter")
def checked_device(given: Given) -> Any:
    device = mxs.InterpreterDevice("1GiB", bandwidth="1TB", check=True, ordering="explicit")
    stream = device.stream()
    try:
        (there,) = mxs.prefetch([given.array], device)
        return there.to("host", stream=stream)
    finally:
        stream.synchronize()


@operation()
def shaped(given: Given) -> Any:
    manager = mxs.platforms.transfer_manager(given.device.platform)
    rows = len(given.array)
    shape = mxs.platforms.Shape.parse(f"(f32[{rows},512]{{0,1}}, (f32[<={rows + 1},512]))")
    with manager.to_device((given.array, (given.array,)), given.device, shape=shape) as buffer:
        first, (second,) = manager.from_device(buffer)
    with manager.to_device(given.array, given.device, stream=given.stream) as buffer:
        return first, second, manager.from_device(buffer)


# Files


def add_file_operations(name: str) -> None:
    def save(given: Given) -> Any:
        path, tensor = given.folder / name, given.tensor
        named = {"x": tensor} if name == "x.npy" else {"x": tensor, "y": tensor.T[::-1]}
        mxs.save(path, named, max_shard_size=tensor.nbytes if "index" in name else None)
        return tensor

    def reread(given: Given) -> Any:
        return mxs.load(given.folder / name)["x"]

    def load(given: Given) -> Any:
        mxs.load_metadata(given.folder / name)
        cast = mxs.load(given.folder / name, given.device, float_dtype="float16")
        return cast["x"], mxs.load(given.folder / name, given.device, mmap=True)["x"]

    OPERATIONS[f"save {name}"] = Operation(save, DEVICES, save, reread)
    OPERATIONS[f"load {name}"] = Operation(load, DEVICES, save)


for _name in FILES:
    add_file_operations(_name)


# Ops


class Twice(mxs.ops.HostOp):
    def infer(self, inputs: Any, attrs: Any) -> Any:
        return {"same": (inputs["x"].shape, "float32"), "twice": (inputs["x"].shape, "float32")}

    def compute(self, inputs: Any, outputs: Any, attrs: Any) -> None:
        outputs["same"][...], outputs["twice"][...] = inputs["x"], inputs["x"] * 2


mxs.ops.register("twice")(Twice)
mxs.vectorizers.register("twice")(lambda inputs, stacked, attrs: mxs.ops.run("twice", inputs))


@operation(*ADDRESSABLE)
def ops(given: Given) -> Any:
    both = mxs.ops.run("twice", {"x": given.tensor})
    result = mxs.ops.run("subtract", {"x1": both["twice"], "x2": both["same"]}, stream=given.stream)
    given.stream.synchronize()
    return result["out"]


@operation(*ADDRESSABLE)
def vectorize(given: Given) -> Any:
    return mxs.vectorize(lambda row: (row + ONES * 2) * 2 / 2 - 2)(given.tensor)


@operation("host", "interpreter")
def vectorize_loops(given: Given) -> Any:
    def example(block: Any) -> Any:
        return np.real_if_close(mxs.ops.run("twice", {"x": block})["same"])

    batched = mxs.vectorize(example)
    batched.explain(given.tensor.reshape(2, -1, 512))
    return batched(given.tensor.reshape(2, -1, 512)).reshape(-1, 512)


# Watching, and choosing allocators


@operation()
def profile(given: Given) -> Any:
    with mxs.profile() as running:
        result = given.tensor.to(copy=True)
        running.live()
    running.peak(given.device)
    return result


def profile_to_file(given: Given) -> Any:
    with mxs.profile(given.folder / "job.mxprof") as running:
        result = given.tensor.to("interpreter", copy=True)
    running.save(given.folder / "copy.mxprof")
    running.save_perfetto(given.folder / "trace.json")
    running.summary()
    return result


def reread_profile(given: Given) -> Any:
    mxs.Profile.load(given.folder / "job.mxprof")
    mxs.Profile.load(given.folder / "copy.mxprof")
    return given.array


OPERATIONS["profile_to_file"] = Operation(
    profile_to_file, ("host",), profile_to_file, reread_profile
)


@operation("host")
def install(given: Given) -> Any:
    try:
        mxs.install()
        grown = given.array[:1].copy()
        grown.resize(given.array.shape, refcheck=False)
        grown[1:] = given.array[1:] + np.zeros(512, np.float32)
        return grown
    finally:
        mxs.uninstall()


@operation()
def limit(given: Given) -> Any:
    with mxs.limit(LIMIT, given.device), mxs.testing.fail_allocation(10**6, given.device):
        return given.tensor.to(copy=True)


@operation()
def upkeep(given: Given) -> Any:
    result = given.tensor.to(copy=True)
    mxs.set_num_threads(mxs.get_num_threads())
    mxs.reset_peak(given.device)
    mxs.trim(given.device)
    mxs.stats(mxs.device(given.device.name))
    return result


@operation("host")
def allocators(given: Given) -> Any:
    system = mxs.allocators.LimitAllocator(mxs.allocators.SystemAllocator(), "1GiB")
    debug = mxs.allocators.DebugAllocator(mxs.allocators.PoolAllocator(system))
    mxs.allocators.AllocatorRegistry().register("debug", 1, debug)
    with mxs.allocators.registry.register("debug", 200, debug):
        return given.tensor.to(copy=True), given.filled(
            mxs.alloc(given.array.nbytes, allocator=mxs.allocators.PoolAllocator())
        )
