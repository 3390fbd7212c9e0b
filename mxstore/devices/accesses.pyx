"""An index from addresses to the accesses that cover them.

Accesses of one kind whose lengths are within a factor of two share a shelf, in order of address.
Those that reach into a range start at most that length before it, so a search is two bisections
for each shelf, however much the accesses overlap each other.
"""

from libc.stdint cimport uintptr_t

from mxstore.kernels.engine cimport Reach, reach_of

from bisect import bisect_left, bisect_right
from types import SimpleNamespace

import numpy as np

cnp.import_array()

cdef enum:
    OVERLAP_WORK = 10000  # Deciding whether strided arrays meet is hard in general.
    ADDRESS_BITS = 128
    RUN = 512  # In one long list, each insertion would move all that follows it.

cdef list runs = []      # Pairs of lists: sorted positions (start plus shelf), and their accesses.
boundaries = []          # The last position of each run.
cdef dict shelves = {}   # For each shelf in use: [its accesses, whether they write, the longest].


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
    shelf = shelf_of(access)
    insert(access, shelf + access.start)
    cdef list facts = shelves.setdefault(shelf, [0, access.writes, 0])
    facts[0] += 1
    facts[2] = max(facts[2], access.end - access.start)
    return 0


cdef int forget(Access access) except -1:
    if access.task is None or access.task.queue.accesses.get(access.key) is not access:
        return 0
    del access.task.queue.accesses[access.key]
    access.mourner = None
    shelf = shelf_of(access)
    remove(access, shelf + access.start)
    shelves[shelf][0] -= 1
    if not shelves[shelf][0]:
        del shelves[shelf]
    return 0


cdef int insert(Access access, position) except -1:
    if not runs:
        runs.append(([], []))
        boundaries.append(position)
    cdef Py_ssize_t run = bisect_right(boundaries, position, 0, len(runs) - 1)
    cdef list positions, recorded
    positions, recorded = runs[run]
    cdef Py_ssize_t index = bisect_right(positions, position)
    positions.insert(index, position)
    recorded.insert(index, access)
    boundaries[run] = positions[-1]
    if len(positions) == 2 * RUN:
        runs.insert(run, (positions[:RUN], recorded[:RUN]))
        boundaries.insert(run, positions[RUN - 1])
        del positions[:RUN]
        del recorded[:RUN]
    return 0


cdef int remove(Access access, position) except -1:
    cdef Py_ssize_t run, index
    cdef list positions, recorded
    for run in range(<Py_ssize_t>bisect_left(boundaries, position), len(runs)):
        positions, recorded = runs[run]
        for index in range(<Py_ssize_t>bisect_left(positions, position), len(positions)):
            if recorded[index] is access:
                del positions[index]
                del recorded[index]
                if positions:
                    boundaries[run] = positions[-1]
                else:
                    del runs[run]
                    del boundaries[run]
                return 0
    return 0


cdef list rivals_of(Access access):
    cdef list rivals = [], positions, recorded
    cdef Py_ssize_t run, first, stop, index
    for shelf, (_, writes, longest) in shelves.items():
        if not (writes or access.writes):
            continue
        low, high = shelf + access.start - longest, shelf + access.end
        for run in range(<Py_ssize_t>bisect_right(boundaries, low), len(runs)):
            positions, recorded = runs[run]
            first = bisect_right(positions, low)
            stop = bisect_left(positions, high, first)
            for index in range(first, stop):
                if (<Access>recorded[index]).end > access.start:
                    rivals.append(recorded[index])
            if stop < len(positions):
                break
    return rivals


cdef shelf_of(Access access):
    return (2 * (access.end - access.start).bit_length() + access.writes) << ADDRESS_BITS


cdef bint truly_meet(Access first, Access second) except -1:
    if first.solid and second.solid:
        return True
    try:
        return np.shares_memory(outline(first), outline(second), max_work=OVERLAP_WORK)
    except np.exceptions.TooHardError:
        return True


cdef outline(Access access):
    """An array at the access's addresses, which must not be read: the memory may be gone."""
    if access.outline is not None:
        return access.outline
    _, address, shape, strides, itemsize = access.key
    interface = {
        "version": 3,
        "data": (address, True),
        "shape": shape,
        "strides": strides,
        "typestr": f"|V{itemsize}",
    }
    access.outline = np.asarray(SimpleNamespace(__array_interface__=interface))
    return access.outline
