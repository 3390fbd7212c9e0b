"""DLPack's structs in ctypes, from their published layout, to look into capsules and forge them."""

import ctypes as c

Deleter = c.CFUNCTYPE(None, c.c_void_p)
_api = c.PyDLL(None)
_api.PyCapsule_GetPointer.restype = c.c_void_p
_api.PyCapsule_GetPointer.argtypes = _api.PyCapsule_SetName.argtypes = [c.py_object, c.c_char_p]
_api.PyCapsule_New.restype = c.py_object
_api.PyCapsule_New.argtypes = [c.c_void_p, c.c_char_p, c.c_void_p]
VERSIONED, USED = b"dltensor_versioned", b"used_dltensor_versioned"


class Versioned(c.Structure):
    _fields_ = (
        *[(name, c.c_uint32) for name in ("major", "minor")],
        ("context", c.c_void_p),
        ("deleter", Deleter),
        ("flags", c.c_uint64),
        ("data", c.c_void_p),
        *[(name, c.c_int32) for name in ("device_type", "device_id", "ndim")],
        ("code", c.c_uint8),
        ("bits", c.c_uint8),
        ("lanes", c.c_uint16),
        *[(name, c.POINTER(c.c_int64)) for name in ("shape", "strides")],
        ("byte_offset", c.c_uint64),
    )


def inside(capsule):
    managed = Versioned.from_address(_api.PyCapsule_GetPointer(capsule, VERSIONED))
    managed.capsule = capsule
    return managed


def consume(capsule):
    """Takes the struct over, as a consumer does. Its deleter is the caller's to call."""
    managed = inside(capsule)
    _api.PyCapsule_SetName(capsule, USED)
    return managed


class Producer:
    """Exports a flat float32 array with the given fields changed, and counts the deletions."""

    def __init__(self, array, shape, **fields):
        self.array, self.deletions = array, 0
        self.managed = Versioned(
            major=1,
            deleter=Deleter(self.delete),
            data=array.ctypes.data,
            device_type=1,
            ndim=len(shape),
            code=2,
            bits=32,
            lanes=1,
            shape=(c.c_int64 * len(shape))(*shape),
        )
        for name, value in fields.items():
            setattr(self.managed, name, value)

    def delete(self, managed):
        self.deletions += 1

    def __dlpack__(self, **request):
        return _api.PyCapsule_New(c.addressof(self.managed), VERSIONED, None)
