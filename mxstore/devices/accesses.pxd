# Which queued work reads or writes which addresses. These functions run no Python code and keep
# the GIL, so with the collector off each is atomic.

cimport numpy as cnp

from mxstore.devices.device cimport Device
from mxstore.devices.queues cimport Task


cdef class Access:
    cdef Task task         # None until it is recorded.
    cdef bint writes
    cdef object start      # Ints. A device that is not addressable has a range of its own.
    cdef object end
    cdef bint solid        # It touches every byte in the range.
    cdef tuple key         # Equal for accesses of one kind to the same elements.
    cdef object mourner    # A weak reference, which forgets it if the memory is freed.
    cdef object outline    # Made when `truly_meet` first needs it.


cdef list boundaries  # Empty exactly when no access is recorded.

# None for an empty array.
cdef Access access_to(cnp.ndarray array, Device device, bint writes)
# Takes the place of the task's queue's earlier access with the same key.
cdef int record(Access access, Task task) except -1
cdef int forget(Access access) except -1
# The recorded accesses whose ranges meet this one's, where either writes.
cdef list rivals_of(Access access)
# Whether two rivals have an element in common. This one may give up the GIL.
cdef bint truly_meet(Access first, Access second) except -1
