"""An interval map from addresses to the accesses that cover them."""

from libc.stdint cimport uintptr_t

from mxstore.kernels.engine cimport Reach, reach_of

from bisect import bisect_left
from types import SimpleNamespace

import numpy as np

cnp.import_array()

cdef enum:
    OVERLAP_WORK = 10000  # Deciding whether strided arrays meet is hard in general.

boundaries = []          # Sorted addresses.
cdef list covering = []  # The set of accesses from each boundary up to the next.


cdef class Access:
    pass


cdef Access access_to(cnp.ndarray array, Device device, bint writes):
    cdef Reach reach = reach_of(array)
    if reach.start == reach.end:
        return None
    cdef Access access = Access.__new__(Access)
    cdef object base = 0 if device.addressable else <object>device.gate.serial << 64
    access.writes = writes
    access.start = base + reach.start
    access.end = base + reach.end
    # A staged copy rewrites the gaps too.
    access.solid = cnp.PyArray_ISONESEGMENT(array) or not device.addressable
    access.key = (
        writes,
        base + <uintptr_t>cnp.PyArray_DATA(array),
        (<object>array).shape,
        (<object>array).strides,
        cnp.PyArray_ITEMSIZE(array),
    )
    return access


cdef int record(Access access, Task task) except -1:
    cdef Access earlier = task.queue.accesses.get(access.key)
    if earlier is not None:
        forget(earlier)
    access.task = task
    task.queue.accesses[access.key] = access
    cdef Py_ssize_t first = split_at(access.start)
    for index in range(first, split_at(access.end)):
        (<set>covering[index]).add(access)
    return 0


cdef int forget(Access access) except -1:
    if access.task is None or access.task.queue.accesses.get(access.key) is not access:
        return 0
    del access.task.queue.accesses[access.key]
    access.mourner = None
    cdef Py_ssize_t first = bisect_left(boundaries, access.start)
    cdef Py_ssize_t last = bisect_left(boundaries, access.end, first)
    for index in range(first, last):
        (<set>covering[index]).discard(access)
    join_at(last)
    join_at(first)
    return 0


cdef set rivals_of(Access access):
    cdef set rivals = set()
    cdef Py_ssize_t first = max(<Py_ssize_t>bisect_left(boundaries, access.start + 1) - 1, 0)
    cdef Access other
    for index in range(first, <Py_ssize_t>bisect_left(boundaries, access.end)):
        for other in <set>covering[index]:
            if access.writes or other.writes:
                rivals.add(other)
    return rivals


cdef bint truly_meet(Access first, Access second) except -1:
    if first.solid and second.solid:
        return True
    try:
        return np.shares_memory(outline(first), outline(second), max_work=OVERLAP_WORK)
    except np.exceptions.TooHardError:
        return True


cdef outline(Access access):
    """An array at the access's addresses, which must not be read: the memory may be gone."""
    _, address, shape, strides, itemsize = access.key
    interface = {
        "version": 3,
        "data": (address, True),
        "shape": shape,
        "strides": strides,
        "typestr": f"|V{itemsize}",
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


cdef Py_ssize_t split_at(address) except -1:
    cdef Py_ssize_t index = bisect_left(boundaries, address)
    if index == len(boundaries) or boundaries[index] != address:
        boundaries.insert(index, address)
        covering.insert(index, set(covering[index - 1]) if index else set())
    return index


cdef int join_at(Py_ssize_t index) except -1:
    """Removes a boundary at which no access starts or ends any more."""
    if covering[index] == (covering[index - 1] if index else set()):
        del boundaries[index]
        del covering[index]
    return 0
