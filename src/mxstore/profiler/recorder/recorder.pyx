"""The watcher that records every allocation and free."""

cimport cython
from libc.stdint cimport uintptr_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy

from mxstore.allocators.base cimport Allocator
from mxstore.allocators.books cimport books
from mxstore.allocators.pool.cache cimport reserved_bytes
from mxstore.allocators.pointer_table cimport (
    Entry,
    table_clear,
    table_find,
    table_pop,
    table_put,
    table_reserve,
)
from mxstore.allocators.watchers cimport MAPPED, OWN, Foreign, Refusal, read_watched, watch
from mxstore.profiler.recorder.labels cimport (
    ACTIVATION,
    AFTER_FORWARD,
    NO_PHASE,
    OTHER,
    Label,
    training,
    read_label,
)
from mxstore.profiler.recorder.largest cimport Lifetime, block_rows, is_worth_logging, log_block
from mxstore.profiler.recorder.ledger cimport (
    Account,
    account_at,
    account_of,
    add_rows,
    copy_ledger,
    free_ledger,
    new_ledger,
    prepare,
    relabel,
    survey_peak,
)
from mxstore.profiler.recorder.peaks cimport before_change, raise_peak
from mxstore.profiler.recorder.phases cimport (
    KEPT_AT_EACH_END,
    Span,
    latest_phase,
    note_phase,
    place_of,
)
from mxstore.profiler.recorder.stacks cimport Stack, site_of
from mxstore.profiler.recorder.timeline cimport Timeline, begin_interval, record_change
from mxstore.profiler.recorder.trends cimport note_count, note_highs, note_release
from mxstore.profiler.recorder.vector cimport append, reserve
from mxstore.system.atomics cimport atomic_load, atomic_store, atomic_swap_if, drop_lock, take_lock
from mxstore.system.process cimport resident_bytes, thread_id
from mxstore.system.threads cimport monotonic_ns

from mxstore.allocators.host import host_gate
from mxstore.profiler.recording import PHASES
from mxstore.system.forks import registry_lock


ctypedef int (*PendingCall)(void*) except -1


cdef extern from "Python.h":
    int Py_AddPendingCall(PendingCall call, void* argument) nogil


cdef enum:
    # The clock costs as much as the rest of an event, so most small blocks go by the last reading.
    TIMED_MIN = 65536
    TIMED_EVERY = 16
    SURVEY_GROWTH = 32  # The pool is mapped again when the peak has grown by this part.
    MAX_UNDECIDED = 4096

cdef enum:
    NO_REFUSAL
    SEEN
    SCHEDULED

# Each is called on the main thread, soon after a recorder sees a refusal. The registry lock guards
# the list.
refusal_handlers = []
cdef size_t refusal_state = NO_REFUSAL  # Atomic.


cdef class Recorder(Watcher):
    refuses = False

    def __cinit__(self, StackTable stacks not None, *, skips_host=False, skips_mapped=False):
        self.stacks, self.skips_host, self.skips_mapped = stacks, skips_host, skips_mapped
        self.host = host_gate
        self.origin = monotonic_ns()
        self.largest = <Largest*>calloc(1, sizeof(Largest))
        self.phases = <PhaseLog*>calloc(1, sizeof(PhaseLog))
        if self.largest == NULL or self.phases == NULL or open_ledger(self, self.host) == NULL:
            raise MemoryError
        self.note_resident(resident_bytes())

    def __dealloc__(self):
        free_ledgers(&self.ledgers)
        free(self.largest)
        free(self.phases)
        free(self.undecided.items)
        table_clear(&self.by_serial)
        table_clear(&self.foreign_blocks)

    @property
    def peak_bytes(self):
        return read_watched(&self.peak.nbytes)

    @property
    def events(self):
        return read_watched(&self.event_count)

    @property
    def refusals(self):
        return read_watched(&self.refusal_count)

    def current_stack(self):
        return current_stack(<void*>self)

    def work_for(self, size_t stack):
        """Puts that stack under those of this thread with no frame of the user's. 0 ends it."""
        take_lock(&watch.lock)
        self.stacks.work_for(stack)
        drop_lock(&watch.lock)

    def native_current_stack(self):
        """The addresses of a C function that does the same on any thread, and of its argument."""
        return <uintptr_t>&current_stack, <uintptr_t><void*>self

    def stack_rows(self):
        """The tables of frames and stacks alone."""
        return self.stacks.rows()

    def site_of(self, size_t stack):
        take_lock(&watch.lock)
        cdef size_t site = site_of(self.stacks, stack if stack < self.stacks.stacks.count else 0)
        drop_lock(&watch.lock)
        return site

    def tables(self, list gates):
        """Returns its part of the profile's tables, with "peak" and "now" beside them.

        `gates` are those of the living devices, whose pools are mapped.
        """
        cdef PointerTable living = PointerTable(NULL, 0, 0)
        cdef Snapshot snapshot = Snapshot.__new__(Snapshot)
        cdef Gate gate
        try:
            for gate in gates:
                if not table_reserve(&living):
                    raise MemoryError
                table_put(&living, Entry(gate.serial, 0, 0, <void*>gate))
            if not snapshot.take(self, &living):
                raise MemoryError
        finally:
            table_clear(&living)
        tables = snapshot.tables()
        tables["frames"], tables["stacks"] = self.stacks.rows()  # Stacks are only ever added.
        return tables

    cdef size_t caller_stack(self) noexcept nogil:
        take_lock(&watch.lock)
        cdef size_t stack = self.stacks.current()
        stack = (<Stack*>self.stacks.stacks.items)[stack].parent
        drop_lock(&watch.lock)
        return stack

    cdef void read_clock(self) noexcept nogil:
        self.now = monotonic_ns() - self.origin

    cdef void note_resident(self, size_t rss) noexcept nogil:
        cdef Timeline* timeline
        cdef size_t index
        take_lock(&watch.lock)
        self.read_clock()
        ledger_at(self, 0).timeline.reserved = reserved_at(self.host)
        for index in range(self.ledgers.count):
            timeline = &ledger_at(self, index).timeline
            timeline.rss = rss
            # A quiet device needs no more points, but the host's also carry resident memory.
            if self.now >= timeline.interval_end and (
                index == 0 or timeline.high.nbytes != timeline.live
            ):
                begin_interval(timeline, self.now)
            timeline.high_rss = max(timeline.high_rss, rss)
        drop_lock(&watch.lock)

    cdef bint has_room(
        self, void* gate, size_t nbytes, uintptr_t replaced, Refusal* why
    ) noexcept nogil:
        cdef Ledger* ledger = find_ledger(self, <Gate>gate)
        if ledger == NULL:
            ledger = open_ledger(self, <Gate>gate)
        return ledger != NULL and prepare(ledger)

    cdef void allocated(self, void* gate, uintptr_t ptr, size_t nbytes) noexcept nogil:
        record_block(self, <Gate>gate, ptr, nbytes, OWN)

    cdef bint admits(self, void* gate, const Foreign* block, Refusal* why) noexcept nogil:
        return True

    cdef void adopted(self, void* gate, const Foreign* block) noexcept nogil:
        if self.skips_host or self.skips_mapped and block.origin == MAPPED:
            return
        if self.has_room(gate, 0, 0, NULL) and table_reserve(&self.foreign_blocks):
            record_block(self, <Gate>gate, block.ptr, block.nbytes, block.origin)
            table_put(&self.foreign_blocks, Entry(block.ptr, block.nbytes, block.origin, NULL))
            self.adopted_bytes += block.nbytes

    cdef bint freed(self, void* gate, uintptr_t ptr) noexcept nogil:
        cdef Ledger* ledger = find_ledger(self, <Gate>gate)
        cdef Entry block
        if ledger != NULL and training.backward_passes != 0:
            count_release(self, ledger, table_find(&ledger.blocks, ptr))
        if ledger == NULL or not table_pop(&ledger.blocks, ptr, &block):
            return False
        cdef size_t slot = block.tag >> 32
        cdef Lifetime* logged = &self.largest.slots[slot - 1] if slot != 0 else NULL
        cdef bint logs = logged != NULL and logged.ptr == ptr and logged.device == ledger.index
        count_event(self, logs or block.nbytes >= TIMED_MIN)
        if logs:
            logged.end = self.now
        cdef Account* account = account_at(ledger, block.tag)
        change(self, ledger, account, -1, -<Py_ssize_t>block.nbytes)
        if account.label.origin != OWN:
            table_pop(&self.foreign_blocks, ptr, &block)
        return True

    cdef void assign(self, uintptr_t ptr, int use, size_t module, size_t whole) noexcept nogil:
        cdef Ledger* ledger
        cdef Entry* block
        cdef size_t index
        take_lock(&watch.lock)
        for index in range(self.ledgers.count):
            ledger = ledger_at(self, index)
            block = table_find(&ledger.blocks, ptr)
            is_free = use_of(ledger, block) in (OTHER, AFTER_FORWARD)
            if block != NULL and (whole == 0 or (whole == block.nbytes and is_free)):
                assign_block(self, ledger, ptr, use, module)
        drop_lock(&watch.lock)

    cdef void decide(self, int use) noexcept nogil:
        cdef Ledger* ledger
        cdef uintptr_t ptr
        cdef size_t index, place
        take_lock(&watch.lock)
        for index in range(self.ledgers.count):
            ledger = ledger_at(self, index)
            for place in range(self.undecided.count):
                ptr = (<uintptr_t*>self.undecided.items)[place]
                if use_of(ledger, table_find(&ledger.blocks, ptr)) == AFTER_FORWARD:
                    assign_block(self, ledger, ptr, use, 0)
        self.undecided.count = 0
        drop_lock(&watch.lock)

    cdef void refused(self, void* gate, size_t nbytes) noexcept nogil:
        if not self.has_room(gate, nbytes, 0, NULL):
            return
        cdef Ledger* ledger = find_ledger(self, <Gate>gate)
        cdef size_t index = account_of(ledger, self.stacks, self.stacks.current(), Label(0, 0, 0))
        cdef Account* account = account_at(ledger, index)
        count_event(self, True)
        self.refusal_count += 1
        account.failures += 1
        account.failed_nbytes = nbytes
        account.failed_live = ledger.timeline.live
        account.failed_time = self.now
        atomic_swap_if(&refusal_state, NO_REFUSAL, SEEN)
        watch.after_refusal = schedule_handlers


@cython.final
@cython.internal
cdef class Snapshot:
    """A copy of a recorder's state, from which rows can be made without the watch lock.

    A thread that makes objects may be stopped for a collection or a fork, which in turn waits for
    the threads that spin on the lock.
    """

    cdef Vector ledgers
    cdef Largest largest
    cdef PhaseLog phases
    cdef Peak peak
    cdef int64_t now

    def __dealloc__(self):
        free_ledgers(&self.ledgers)

    cdef bint take(self, Recorder recorder, const PointerTable* living) noexcept nogil:
        cdef Ledger* ledger
        cdef Entry* gate
        take_lock(&watch.lock)
        recorder.read_clock()
        # An assignment would copy these by way of the stack, which may be a small one.
        memcpy(&self.largest, recorder.largest, sizeof(self.largest))
        memcpy(&self.phases, recorder.phases, sizeof(self.phases))
        self.peak, self.now = recorder.peak, recorder.now
        cdef bint whole = reserve(&self.ledgers, recorder.ledgers.count, sizeof(void*))
        while whole and self.ledgers.count < recorder.ledgers.count:
            ledger = ledger_at(recorder, self.ledgers.count)
            gate = table_find(living, ledger.serial)
            if gate != NULL:
                ledger.timeline.reserved = reserved_at(<Gate>gate.owner)
            ledger = copy_ledger(ledger, recorder.stacks, NULL if gate == NULL else gate.owner)
            whole = ledger != NULL
            if whole:
                (<Ledger**>append(&self.ledgers, sizeof(void*)))[0] = ledger
        drop_lock(&watch.lock)
        return whole

    cdef dict tables(self):
        cdef dict tables = {
            name: []
            for name in ("devices", "accounts", "refusals", "points", "cells", "highs", "rises")
        }
        for index in range(self.ledgers.count):
            add_rows((<Ledger**>self.ledgers.items)[index], &self.peak, self.now, tables)
        tables["blocks"] = block_rows(&self.largest)
        tables["phases"] = phase_rows(&self.phases)
        tables["peak"] = (self.peak.nbytes, self.peak.time)
        tables["now"] = self.now
        return tables


cdef list phase_rows(const PhaseLog* log):
    cdef size_t first = min(log.count, <size_t>KEPT_AT_EACH_END)
    cdef const Span* span
    cdef list rows = []
    for number in (*range(first), *range(max(first, log.count - first), log.count)):
        span = &log.spans[place_of(number)]
        rows.append((PHASES[span.phase], span.start, span.end))
    return rows


cdef size_t current_stack(void* recorder) noexcept nogil:
    take_lock(&watch.lock)
    cdef size_t stack = (<Recorder>recorder).stacks.current()
    drop_lock(&watch.lock)
    return stack


cdef void free_ledgers(Vector* ledgers) noexcept nogil:
    cdef size_t index
    for index in range(ledgers.count):
        free_ledger((<Ledger**>ledgers.items)[index])
    free(ledgers.items)


cdef void schedule_handlers() noexcept nogil:
    """Not under the watch lock: from Python 3.13, adding a call can let other threads run."""
    if atomic_swap_if(&refusal_state, SEEN, SCHEDULED) and Py_AddPendingCall(handle_refusal, NULL):
        atomic_store(&refusal_state, NO_REFUSAL)


cdef int handle_refusal(void* unused) except -1:
    atomic_store(&refusal_state, NO_REFUSAL)
    with registry_lock:
        handlers = tuple(refusal_handlers)
    for handler in handlers:
        handler()
    return 0


cdef inline size_t reserved_at(Gate gate) noexcept nogil:
    take_lock(&gate.pool.lock)  # In the middle of a merge, a whole span is missing from the sum.
    cdef size_t nbytes = reserved_bytes(gate.pool)
    if books(<Allocator>gate.native_active).has_cache:
        nbytes += atomic_load(&books(<Allocator>gate.native_active).reserved)
    drop_lock(&gate.pool.lock)
    return nbytes


cdef inline void count_event(Recorder recorder, bint timed) noexcept nogil:
    recorder.event_count += 1
    if timed or recorder.event_count % TIMED_EVERY == 0:
        recorder.read_clock()


cdef inline void record_block(
    Recorder recorder, Gate gate, uintptr_t ptr, size_t nbytes, int origin
) noexcept nogil:
    if recorder.skips_host and <void*>gate == <void*>recorder.host:
        return
    cdef Ledger* ledger = find_ledger(recorder, gate)
    cdef size_t stack = recorder.stacks.current()
    cdef Label label = Label(origin, OTHER, 0)
    cdef bint logs = is_worth_logging(recorder.largest, nbytes)
    count_event(recorder, logs or nbytes >= TIMED_MIN)
    if training.is_followed:
        label_block(recorder, ledger, ptr, &label)
    cdef size_t tag = account_of(ledger, recorder.stacks, stack, label)
    cdef Account* account = account_at(ledger, tag)
    if logs:
        tag += 1 + log_block(
            recorder.largest,
            Lifetime(ptr, nbytes, ledger.index, stack, recorder.now, -1, thread_id()),
        ) << 32
    table_put(&ledger.blocks, Entry(ptr, nbytes, tag, <void*>recorder.event_count))
    ledger.timeline.reserved = reserved_at(gate)
    change(recorder, ledger, account, 1, nbytes)
    account.total.count += 1
    account.total.nbytes += nbytes
    cdef bint was_interrupted = ledger.last_site != account.lanes.site
    note_count(&account.rise, account.live, training.model_calls, was_interrupted, recorder.now)
    ledger.last_site = account.lanes.site
    if training.is_followed:
        note_highs(&account.highs, &ledger.timeline)
    raise_peak(&recorder.peak, recorder.live, recorder.now, recorder.event_count)
    if raise_peak(&ledger.peak, ledger.timeline.live, recorder.now, recorder.event_count) and (
        ledger.peak.nbytes - ledger.surveyed_at > ledger.surveyed_at // SURVEY_GROWTH
    ):
        survey_peak(ledger, recorder.stacks, gate)


cdef void label_block(
    Recorder recorder, Ledger* ledger, uintptr_t ptr, Label* label
) noexcept nogil:
    cdef Vector* undecided = &recorder.undecided
    ledger.timeline.phase = read_label(label)
    if ledger.timeline.phase != NO_PHASE:
        if ledger.timeline.phase != latest_phase(recorder.phases):
            recorder.read_clock()
        note_phase(recorder.phases, ledger.timeline.phase, recorder.now)
    if label.use == AFTER_FORWARD:
        if undecided.count < MAX_UNDECIDED and reserve(undecided, 1, sizeof(uintptr_t)):
            (<uintptr_t*>append(undecided, sizeof(uintptr_t)))[0] = ptr
        else:
            label.use = OTHER


cdef inline int use_of(const Ledger* ledger, const Entry* block) noexcept nogil:
    return -1 if block == NULL else account_at(ledger, block.tag).label.use


cdef void assign_block(
    Recorder recorder, Ledger* ledger, uintptr_t ptr, int use, size_t module
) noexcept nogil:
    if not prepare(ledger):  # First, since it may move the blocks.
        return
    cdef Entry* block = table_find(&ledger.blocks, ptr)
    cdef Label label = account_at(ledger, block.tag).label
    label.use, label.module = use, module or label.module
    relabel(ledger, recorder.stacks, block, label, &recorder.peak, recorder.now)


cdef void count_release(Recorder recorder, Ledger* ledger, Entry* block) noexcept nogil:
    """What a backward pass frees and did not allocate, the forward pass had saved for it."""
    if block == NULL:
        return
    cdef uintptr_t ptr = block.key
    cdef Label here = Label(0, OTHER, 0)
    if use_of(ledger, block) == OTHER and read_label(&here) != NO_PHASE:
        assign_block(recorder, ledger, ptr, ACTIVATION, 0)
    cdef Account* account = account_at(ledger, table_find(&ledger.blocks, ptr).tag)
    account.released += 1
    note_release(&account.rise, account.live)


cdef inline void change(
    Recorder recorder, Ledger* ledger, Account* account, int count, Py_ssize_t nbytes
) noexcept nogil:
    before_change(&account.at_device_peak, &ledger.peak, account.live)
    before_change(&account.at_peak, &recorder.peak, account.live)
    account.live.count += count
    account.live.nbytes += nbytes
    recorder.live += nbytes
    if account.label.origin != OWN:
        recorder.foreign[account.label.origin] += nbytes
    record_change(&ledger.timeline, &account.lanes, nbytes, recorder.now, recorder.event_count)


cdef inline Ledger* ledger_at(Recorder recorder, size_t index) noexcept nogil:
    return (<Ledger**>recorder.ledgers.items)[index]


cdef inline Ledger* find_ledger(Recorder recorder, Gate gate) noexcept nogil:
    if <void*>gate == <void*>recorder.host:
        return ledger_at(recorder, 0)
    cdef Entry* known = table_find(&recorder.by_serial, gate.serial)
    return NULL if known == NULL else <Ledger*>known.owner


cdef Ledger* open_ledger(Recorder recorder, Gate gate) noexcept nogil:
    if not reserve(&recorder.ledgers, 1, sizeof(void*)) or not table_reserve(&recorder.by_serial):
        return NULL
    cdef Ledger* ledger = new_ledger(gate, recorder.ledgers.count)
    if ledger != NULL:
        (<Ledger**>append(&recorder.ledgers, sizeof(void*)))[0] = ledger
        table_put(&recorder.by_serial, Entry(gate.serial, 0, 0, ledger))
    return ledger
