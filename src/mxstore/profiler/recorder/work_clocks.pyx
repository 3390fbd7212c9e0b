"""Tells which thread made the process grow, from the work that each has done. It needs no GIL."""

from mxstore.profiler.recorder.frames cimport first_thread, peek_thread, this_thread
from mxstore.system.process cimport cpu_ns, page_faults, thread_sleeps

cdef enum:
    OWN_THREADS = 2  # A profile's.
    MIN_SHARE = 16   # A thread that did less than this part of the work is a bystander.

cdef bint counts_faults = page_faults(0) != 0  # Some sandboxes' kernels do not.


cdef Thread* thread_at_work(
    Clocks* clocks, Thread* starter, long starter_id, long attendant
) noexcept nogil:
    cdef Clocks now
    cdef Thread* thread = first_thread()
    cdef Thread* following
    cdef Thread* busiest = starter
    cdef long id, busiest_id = starter_id
    cdef int64_t used, most = 0, in_python = 0, in_profile = 0
    cdef size_t index
    now.count = 0
    now.process = work_of(0)
    while now.count < MAX_THREADS and (thread != NULL or now.count == 0):
        following = peek_thread(thread, &id) if thread != NULL else NULL
        if thread == NULL or id == 0:  # The list cannot be read.
            thread, id, following = starter, starter_id, NULL
        now.ids[now.count] = id
        now.used[now.count] = used = work_of(id)
        now.count += 1
        for index in range(clocks.count):
            if clocks.ids[index] == id:
                used -= clocks.used[index]
                break
        if thread == this_thread() or id == attendant:
            in_profile += used
        else:
            in_python += used
            if used > most:
                busiest, busiest_id, most = thread, id, used
        thread = following
    cdef int64_t in_all = now.process - clocks.process - in_profile
    clocks[0] = now
    if most * MIN_SHARE > in_all and not thread_sleeps(busiest_id):
        return busiest
    if in_all <= 2 * in_python or not thread_sleeps(starter_id):
        return NULL
    # Python 3.10 does not say which threads are its own, so they cannot be ruled out.
    return starter if count_threads() <= now.count + OWN_THREADS else NULL


cdef int64_t work_of(long thread) noexcept nogil:
    """Processor time is the second choice: a busy thread need not be the one that grows."""
    return page_faults(thread) if counts_faults else cpu_ns(thread)


cdef size_t count_threads() noexcept nogil:
    cdef Thread* thread = first_thread()
    cdef size_t count = 0
    cdef long id
    while thread != NULL and count < MAX_THREADS:
        thread = peek_thread(thread, &id)
        count += 1
    return count
