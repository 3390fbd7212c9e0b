"""The watcher that records the memory of all of a job's processes together.

Whichever process makes the total rise notes it on the board, so no spike is missed. The process
with the first seat also keeps the timeline there, and each saves it with its own profile.
"""

from libc.stdint cimport int64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset
from posix.types cimport pid_t
from posix.unistd cimport getpid

from mxstore.allocators.job.board cimport (
    SEATS,
    Board,
    Seat,
    is_alive,
    live_bytes,
    lock_board,
    unlock_board,
)
from mxstore.allocators.job.member cimport GRAIN, Member
from mxstore.allocators.pointer_table cimport PointerTable
from mxstore.allocators.watchers cimport watch
from mxstore.profiler.recorder.census cimport Census, clear_census, resident_in_job
from mxstore.system.atomics cimport (
    atomic_exchange,
    atomic_load,
    atomic_raise_to,
    atomic_store,
    atomic_swap_if,
    drop_lock,
    take_lock,
)
from mxstore.system.threads cimport leave_descriptors, monotonic_ns, own_cpu_ns

import time

cdef enum:
    POINTS = 1024
    FIRST_STEP_NS = 1000000
    SAMPLE_MS = 10
    SAMPLE_SHARE = 100  # Samples take at most this part of one core.
    LONE_SHARE = 500    # Or this, while only one process has had tensors.
    STANDBY_MS = 100


cdef struct Point:  # The highest values of an interval.
    size_t live
    size_t resident  # 0 if no sample fell in it.


cdef struct Share:
    size_t pid
    size_t nbytes


cdef struct History:  # The board's lock guards it.
    size_t peak
    size_t peak_time
    size_t peak_shared
    size_t share_count
    Share[SEATS] shares  # At the peak.
    size_t resident
    size_t doublings  # Of the intervals' length. Its lowest bit says which `points` are in use.
    Point[2][POINTS] points


cdef struct JobBoard:
    Board board
    size_t origin  # Atomic, as is the next. Monotonic nanoseconds.
    size_t high    # The most that was live since the last sample.
    History history


BOARD_BYTES = sizeof(JobBoard)


cdef class JobRecorder(Member):
    """The resident memory of `root`'s descendants counts too, though they have no tensors."""

    cdef JobBoard* job
    cdef Census census       # These two are its thread's.
    cdef pid_t census_pid

    refuses = False

    def __cinit__(self, int descriptor=-1, size_t root=0):
        self.map_board(descriptor, sizeof(JobBoard))
        self.job = <JobBoard*>self.board
        self.census.root = root
        atomic_swap_if(&self.job.origin, 0, monotonic_ns())

    def __dealloc__(self):
        if self.census_pid == getpid():
            clear_census(&self.census)

    def tables(self):
        """Returns its part of the profile's tables, or none of it if it has no seat."""
        cdef History* copy = <History*>malloc(sizeof(History))
        if copy == NULL:
            raise MemoryError
        take_lock(&watch.lock)
        cdef bint seated = self.seat != NULL
        if seated:
            self.mark = self.live + GRAIN
            self.publish()
            self.rose()
            self.sample(self.seat, 0)
            lock_board(self.board, self.seat, True)
            memcpy(copy, &self.job.history, sizeof(History))  # Not by way of the stack.
            unlock_board(self.board)
        drop_lock(&watch.lock)
        try:
            return rows_of(copy, self.now()) if seated else {}
        finally:
            free(copy)

    cdef size_t now(self) noexcept nogil:
        return monotonic_ns() - atomic_load(&self.job.origin)

    cdef void rose(self) noexcept nogil:
        cdef size_t live = live_bytes(self.board, self.seat)
        if live <= atomic_load(&self.job.high) and live <= atomic_load(&self.job.history.peak):
            return
        # Seats are read one by one, so a sum could have both a block and the one that replaced it.
        live = min(live, live_bytes(self.board, self.seat))
        atomic_raise_to(&self.job.high, live)
        if live > atomic_load(&self.job.history.peak) and lock_board(self.board, self.seat, False):
            self.note_peak(live)
            unlock_board(self.board)

    cdef int attend(self, Seat* seat) noexcept nogil:
        cdef Seat* earlier = self.board.seats
        while earlier != seat and not is_alive(earlier):
            earlier += 1
        if earlier != seat:
            return STANDBY_MS
        if self.census_pid != getpid():  # A fork may have caught the parent's thread changing it.
            self.census = Census(self.census.root, PointerTable(NULL, 0, 0), 0)
            self.census_pid = getpid()
            leave_descriptors()
        cdef int64_t began = own_cpu_ns(), due = self.census.next_count
        self.sample(seat, resident_in_job(&self.census, self.board))
        if due != self.census.next_count:  # Counts are paced apart.
            return SAMPLE_MS
        cdef int share = SAMPLE_SHARE if atomic_load(&self.board.seat_count) > 1 else LONE_SHARE
        return min(max(<int64_t>SAMPLE_MS, (own_cpu_ns() - began) * share // 1000000), 1000)

    cdef void sample(self, Seat* seat, size_t resident) noexcept nogil:
        """With a `resident` of 0, the last is kept."""
        cdef History* history = &self.job.history
        cdef size_t live = min(live_bytes(self.board, seat), live_bytes(self.board, seat))
        lock_board(self.board, seat, True)
        live = max(live, atomic_exchange(&self.job.high, 0))
        self.note_peak(live)
        history.resident = resident or history.resident
        cdef Point* point = point_at(history, self.now())
        point[0] = Point(max(point.live, live), max(point.resident, history.resident, <size_t>1))
        unlock_board(self.board)

    cdef void note_peak(self, size_t live) noexcept nogil:
        cdef History* history = &self.job.history
        cdef size_t index
        if live <= atomic_load(&history.peak):
            return
        atomic_store(&history.peak, live)
        history.peak_time = self.now()
        history.peak_shared = atomic_load(&self.board.shared)
        history.share_count = atomic_load(&self.board.seat_count)
        for index in range(history.share_count):
            history.shares[index] = Share(
                atomic_load(&self.board.seats[index].pid),
                atomic_load(&self.board.seats[index].live),
            )


cdef Point* point_at(History* history, size_t now) noexcept nogil:
    cdef size_t index
    cdef Point* old
    cdef Point* merged
    while now // step_of(history) >= POINTS:
        old, merged = history.points[history.doublings % 2], history.points[~history.doublings % 2]
        memset(merged, 0, POINTS * sizeof(Point))
        for index in range(<size_t>POINTS):
            merged[index // 2].live = max(merged[index // 2].live, old[index].live)
            merged[index // 2].resident = max(merged[index // 2].resident, old[index].resident)
        atomic_store(&history.doublings, history.doublings + 1)
    return &history.points[history.doublings % 2][now // step_of(history)]


cdef inline size_t step_of(const History* history) noexcept nogil:
    return <size_t>FIRST_STEP_NS << history.doublings


cdef dict rows_of(const History* history, size_t now):
    cdef const Point* points = history.points[history.doublings % 2]
    cdef size_t index
    cdef list rows = []
    for index in range(<size_t>POINTS):
        if points[index].resident != 0:
            rows.append((index * step_of(history), points[index].live, points[index].resident))
    started = time.time_ns() - now
    return {
        "jobs": [(started, now, history.peak, history.peak_time, history.peak_shared)],
        "job_points": rows,
        "job_shares": [
            (history.shares[index].pid, history.shares[index].nbytes)
            for index in range(history.share_count)
            if history.shares[index].nbytes != 0
        ],
    }
