"""Shows limits and profiles the storage that PyTorch gets from no allocator.

That is shared memory, mapped files and borrowed bytes. PyTorch keeps a storage's Python object for
as long as the storage, so a weak reference tells when each ends.
"""

import functools
import mmap
import os
import sys
import weakref

from mxstore.errors import OutOfMemoryError
from mxstore.hooks.loans import lend, lend_bytes
from mxstore.hooks.taps import Tap


cdef class StorageHook:
    """The registry lock guards `switch`."""

    cdef object torch
    cdef object base
    cdef object sliced  # The mappings of which only the slices count.
    cdef list taps
    cdef dict methods   # By name: what the class had, or None if it inherits it, and ours.

    def __cinit__(self, torch):
        self.torch, self.base = torch, torch._C.StorageBase
        self.sliced = weakref.WeakSet()
        self.methods = {}
        for name, after in [
            ("_new_using_fd_cpu", self.shared_by_descriptor),
            ("_new_shared_fd_cpu", self.shared_by_descriptor),
            ("_new_using_filename_cpu", self.shared_by_name),
            ("_new_shared_filename_cpu", self.received_by_name),
            ("from_file", self.mapped),
        ]:
            self.wrap(name, after, is_static=True)
        self.wrap("_share_fd_cpu_", self.moved_to_descriptor)
        self.wrap("_share_filename_cpu_", self.moved_to_name)
        self.wrap("__getitem__", self.indexed)
        self.taps = [Tap(torch.frombuffer, self.borrowed), Tap(torch.from_file, self.mapped_tensor)]

    def switch(self, bint on):
        storage = self.torch.UntypedStorage
        for tap in self.taps:
            tap.switch(on)
        for name, (own, ours) in self.methods.items():
            if vars(storage).get(name) is not (own if on else ours):
                continue
            if on or own is not None:
                setattr(storage, name, ours if on else own)
            else:
                delattr(storage, name)

    def wrap(self, name, after, *, is_static=False):
        original = getattr(self.torch.UntypedStorage, name)

        @functools.wraps(original)
        def wrapper(*arguments, **options):
            result = original(*arguments, **options)
            after(arguments, result)
            return result

        own = vars(self.torch.UntypedStorage).get(name)
        self.methods[name] = own, staticmethod(wrapper) if is_static else wrapper

    def shared_by_descriptor(self, arguments, storage, always=False):
        self.count(storage, "shared", os.fstat(storage._get_shared_fd()).st_ino, always)

    def shared_by_name(self, arguments, storage):
        self.count(storage, "shared", identity_of(self.base._share_filename_cpu_(storage)))

    def received_by_name(self, arguments, storage):
        try:
            self.count(storage, "shared", identity_of(arguments))
        except self.torch.OutOfMemoryError:
            storage._shared_decref()  # The sender's count, which the caller would have dropped.
            raise

    # The memory that these two leave was as large, and it is too late to refuse.

    def moved_to_descriptor(self, arguments, result):
        self.shared_by_descriptor((), arguments[0], True)

    def moved_to_name(self, arguments, handle):
        self.count(arguments[0], "shared", identity_of(handle), True)

    def mapped(self, arguments, storage):
        # torch.load maps a whole checkpoint and slices it. So does safetensors, from native code.
        caller = sys._getframe()
        if caller.f_globals.get("__name__") == "torch.serialization" or (
            "from_file" not in caller.f_code.co_names
        ):
            self.sliced.add(storage)
        else:
            self.count(storage, "mapped")

    def indexed(self, arguments, result):
        if isinstance(result, self.base) and arguments[0] in self.sliced:
            self.count(result, "mapped")

    def mapped_tensor(self, owner, arguments, options, tensor):
        if (storage := self.storage_of(tensor)) is not None:
            self.count(storage, "mapped")

    def borrowed(self, owner, arguments, options, tensor):
        if (storage := self.storage_of(tensor)) is None:
            return
        buffer = arguments[0] if arguments else options["buffer"]
        try:
            if lend_bytes(storage, buffer):
                return
        except OutOfMemoryError as error:
            raise self.refusal(error) from None
        if isinstance(buffer.obj if type(buffer) is memoryview else buffer, mmap.mmap):
            self.count(storage, "mapped")

    cdef object storage_of(self, tensor):
        """None for what a tracer or a mode has put in a tensor's place."""
        with self.torch._C.DisableTorchFunction():
            is_plain = type(tensor) is self.torch.Tensor and tensor.is_cpu
            return tensor.untyped_storage() if is_plain else None

    cdef int count(self, storage, str origin, identity=0, bint always=False) except -1:
        try:
            lend(storage, storage.data_ptr(), storage.nbytes(), origin, identity, always=always)
        except OutOfMemoryError as error:
            raise self.refusal(error) from None
        return 0

    cdef object refusal(self, error):
        # Batch-size finders know a CPU out-of-memory error by the words in brackets.
        return self.torch.OutOfMemoryError(f"{error} [DefaultCPUAllocator: can't allocate memory]")


cdef object identity_of(handle):
    """Takes the manager, the name and the size by which PyTorch passes a storage on."""
    import hashlib  # Late, because it maps 4 MiB of OpenSSL into programs that have no PyTorch.

    return int.from_bytes(hashlib.blake2b(handle[1], digest_size=8).digest(), "little")
