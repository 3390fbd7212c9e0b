"""Reads how close the process is to its control group's memory limit, without the GIL."""

from libc.stdint cimport SIZE_MAX
from libc.stdlib cimport strtoull
from libc.string cimport strlen, strstr

from mxstore.system.atomics cimport Lock, drop_lock, take_lock
from mxstore.system.bits cimport excess
from mxstore.system.process cimport read_text
from mxstore.system.upkeep cimport Tenant, enroll

import os

from mxstore.system.cgroup import memory_group


cdef struct Group:
    size_t limit
    const char* usage_path
    const char* stat_path
    const char* reclaimable_key
    const char* active_key


cdef Lock lock  # Guards `followed`.
cdef Tenant tenant
cdef Group followed
cdef list texts = []  # Never shrinks: a reader may still be using an earlier group's strings.


def follow(group):
    """Makes `group`, a MemoryGroup or None, the one whose limit the pools respect."""
    global followed
    cdef Group chosen = Group(SIZE_MAX, NULL, NULL, NULL, NULL)
    if group is not None:
        chosen = Group(
            group.limit,
            keep(group.usage_path),
            keep(group.stat_path),
            keep(f"\n{group.reclaimable_key} "),
            keep(f"\n{group.reclaimable_key.replace('inactive', 'active')} "),
        )
    take_lock(&lock)
    followed = chosen
    drop_lock(&lock)


cdef const char* keep(text) except NULL:
    cdef bytes encoded = os.fsencode(text)
    texts.append(encoded)
    return encoded


cdef size_t memory_headroom() noexcept nogil:
    take_lock(&lock)
    cdef Group group = followed
    drop_lock(&lock)
    if group.limit == SIZE_MAX:
        return SIZE_MAX
    cdef size_t usage = read_number(group.usage_path, "")
    cdef size_t reclaimable = read_number(group.stat_path, group.reclaimable_key)
    return excess(group.limit, excess(usage, reclaimable))


def memory_room():
    """Returns the bytes that can be taken before a process is killed, and what sets that bound.

    Unlike the headroom that a cache may fill, it counts the file cache that is in use as free.
    """
    take_lock(&lock)
    cdef Group group = followed
    drop_lock(&lock)
    cdef size_t room = SIZE_MAX, files
    if read_number("/proc/meminfo", "\nMemTotal:") != 0:
        room = read_number("/proc/meminfo", "\nMemAvailable:") * 1024
        room += read_number("/proc/meminfo", "\nSwapFree:") * 1024
    if group.limit == SIZE_MAX:
        return room, "The machine"
    files = read_number(group.stat_path, group.reclaimable_key)
    files += read_number(group.stat_path, group.active_key)
    cdef size_t left = excess(group.limit, excess(read_number(group.usage_path, ""), files))
    return (room, "The machine") if room < left else (left, "The control group's memory limit")


cdef size_t read_number(const char* path, const char* key) noexcept nogil:
    """The number that follows `key` in the file, or 0."""
    cdef char[8192] text
    text[0] = c"\n"
    read_text(path, text + 1, sizeof(text) - 1)
    cdef char* found = strstr(text, key)
    return 0 if found == NULL else strtoull(found + strlen(key), NULL, 10)


tenant.lock = &lock
enroll(&tenant)
follow(memory_group())
