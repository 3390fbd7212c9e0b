"""What every device has, and how a name finds one."""

cimport cython

import re
import weakref

from mxstore.allocators.host import host_gate
from mxstore.errors import DeviceError
from mxstore.registry import lock

cdef dict permanent = {}  # By every name that has been used for it.
cdef object living = weakref.WeakValueDictionary()
cdef dict default_factories = {}


@cython.no_gc_clear  # Blocks in a cycle that is being collected still need the gate.
cdef class Device:
    """A place where tensors live. `mxstore.device(name)` finds one."""

    def __init__(
        self, str platform not None, Py_ssize_t index, Gate gate not None, *, addressable=True
    ):
        if self.gate is not None:
            raise TypeError(f"{self.name} is already set up")
        self.platform = platform
        self.index = index
        self.name = gate.name
        self.is_host = gate is host_gate
        self.addressable = gate.home.addressable = addressable
        self.gate = gate
        living[self.name] = self

    @property
    def allocators(self):
        """The registry that picks this device's allocator."""
        return device(self).gate.registry

    def copy_bytes(self, dst, src, nbytes, *, to_device):
        """Copies between a host address and one of this device's.

        Only a device that the copy engine cannot address needs to define it.
        """
        raise DeviceError(f"{type(self).__name__} must define copy_bytes")

    def __str__(self):
        return str(self.name)

    def __repr__(self):
        return f"<{type(self).__name__} {self.name}>"


cpdef Device device(name):
    """Returns the device called `name`, such as "host" or "interpreter", or raises LookupError.

    A platform's index 0 is made on first use. A Device is returned as it is.
    """
    if isinstance(name, Device):
        if (<Device>name).gate is None:
            raise DeviceError(f"this {type(name).__name__} was never set up: call its __init__")
        return name
    if not isinstance(name, str):
        raise TypeError(f"a device is a Device or a name such as 'host', not {name!r}")
    found = permanent.get(name)
    return found if found is not None else find(str(name))


cdef Device find(str name):
    with lock:
        match = re.fullmatch(r"([^:]+)(:0)?", name)
        if match is not None and match[1] in default_factories:
            platform = match[1]
            if platform not in permanent:
                permanent[platform] = permanent[f"{platform}:0"] = default_factories[platform]()
            return permanent[platform]
        found = living.get(name)
        if found is None:
            known = sorted({*living, *[f"{platform}:0" for platform in default_factories]})
            raise LookupError(f"unknown device {name!r} (there are: {', '.join(known)})")
        return found


def set_default_factory(str platform, factory):
    """Says how to make `platform`'s device 0."""
    default_factories[platform] = factory


def living_devices():
    """The devices that exist now, oldest first."""
    with lock:
        return list(living.values())


host = permanent["host"] = Device("host", 0, host_gate)
