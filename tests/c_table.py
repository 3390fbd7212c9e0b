"""Version 1 of mxstore.h's table, in ctypes. A change that breaks this breaks compiled users."""

import ctypes
import os
import subprocess
from ctypes import CFUNCTYPE, POINTER, PYFUNCTYPE, c_int, c_size_t, c_ssize_t, c_void_p, py_object

import numpy as np

import mxstore as mxs
from mxstore.capi.table import capsule

OK, INVALID, UNSUPPORTED, OVERLAP, NO_MEMORY, RACE, CLOSED, TIMEOUT, FAILED, DEADLOCK = range(10)
ZEROED, WAIT = 1, 64
SWAPPED = 256
TYPES = [
    *("bool", "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"),
    *("float32", "float64", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"),
    *("complex64", "complex128"),
]


class Refusal(ctypes.Structure):
    _fields_ = (("refuser", c_int), ("limit", c_size_t), ("counted", c_size_t))


class Array(ctypes.Structure):
    _fields_ = (
        *(("device", c_void_p), ("data", c_void_p), ("type", c_int), ("rank", c_int)),
        *(("shape", POINTER(c_ssize_t)), ("strides", POINTER(c_ssize_t))),
    )


Range = CFUNCTYPE(None, c_void_p, c_size_t, c_size_t, c_size_t)
ParallelFor = CFUNCTYPE(None, Range, c_void_p, c_size_t, c_size_t)
Task = CFUNCTYPE(c_int, c_void_p)
Arrays, Out = POINTER(Array), POINTER(c_void_p)
ALLOCATE = (c_void_p, c_void_p, c_size_t, c_size_t, c_int, POINTER(Refusal))
LAUNCH = (c_int, c_void_p, Task, c_void_p, ctypes.c_char_p, Arrays, c_size_t, Arrays, c_size_t)


class Table(ctypes.Structure):
    _fields_ = (
        ("version", c_int),
        ("host", c_void_p),
        ("device", PYFUNCTYPE(c_void_p, py_object)),
        ("allocate", CFUNCTYPE(*ALLOCATE)),
        ("free", CFUNCTYPE(c_int, c_void_p, c_void_p)),
        ("resize", CFUNCTYPE(c_void_p, c_void_p, c_void_p, c_size_t, c_int)),
        ("size_of", CFUNCTYPE(c_size_t, c_void_p, c_void_p)),
        ("num_threads", CFUNCTYPE(c_size_t)),
        ("spare_threads", CFUNCTYPE(c_size_t)),
        ("copy", CFUNCTYPE(c_int, Arrays, Arrays, c_size_t, POINTER(c_int))),
        (
            "copy_on",
            CFUNCTYPE(c_int, ParallelFor, Arrays, Arrays, c_size_t, c_size_t, POINTER(c_int)),
        ),
        ("parallel_for", ParallelFor),
        ("stream_open", CFUNCTYPE(c_void_p, c_void_p, c_int)),
        ("stream_close", CFUNCTYPE(None, c_void_p)),
        ("stream_of", PYFUNCTYPE(c_void_p, py_object)),
        ("stream_copy", CFUNCTYPE(c_int, c_void_p, Arrays, Arrays)),
        ("stream_launch", CFUNCTYPE(*LAUNCH)),
        ("stream_wait", CFUNCTYPE(c_int, c_void_p, c_void_p)),
        ("stream_record", CFUNCTYPE(c_int, c_void_p, Out)),
        ("event_for", CFUNCTYPE(c_int, Arrays, c_int, Out)),
        ("event_wait", CFUNCTYPE(c_int, c_void_p, c_int)),
        ("event_release", CFUNCTYPE(None, c_void_p)),
    )


_pointer_in = PYFUNCTYPE(c_void_p, py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
mx = Table.from_address(_pointer_in(capsule, b"mx_api"))


def describe(value):
    """The mx_array of a tensor or a NumPy array, which the caller keeps alive."""
    tensor = mxs.astensor(value)
    kind = TYPES.index(tensor.dtype.name) + SWAPPED * (not tensor.dtype.isnative)
    return array_at(mx.device(tensor.device), tensor.ptr, kind, tensor.shape, tensor.strides)


def array_at(device, address, kind, shape, strides):
    lengths, steps = ((c_ssize_t * len(shape))(*each) for each in (shape, strides))
    return Array(device, address, kind, len(shape), lengths, steps)


def allocate_on_native_thread(nbytes, folder):
    """The thread has never run Python."""
    source = f"""
        #include <mxstore.h>
        void *allocate(const mx_api *mx) {{ return mx->allocate(mx->host, {nbytes}, 64, 0, 0); }}
    """
    library = folder / "allocate.so"
    command = ["cc", "-shared", "-fPIC", f"-I{mxs.get_include()}", "-xc", "-", "-o", library]
    subprocess.run(command, input=source.encode(), check=True, env={**os.environ, "LD_PRELOAD": ""})
    libc, thread, block = ctypes.CDLL(None), ctypes.c_ulong(), c_void_p()
    libc.pthread_create(ctypes.byref(thread), None, ctypes.CDLL(library).allocate, ctypes.byref(mx))
    libc.pthread_join(thread, ctypes.byref(block))
    return block.value


def bytes_at(address, nbytes):
    return np.ctypeslib.as_array((ctypes.c_uint8 * nbytes).from_address(address))
