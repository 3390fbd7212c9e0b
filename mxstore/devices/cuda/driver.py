"""Calls into the CUDA driver, each checked, and the context that they need."""

from __future__ import annotations

import contextlib
import importlib
import sys
from typing import Any

from mxstore.errors import DeviceError, NoDeviceError
from mxstore.system.forks import call_in_forked_child

OUT_OF_MEMORY, NOT_INITIALIZED = 2, 3
NON_BLOCKING = 1  # A stream's flag: it does not take turns with the default stream.
UNTIMED = 2  # An event's.
CONTEXT_EVENTS_SINCE = 12050
NAME_BYTES = 256

_FORKED = (
    "CUDA cannot be used in a process that was forked after CUDA had started: "
    "start it with multiprocessing's 'spawn' or 'forkserver' method"
)

_api: Any = None  # `cuda.bindings.driver`, once it has started.
_inherited = False


class DriverError(DeviceError):
    """A call that the driver refused, with its CUresult as `code`."""

    code = 0


def start() -> None:
    """Raises NoDeviceError, which says why, unless this process can use the driver."""
    global _api
    if _inherited:
        raise NoDeviceError(_FORKED)
    if _api is not None:
        return
    try:
        api = importlib.import_module("cuda.bindings.driver")
    except ImportError as error:
        raise NoDeviceError(
            f"CUDA needs the package cuda-bindings, which is mxstore's extra 'cuda' ({error})"
        ) from error
    try:
        (code,) = api.cuInit(0)
    except (RuntimeError, OSError) as error:
        raise NoDeviceError(f"CUDA needs NVIDIA's driver, which did not load: {error}") from error
    if code == NOT_INITIALIZED:  # Another library started it before the fork.
        raise NoDeviceError(_FORKED)
    if code:
        raise NoDeviceError(f"NVIDIA's driver did not start: {_describe(api, code)}")
    _api = api


def call(name: str, *arguments: Any) -> Any:
    """Returns the function's one output, or else a list of them. Raises DriverError."""
    if _inherited:
        raise DeviceError(_FORKED)
    code, *outputs = getattr(_api, name)(*arguments)
    if code:
        raise _refusal(name, code)  # In a local, it would be in a cycle with the callers' frames.
    return outputs[0] if len(outputs) == 1 else outputs


def gpu_model(index: int) -> str:
    name: bytes = call("cuDeviceGetName", NAME_BYTES, call("cuDeviceGet", index))
    return name.partition(b"\0")[0].decode()


def gpu_models() -> list[str]:
    """Of the visible GPUs, by index. It makes no context, which would take memory on each."""
    start()
    return [gpu_model(index) for index in range(call("cuDeviceGetCount"))]


def pointer_attribute(name: str, ptr: int) -> int | None:
    """None if the driver does not know the address."""
    attribute = getattr(_api.CUpointer_attribute, f"CU_POINTER_ATTRIBUTE_{name}")
    code, value = _api.cuPointerGetAttribute(attribute, ptr)
    return None if code else int(value)


class Context:
    """A GPU's primary context, which PyTorch and CuPy share. `with` makes it this thread's."""

    def __init__(self, index: int) -> None:
        self._handle = call("cuDevicePrimaryCtxRetain", call("cuDeviceGet", index))
        self._has_events = call("cuDriverGetVersion") >= CONTEXT_EVENTS_SINCE

    def __enter__(self) -> None:
        call("cuCtxPushCurrent", self._handle)

    def __exit__(self, *exception: object) -> None:
        _api.cuCtxPopCurrent()

    def call(self, name: str, *arguments: Any) -> Any:
        with self:
            return call(name, *arguments)

    def release(self, name: str, *handle: Any) -> None:
        """For finalizers: it never raises, and leaks at exit and in a forked child."""
        if not sys.is_finalizing():
            with contextlib.suppress(DeviceError):
                self.call(name, *handle)

    def await_all(self, stream: int | None = None) -> None:
        """Waits for all that any library has queued on the GPU, or makes `stream` wait for it."""
        with self:
            if stream is None or not self._has_events:
                call("cuCtxSynchronize")
                return
            event = Handle.event(self)
            call("cuCtxRecordEvent", self._handle, event.value)
            call("cuStreamWaitEvent", stream, event.value, 0)


class Handle:
    """Owns one of the driver's objects."""

    def __init__(self, context: Context, value: Any, destructor: str) -> None:
        self.context = context
        self.value = value
        self._destructor = destructor

    @classmethod
    def stream(cls, context: Context) -> Handle:
        return cls(context, context.call("cuStreamCreate", NON_BLOCKING), "cuStreamDestroy")

    @classmethod
    def event(cls, context: Context) -> Handle:
        return cls(context, context.call("cuEventCreate", UNTIMED), "cuEventDestroy")

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if not is_finalizing():  # By then this module's names may be gone.
            self.context.release(self._destructor, self.value)


def _refusal(name: str, code: Any) -> DriverError:
    error = DriverError(f"{name} failed: {_describe(_api, code)}")
    error.code = int(code)
    return error


def _describe(api: Any, code: Any) -> str:
    texts = [api.cuGetErrorName(code)[1], api.cuGetErrorString(code)[1]]
    return ": ".join(text.decode() for text in texts if text) or f"error {int(code)}"


def _note_fork() -> None:
    global _inherited
    _inherited = _api is not None


call_in_forked_child(_note_fork)
