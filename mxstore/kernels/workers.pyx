"""Persistent worker threads, started on first need. OpenMP's would hang in a forked child."""

from libc.stdint cimport int64_t

from mxstore.system.atomics cimport (
    Lock,
    atomic_add,
    atomic_load,
    atomic_store,
    atomic_swap_if,
    drop_lock,
    pause,
    try_lock,
)
from mxstore.system.threads cimport monotonic_ns, sleep_while, start_thread, wake
from mxstore.system.upkeep cimport IN_CHILD, ForkStage, Tenant, enroll

import operator

from mxstore.system.cgroup import usable_cores
from mxstore.system.forks import is_forked

cdef enum:
    MAX_THREADS = 256
    SHARES_PER_THREAD = 16  # So that a thread that wakes late or is preempted holds up little.
    PAUSES = 32             # Between two looks at the clock.
    SPIN_NS = 150000        # Longer than the Python between a large transfer's pieces takes.


# Each thread starts on a stretch of its own, and then helps with the others. So a buffer that is
# used again is in the cache of the core that gets it, which matters where cores share none.
cdef struct Stretch:
    size_t handed_out  # Atomic.
    size_t end
    size_t[6] padding  # To a cache line.


cdef struct Crew:
    Lock lock          # Held by the caller whose job this is, and guards the plain fields.
    size_t workers
    Task task
    void* context
    size_t share
    size_t stretch_count
    Stretch[MAX_THREADS] stretches
    size_t jobs        # Atomic from here on.
    size_t open_seats
    size_t finished


cdef Crew crew
cdef Tenant tenant
cdef size_t chosen_threads = 0   # By the user, or 0.
cdef size_t default_threads = 0  # 0 until it is needed.


def set_num_threads(n):
    """Sets how many threads a large copy may use, the caller's included."""
    global chosen_threads
    count = operator.index(n)
    if not 1 <= count <= MAX_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {MAX_THREADS}, got {count}")
    chosen_threads = count


def get_num_threads():
    """How many threads a large copy may use: by default the usable cores, or 1 after a fork."""
    return thread_count()


cdef size_t thread_count() noexcept:
    global default_threads
    if default_threads == 0:
        default_threads = 1 if is_forked() else min(usable_cores(), MAX_THREADS)
    return chosen_threads or default_threads


cdef void run_in_parallel(Task task, void* context, size_t count, size_t threads) noexcept nogil:
    if threads < 2 or count < 2 or not try_lock(&crew.lock):
        task(context, 0, 0, count)
        return
    while crew.workers < threads - 1 and start_thread(
        work_forever, <void*>(crew.workers + 1), "mxstore-copy"
    ):
        crew.workers += 1
    cdef size_t seats = min(threads - 1, crew.workers)
    crew.task = task
    crew.context = context
    crew.share = max(count // (threads * SHARES_PER_THREAD), <size_t>1)
    crew.finished = 0
    crew.stretch_count = seats + 1
    cdef size_t index, end = 0
    for index in range(crew.stretch_count):
        crew.stretches[index].handed_out = end
        end += (count - end) // (crew.stretch_count - index)
        crew.stretches[index].end = end
    atomic_store(&crew.open_seats, seats)
    atomic_add(&crew.jobs, 1)
    wake(&crew.jobs, seats)
    do_shares(0, 0)
    # Taking the seats that are left means never waiting for a worker that has yet to wake.
    while take_seat() != 0:
        seats -= 1
    cdef size_t finished = atomic_load(&crew.finished)
    while finished != seats:
        finished = await_change(&crew.finished, finished)
    drop_lock(&crew.lock)


cdef void* work_forever(void* number) noexcept nogil:
    cdef size_t jobs = atomic_load(&crew.jobs)
    cdef size_t seat
    while True:
        seat = take_seat()
        if seat != 0:
            do_shares(seat, <size_t>number)
            atomic_add(&crew.finished, 1)
            wake(&crew.finished, 1)
        jobs = await_change(&crew.jobs, jobs)


cdef size_t take_seat() noexcept nogil:
    cdef size_t seat
    while True:
        seat = atomic_load(&crew.open_seats)
        if seat == 0 or atomic_swap_if(&crew.open_seats, seat, seat - 1):
            return seat


cdef void do_shares(size_t seat, size_t home) noexcept nogil:
    cdef Stretch* stretch
    cdef size_t turn, begin
    for turn in range(crew.stretch_count):
        stretch = &crew.stretches[(home + turn) % crew.stretch_count]
        while atomic_load(&stretch.handed_out) < stretch.end:
            begin = atomic_add(&stretch.handed_out, crew.share) - crew.share
            if begin < stretch.end:
                crew.task(crew.context, seat, begin, min(begin + crew.share, stretch.end))


cdef size_t await_change(size_t* counter, size_t value) noexcept nogil:
    cdef int64_t deadline = monotonic_ns() + SPIN_NS
    cdef size_t pauses = 0
    while atomic_load(counter) == value:
        if pauses % PAUSES != PAUSES - 1 or monotonic_ns() < deadline:
            pauses += 1
            pause()
        else:
            sleep_while(counter, value, -1)
    return atomic_load(counter)


cdef void on_fork(void* unused, ForkStage stage) noexcept nogil:
    global default_threads
    if stage == IN_CHILD:
        crew.workers = 0
        default_threads = 1  # Its siblings have the other cores.


tenant.lock = &crew.lock
tenant.on_fork = on_fork
enroll(&tenant)
