"""The watcher that keeps one process's seat on a job's board.

A thread of its own holds the seat, because the kernel reports the end of a thread, not a process.
"""

cimport cython
from libc.errno cimport EAGAIN, errno
from libc.stdint cimport uintptr_t
from libc.string cimport memset, strcmp
from posix.mman cimport (
    MAP_ANONYMOUS,
    MAP_FAILED,
    MAP_NORESERVE,
    MAP_SHARED,
    PROT_READ,
    PROT_WRITE,
    mmap,
    munmap,
)

from mxstore.allocators.job.board cimport (
    Lifeline,
    clear_dead_seats,
    hold,
    leave_seat,
    let_go,
    take_seat,
)
from mxstore.allocators.pointer_table cimport (
    Entry,
    table_clear,
    table_find,
    table_pop,
    table_put,
    table_reserve,
)
from mxstore.allocators.watchers cimport MAPPED, SHARED, Foreign, Refusal, watch
from mxstore.system.atomics cimport (
    atomic_add,
    atomic_load,
    atomic_store,
    drop_lock,
    load_relaxed,
    store_relaxed,
    take_lock,
)
from mxstore.system.background cimport IN_CHILD, ForkStage, register_handlers, unregister_handlers
from mxstore.system.threads cimport sleep_while, start_small_thread, wake

import os

from mxstore.allocators.host import host_gate
from mxstore.system.forks import registry_lock

cdef enum:
    NO_THREAD
    ARRIVING
    SEATED
    LEAVING

cdef enum:
    # Smaller blocks that are alive at a fork share one holding, as its parts.
    OWN_IDENTITY_MIN = 1048576

cdef void* PART = <void*>1       # An entry's owner may be one of these.
cdef void* UNCOUNTED = <void*>2
cdef list members = []  # Those that are started. The registry lock guards it.
cdef size_t member_count = 0  # Atomic.


@cython.no_gc_clear
cdef class Member(Watcher):
    """Counts host memory and the shared device's, but not mappings of files."""

    def __cinit__(self):
        self.host = host_gate
        self.handlers.lock, self.handlers.context = &self.fork_lock, <void*>self
        self.handlers.on_fork = on_fork
        register_handlers(&self.handlers)

    def __dealloc__(self):
        unregister_handlers(&self.handlers)
        table_clear(&self.blocks)
        if self.board != NULL:
            munmap(self.board, self.mapped_nbytes)

    def start(self):
        """Raises OSError if it cannot get a seat."""
        with registry_lock:
            members.append(self)
            atomic_store(&member_count, len(members))
            sit_down(self, False)
            Watcher.start(self)

    def stop(self):
        with registry_lock:
            Watcher.stop(self)
            stand_up(self)
            if self in members:
                members.remove(self)
            atomic_store(&member_count, len(members))

    cdef int map_board(self, int descriptor, size_t nbytes) except -1:
        """With a descriptor of -1, it is a new board, which only forked children get."""
        cdef int flags = MAP_SHARED | MAP_NORESERVE | (MAP_ANONYMOUS if descriptor < 0 else 0)
        cdef void* start = mmap(NULL, nbytes, PROT_READ | PROT_WRITE, flags, descriptor, 0)
        cdef int error = errno
        if start == MAP_FAILED:
            raise OSError(error, f"cannot map the job's counters: {os.strerror(error)}")
        self.board, self.mapped_nbytes = <Board*>start, nbytes
        return 0

    cdef size_t size_of(self, uintptr_t ptr) noexcept nogil:
        cdef Entry* entry = table_find(&self.blocks, ptr)
        if recent_slot(self, ptr).ptr == ptr:
            return recent_slot(self, ptr).nbytes
        return entry.nbytes if entry != NULL and is_private(entry) else 0

    cdef bint counts(self, void* gate) noexcept nogil:
        return is_counted(self, gate)

    cdef void publish(self) noexcept nogil:
        show_live(self)

    cdef void rose(self) noexcept nogil:
        pass

    cdef void fell(self) noexcept nogil:
        pass

    cdef int attend(self, Seat* seat) noexcept nogil:
        return -1

    cdef bint has_room(
        self, void* gate, size_t nbytes, uintptr_t replaced, Refusal* why
    ) noexcept nogil:
        return table_reserve(&self.blocks)

    cdef void allocated(self, void* gate, uintptr_t ptr, size_t nbytes) noexcept nogil:
        cdef Recent* slot = recent_slot(self, ptr)
        if gate == <void*>self.host and nbytes < GRAIN and slot.ptr == 0:
            slot.ptr, slot.nbytes = ptr, nbytes
        elif not add_to_table(self, gate, ptr, nbytes):
            return
        self.live += nbytes
        if self.live >= self.mark and self.seat != NULL:
            self.mark = self.live + GRAIN
            show_live(self)
            self.rose()
        elif self.is_exact and self.seat != NULL:
            show_live(self)

    cdef void adopted(self, void* gate, const Foreign* block) noexcept nogil:
        if block.origin == MAPPED or not table_reserve(&self.blocks):
            return
        if block.origin == SHARED and block.identity != 0:
            add_shared(self, block.ptr, block.nbytes, block.identity)
        else:
            self.allocated(gate, block.ptr, block.nbytes)

    cdef bint freed(self, void* gate, uintptr_t ptr) noexcept nogil:
        cdef Recent* slot = recent_slot(self, ptr)
        if gate != <void*>self.host or slot.ptr != ptr:
            return remove(self, gate, ptr)
        slot.ptr = 0
        subtract(self, slot.nbytes)
        return True

    cdef void refused(self, void* gate, size_t nbytes) noexcept nogil:
        if self.seat != NULL:
            show_live(self)


@cython.final
cdef class Hold:
    """Counts shared memory for as long as it lives, where no block at a gate does."""

    def __cinit__(self, size_t identity, size_t nbytes):
        cdef Member member
        for member in started():
            take_lock(&watch.lock)
            if table_reserve(&member.blocks):
                add_shared(member, <uintptr_t><void*>self, nbytes, identity)
            drop_lock(&watch.lock)

    def __dealloc__(self):
        take_lock(&watch.lock)
        cdef void* watcher = watch.first
        while watcher != NULL:
            if isinstance(<Watcher>watcher, Member):
                remove(<Member>watcher, <void*>(<Member>watcher).host, <uintptr_t><void*>self)
            watcher = (<Watcher>watcher).following
        drop_lock(&watch.lock)


def is_in_job():
    return atomic_load(&member_count) != 0


def identify(uintptr_t ptr, size_t identity):
    """Says that other processes will know a block of the shared device by this identity."""
    cdef Member member
    cdef Entry* entry
    cdef size_t nbytes
    for member in started():
        take_lock(&watch.lock)
        entry = table_find(&member.blocks, ptr)
        if entry != NULL and member.seat != NULL and is_private(entry):
            if move_to_holding(member, identity, entry.nbytes, False):
                entry.tag = identity
        elif entry != NULL and entry.tag != identity:
            nbytes = entry.nbytes
            remove(member, <void*>member.host, ptr)
            add_shared(member, ptr, nbytes, identity)
        drop_lock(&watch.lock)


cdef list started():
    with registry_lock:
        return list(members)


# Under the watch lock

cdef inline bint is_counted(Member member, void* gate) noexcept nogil:
    return gate == <void*>member.host or strcmp((<Gate>gate).c_name, b"shared") == 0


cdef inline void show_live(Member member) noexcept nogil:
    store_relaxed(&member.seat.live, member.live)
    store_relaxed(&member.seat.wanted, member.live)


cdef void add_shared(Member member, uintptr_t ptr, size_t nbytes, size_t identity) noexcept nogil:
    if member.seat != NULL and hold(member.board, member.seat, identity, nbytes, False):
        table_put(&member.blocks, Entry(ptr, nbytes, identity, NULL))
        member.mark = member.live + GRAIN
        show_live(member)
        member.rose()
    else:
        member.allocated(<void*>member.host, ptr, nbytes)


cdef inline Recent* recent_slot(Member member, uintptr_t ptr) noexcept nogil:
    return &member.recent[(ptr * 0x9E3779B97F4A7C15ULL >> 32) % RECENT]


cdef bint add_to_table(Member member, void* gate, uintptr_t ptr, size_t nbytes) noexcept nogil:
    cdef Recent* slot = recent_slot(member, ptr)
    if not is_counted(member, gate):
        return False
    if gate == <void*>member.host and nbytes < GRAIN:
        slot.ptr, slot.nbytes, ptr, nbytes = ptr, nbytes, slot.ptr, slot.nbytes
    table_put(&member.blocks, Entry(ptr, nbytes, 0, NULL))
    return True


cdef bint remove(Member member, void* gate, uintptr_t ptr) noexcept nogil:
    cdef Entry entry
    cdef Seat* seat = member.seat
    if not is_counted(member, gate) or not table_pop(&member.blocks, ptr, &entry):
        return False
    if entry.owner == UNCOUNTED:
        return True
    if entry.tag != 0:
        if seat != NULL:
            let_go(member.board, seat, entry.tag, entry.nbytes, entry.owner == PART)
        return True
    subtract(member, entry.nbytes)
    return True


cdef inline void subtract(Member member, size_t nbytes) noexcept nogil:
    cdef Seat* seat = member.seat
    member.live -= nbytes
    cdef bint is_least = member.live + GRAIN < member.mark
    if not (is_least or member.is_exact) or seat == NULL:
        return
    if load_relaxed(&seat.wanted) == load_relaxed(&seat.live):  # Or a request keeps its room.
        store_relaxed(&seat.wanted, member.live)
    store_relaxed(&seat.live, member.live)
    if is_least:
        member.mark = member.live + GRAIN
        member.fell()


cdef void share_all(Member member, size_t identity) noexcept nogil:
    """Gives each block a holding, so that it counts once while either side of a fork has it."""
    cdef size_t slot, small = 0
    cdef Entry* entry
    atomic_add(&member.board.changes, 1)
    if member.live == 0:
        return
    for slot in range(<size_t>RECENT):
        if member.recent[slot].ptr != 0 and table_reserve(&member.blocks):
            table_put(
                &member.blocks, Entry(member.recent[slot].ptr, member.recent[slot].nbytes, 0, NULL)
            )
            member.recent[slot].ptr = 0
    for slot in range(member.blocks.capacity):
        entry = &member.blocks.slots[slot]
        if not is_private(entry):
            continue
        if entry.nbytes < OWN_IDENTITY_MIN:
            small += entry.nbytes
        elif move_to_holding(member, identity + entry.key, entry.nbytes, False):
            entry.tag = identity + entry.key
    if small != 0 and move_to_holding(member, identity, small, True):
        for slot in range(member.blocks.capacity):
            entry = &member.blocks.slots[slot]
            if is_private(entry) and entry.nbytes < OWN_IDENTITY_MIN:
                entry.tag, entry.owner = identity, PART
    member.mark = 0
    member.fell()


cdef inline bint is_private(const Entry* entry) noexcept nogil:
    return entry.key != 0 and entry.tag == 0 and entry.owner != UNCOUNTED


cdef bint move_to_holding(
    Member member, size_t identity, size_t nbytes, bint is_part
) noexcept nogil:
    """Meanwhile the bytes are still wanted, so no limit loses them, and no peak has them twice."""
    store_relaxed(&member.seat.live, member.live - nbytes)
    cdef bint moved = hold(member.board, member.seat, identity, nbytes, is_part)
    if moved:
        member.live -= nbytes
    show_live(member)
    return moved


cdef void inherit_all(Member member) noexcept nogil:
    """What gets no holding here is left for the parent to count."""
    cdef PointerTable parts = PointerTable(NULL, 0, 0)  # Summed, to take the lock once for each.
    cdef size_t slot
    cdef Entry* entry
    cdef Entry* part
    for slot in range(member.blocks.capacity):
        entry = &member.blocks.slots[slot]
        if entry.key == 0 or entry.owner == UNCOUNTED:
            continue
        if entry.owner == PART and table_reserve(&parts):
            part = table_find(&parts, entry.tag)
            if part == NULL:
                table_put(&parts, Entry(entry.tag, entry.nbytes, 0, NULL))
            else:
                part.nbytes += entry.nbytes
        elif entry.owner == PART or entry.tag == 0 or not hold(
            member.board, member.seat, entry.tag, entry.nbytes, False
        ):
            entry.owner = UNCOUNTED
    for slot in range(parts.capacity):
        if parts.slots[slot].key != 0:
            hold(member.board, member.seat, parts.slots[slot].key, parts.slots[slot].nbytes, True)
    table_clear(&parts)
    memset(member.recent, 0, sizeof(member.recent))
    member.live = member.mark = 0


# The thread

cdef int sit_down(Member member, bint forked) except -1:
    atomic_store(&member.stage, ARRIVING)
    if not start_small_thread(keep_seat, <void*>member, "mxstore-job"):
        member.thread_errno = EAGAIN
        atomic_store(&member.stage, NO_THREAD)
    if await_change(member, ARRIVING) != SEATED:
        reason = os.strerror(member.thread_errno)
        raise OSError(member.thread_errno, f"cannot count this process in its job: {reason}")
    take_lock(&watch.lock)
    member.seat = member.thread_seat
    atomic_store(&member.seat.forked, forked)
    inherit_all(member)
    drop_lock(&watch.lock)
    return 0


cdef void stand_up(Member member) noexcept:
    take_lock(&watch.lock)
    member.seat = NULL
    drop_lock(&watch.lock)
    if atomic_load(&member.stage) == SEATED:
        announce(&member.stage, LEAVING)
        await_change(member, LEAVING)


cdef size_t await_change(Member member, size_t stage) noexcept:
    with nogil:
        while atomic_load(&member.stage) == stage:
            sleep_while(&member.stage, stage, -1)
    return atomic_load(&member.stage)


cdef inline void announce(size_t* stage, size_t next) noexcept nogil:
    atomic_store(stage, next)
    wake(stage, 2)


cdef void* keep_seat(void* member) noexcept nogil:
    cdef Lifeline lifeline
    cdef size_t* stage = &(<Member>member).stage
    cdef Seat* seat = NULL
    (<Member>member).thread_errno = take_seat((<Member>member).board, &lifeline, &seat)
    (<Member>member).thread_seat = seat
    if seat != NULL:
        clear_dead_seats((<Member>member).board, seat)
        announce(stage, SEATED)
        while atomic_load(stage) == SEATED:
            sleep_while(stage, SEATED, (<Member>member).attend(seat))
        leave_seat(seat)
    announce(stage, NO_THREAD)
    return NULL


# Forks. Only Python's own give the child a seat: the others are about to run another program.

cdef void on_fork(void* member, ForkStage stage) noexcept nogil:
    if stage == IN_CHILD:
        (<Member>member).seat = NULL
        atomic_store(&(<Member>member).stage, NO_THREAD)


def before_fork():
    cdef Member member
    cdef size_t identity
    for member in started():
        identity = int.from_bytes(os.urandom(7), "little") + 1
        take_lock(&watch.lock)
        if member.seat != NULL:
            share_all(member, identity)
        drop_lock(&watch.lock)


def enter_child():
    with registry_lock:  # A profile's thread is running by now, and SIGTERM has it stop the member.
        for member in members:
            sit_down(member, True)


os.register_at_fork(before=before_fork, after_in_child=enter_child)
