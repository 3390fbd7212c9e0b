"""What every device has, and how a name finds one."""

cimport cython

from mxstore.allocators.base cimport Allocator
from mxstore.system.atomics cimport store_flag

import weakref

from mxstore.allocators.host import host_gate
from mxstore.allocators.pool import PoolAllocator
from mxstore.allocators.priority import checked_for_space
from mxstore.devices.discovery import load_platform
from mxstore.errors import DeviceError
from mxstore.registry import lock

cdef tuple HOST_MEMORY = ("host", "shared")  # One of each, so their names have no index.
cdef dict permanent = {}  # By every name that has been used for it.
cdef object living = weakref.WeakValueDictionary()
cdef dict default_factories = {}
cdef dict HINTS = {
    "cpu": ": the processor's memory is 'host'",
    "cuda": ": mxstore has no GPU back end, and 'interpreter' simulates one",
}


@cython.no_gc_clear  # Blocks in a cycle that is being collected still need the gate.
cdef class Device:
    """A place where tensors live. `mxstore.device(name)` finds one.

    A new back end subclasses it. `memory` is the Allocator of its raw memory, whose
    `memory_space` is "platform:index"; a pool is put over it. Unless the memory is `addressable`
    by the processor, the subclass defines `copy_bytes`.
    """

    def __init__(self, str platform not None, Py_ssize_t index, memory, *, bint addressable=True):
        cdef Allocator source
        if self.gate is not None:
            raise TypeError(f"{self.name} is already set up")
        if not isinstance(memory, Gate):
            source = checked_for_space(memory, f"{platform}:{index}")
            store_flag(&source.addressable, addressable)  # A pool's upkeep is already reading it.
            memory = Gate(source if isinstance(source, PoolAllocator) else PoolAllocator(source))
        self.platform = platform
        self.index = index
        self.name = memory.name
        self.is_host = self.name in HOST_MEMORY
        self.addressable = addressable
        self.gate = memory
        with lock:
            living[self.name] = self

    def _simulate(self, link, bint check, bint explicit):
        self.link = link
        self.check = check
        self.explicit = explicit

    def stream(self):
        """Returns a new stream: a first-in, first-out queue of this device's work."""
        from mxstore.devices.streams import Stream  # Streams need devices: a cycle.

        return Stream(device(self))

    def synchronize(self):
        """Waits for all queued work that is this device's or uses its memory.

        Raises DeviceError if any of it failed.
        """
        from mxstore.devices import ordering

        ordering.wait(ordering.tasks_on(device(self)))

    @property
    def allocators(self):
        """The registry that picks this device's allocator."""
        return device(self).gate.registry

    def copy_bytes(self, dst, src, nbytes, *, to_device):
        """Copies between a host address and one of this device's.

        Only a device that the copy engine cannot address needs to define it.
        """
        raise DeviceError(f"{type(self).__name__} must define copy_bytes")

    def __reduce__(self):
        """A device travels by name. Where none has that name, using it raises LookupError."""
        return unpickle_device, (device(self).name,)

    def __copy__(self):
        return self

    def __deepcopy__(self, memo):
        return self

    def __str__(self):
        return str(self.name)

    def __repr__(self):
        return f"<{type(self).__name__} {self.name}>"


class AbsentDevice(str):
    """The name of a device that this process lacks."""

    def __getattr__(self, attribute):
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        return getattr(device(self), attribute)


def unpickle_device(str name):
    try:
        return device(name)
    except LookupError:  # A pool's worker that fails to unpickle leaves its parent waiting.
        return AbsentDevice(name)


cpdef Device device(name):
    """Returns the device called `name`, such as "host", "shared" or "interpreter".

    A platform's index 0 is made on first use. A Device is returned as it is. Raises LookupError.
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
    platform = name.partition(":")[0]
    if platform not in default_factories and name not in living:
        load_platform(platform)
    with lock:
        if platform in default_factories and name in (platform, f"{platform}:0"):
            if platform not in permanent:
                made = default_factories[platform]()
                if not isinstance(made, Device) or made.name != first_name(platform):
                    raise TypeError(f"{platform}'s factory made {made!r}, not its device 0")
                permanent[platform] = permanent[f"{platform}:0"] = living[made.name] = made
                (<Device>made).lasting = True
            return permanent[platform]
        found = living.get(name)
        if found is None:
            known = sorted({*living, *[first_name(each) for each in default_factories]})
            hint = HINTS.get(platform, "")
            raise LookupError(f"unknown device {name!r} (there are: {', '.join(known)}){hint}")
        return found


cdef str first_name(str platform):
    return platform if platform in HOST_MEMORY else f"{platform}:0"


def set_default_factories(dict factories):
    """Says how to make each platform's device 0. Where that changes, the old one is forgotten."""
    with lock:
        for platform in {*default_factories, *factories}:
            if default_factories.get(platform) is not factories.get(platform):
                forget_platform(platform)
        default_factories.update(factories)


cdef int forget_platform(str platform) except -1:
    default_factories.pop(platform, None)
    for name in list(permanent):
        if name.partition(":")[0] == platform:
            del permanent[name]
    return 0


def living_devices():
    """The devices that exist now, oldest first."""
    with lock:
        return list(living.values())


host = permanent["host"] = Device("host", 0, host_gate)
host.lasting = True
