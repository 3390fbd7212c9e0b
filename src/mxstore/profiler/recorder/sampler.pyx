"""Watches resident memory, and notes what was running when the part that is not mxstore's grew.

It never takes the GIL. A thread that had to wait for it would see only the line that came after
a long call, and blame that one.
"""

from cpython.object cimport PyObject
from libc.stdint cimport int64_t
from libc.stdlib cimport calloc, free, labs

from mxstore.allocators.watchers cimport watch
from mxstore.profiler.recorder.breakdown cimport (
    Breakdown,
    Claim,
    claim_of,
    older_bytes,
    take_breakdown,
    total_of,
)
from mxstore.profiler.recorder.frames cimport (
    Code,
    RawFrame,
    Thread,
    Walk,
    first_thread,
    next_thread,
    peek_stack,
    this_thread,
    walk_stack,
    with_threads_stopped,
)
from mxstore.profiler.recorder.recorder cimport Recorder
from mxstore.profiler.recorder.stacks cimport Stack
from mxstore.profiler.recorder.termination cimport is_terminating, start_grace
from mxstore.profiler.recorder.vector cimport Vector
from mxstore.profiler.recorder.work_clocks cimport Clocks, thread_at_work
from mxstore.system.atomics cimport (
    atomic_add,
    atomic_load,
    atomic_store,
    drop_lock,
    load_relaxed,
    store_relaxed,
    take_lock,
)
from mxstore.system.bits cimport excess
from mxstore.system.pages cimport page_size, peak_resident_bytes
from mxstore.system.process cimport page_faults, resident_bytes, thread_id
from mxstore.system.threads cimport monotonic_ns, own_cpu_ns, sleep_while, wake

import _frozen_importlib

from mxstore.profiler import sources
from mxstore.profiler.growth import Change

cdef enum:
    PERIOD_MS = 5
    # Each look stalls a team of threads that has every core. So once the peak has stood for so
    # long, they come less often by this factor.
    SETTLED_MS = 2000
    SLOWING = 4
    GROWTH_MIN = 131072
    FALL_MIN = 2097152   # A heap that breathes would else have its stack read all the time.
    CREEP_MAX = 524288   # Rises this small are one, if they come within CREEP_NS of each other.
    CREEP_NS = 200000000
    UNMAP_NS = 25000000  # Memory that was disowned may be resident for this long yet.
    BREAKDOWN_SHARE = 50  # Breakdowns take this part of one core's time at most, after a burst.
    BURST_NS = 20000000
    PEAK_SHARE = 100     # Yet there is one whenever the peak has grown by this part.
    MAX_DEPTH = 512
    QUEUE = 32
    FRESH_NS = 2000000   # A stack read this soon after a sample will do in place of a peek.


cdef int package_rank = sources.PACKAGE_RANK
cdef object import_code = _frozen_importlib._find_and_load.__code__  # Every import runs it.


cdef struct Step:  # A change in the level: a fall, and then a rise.
    size_t fall
    size_t adopted          # By the recorder, since the last breakdown. It may explain the fall.
    size_t nbytes
    size_t own_nbytes       # What the profile's thread took, besides `nbytes`.
    size_t repeated_nbytes  # From the samples right after it that saw the same stack.
    bint continues          # The period before it also saw growth.
    size_t import_depth     # Of the innermost running import's frame, or 0 if none runs.
    Py_ssize_t stack        # -1 if it is unknown, as it is until the sample is taken.


cdef struct Sample:
    Step step
    bint peeked
    Thread* thread          # NULL if no Python thread was at work.
    int64_t time
    Walk walk
    RawFrame[MAX_DEPTH] frames


cdef struct Highest:  # The breakdown at which the most was resident.
    size_t rss
    int64_t time
    Breakdown breakdown
    size_t older_nbytes
    Py_ssize_t level
    Py_ssize_t position  # How many steps of the queue came before it, or -1 once it is taken.


cdef struct Taken:  # What has left the queue.
    void* sampler
    size_t count
    Step[QUEUE] steps
    Highest highest


cdef class Sampler:
    """Make it on the thread that is profiled by default, then call `run` on another.

    The level is the resident memory that is not mxstore's, above what it was at the start.
    """

    cdef Recorder recorder
    cdef Thread* starter
    cdef long starter_id
    cdef readonly size_t start_rss
    cdef size_t sampled         # Atomic, as is the next.
    cdef size_t sampled_peak
    cdef size_t earlier_peak    # The kernel's high-water mark at the start.
    cdef size_t attendant       # Atomic. The thread that calls `wait`, or 0.
    cdef int64_t attendant_work
    cdef Breakdown first
    cdef Py_ssize_t base        # Where the level is 0.
    cdef Py_ssize_t level       # As the steps so far have left it.
    cdef Py_ssize_t high
    cdef size_t counted_rss     # These two are of the latest breakdown.
    cdef Claim counted_claim
    cdef Vector ranges
    cdef int64_t credit         # Processor time that breakdowns may take.
    cdef int64_t sampled_at
    cdef size_t risen_to  # The latest notable peak, and when that was.
    cdef int64_t risen_at
    cdef size_t[2] disowned     # As it was one to two, and up to one UNMAP_NS ago.
    cdef int64_t disowned_at
    cdef bint growing
    cdef int64_t crept_at
    cdef Clocks clocks
    cdef Sample* queue          # The watch lock guards it, and the next two.
    cdef size_t queued
    cdef Highest highest
    cdef size_t stopping        # Atomic, as is the next.
    cdef size_t news
    cdef size_t news_seen

    def __cinit__(self, Recorder recorder not None):
        self.recorder = recorder
        self.starter = this_thread()
        self.starter_id = thread_id()
        self.queue = <Sample*>calloc(QUEUE, sizeof(Sample))
        self.earlier_peak = peak_resident_bytes()
        self.counted_claim = claim_of(recorder)
        if self.queue == NULL or not take_breakdown(recorder, &self.ranges, &self.first):
            raise MemoryError
        self.start_rss = self.counted_rss = self.read_rss()
        self.base = <Py_ssize_t>self.start_rss - <Py_ssize_t>total_of(&self.first)
        self.credit, self.sampled_at = BURST_NS, monotonic_ns()
        self.note_breakdown(self.start_rss, &self.first)

    def __dealloc__(self):
        free(self.queue)
        free(self.ranges.items)

    @property
    def rss(self):
        return load_relaxed(&self.sampled)

    @property
    def peak_rss(self):
        """Exact if the process has passed its earlier peak, and else the highest sample."""
        cdef size_t peak = peak_resident_bytes()
        return max(load_relaxed(&self.sampled_peak), peak if peak > self.earlier_peak else 0)

    def run(self):
        with nogil:
            while atomic_load(&self.stopping) == 0:
                sleep_while(&self.stopping, 0, PERIOD_MS * self.slowing())
                self.sample()
                if is_terminating():
                    self.announce()
                    start_grace()
            self.credit = BURST_NS  # A short profile may have had no other look.
            self.sample()

    def stop(self):
        atomic_store(&self.stopping, 1)
        wake(&self.stopping, 1)
        self.announce()

    def wait(self, int milliseconds):
        """Sleeps until there may be samples to take or a reason to stop, or until timed out."""
        atomic_store(&self.attendant, thread_id())
        with nogil:
            sleep_while(&self.news, self.news_seen, milliseconds)
        self.news_seen = atomic_load(&self.news)

    def take_samples(self):
        """Returns the changes since the last call, and the breakdown of a new peak or None.

        That is how many of the changes came before it, the level, and its row's first columns.
        """
        cdef Taken taken
        cdef Step* step
        cdef size_t index
        take_lock(&watch.lock)
        cdef bint idle = self.queued == 0 and self.highest.position < 0
        drop_lock(&watch.lock)
        if idle:
            return [], None
        taken.sampler = <void*>self
        with_threads_stopped(empty_queue, &taken)
        changes = []
        for index in range(taken.count):
            step = &taken.steps[index]
            changes.append(
                Change(
                    step.stack, step.nbytes, step.continues, step.import_depth != 0,
                    step.repeated_nbytes, step.own_nbytes, step.fall, step.adopted,
                )
            )
        if taken.highest.position < 0:
            return changes, None
        cdef Breakdown* breakdown = &taken.highest.breakdown
        cdef size_t older = min(taken.highest.older_nbytes, self.first.tensors, breakdown.tensors)
        return changes, (
            taken.highest.position,
            taken.highest.level,
            (
                taken.highest.time, taken.highest.rss, max(0, self.base) + older,
                breakdown.tensors - older, breakdown.mapped, breakdown.cache, breakdown.tables,
            ),
        )

    cdef void take(self, Taken* taken) noexcept nogil:
        cdef size_t index
        take_lock(&watch.lock)
        taken.count, taken.highest = self.queued, self.highest
        for index in range(self.queued):
            taken.steps[index] = self.queue[index].step
            self.blame(&taken.steps[index], self.resolve(&self.queue[index]))
        self.queued, self.highest.position = 0, -1
        drop_lock(&watch.lock)

    cdef void blame(self, Step* step, size_t stack) noexcept nogil:
        cdef const Stack* stacks = <Stack*>self.recorder.stacks.stacks.items
        # With only Python's own frames left, the code that ran on this thread has returned.
        if stack == 0 or stacks[stack].rank < package_rank:
            return
        step.stack = stack
        if stacks[stack].rank == package_rank:
            return
        while stack != 0 and stacks[stack].frame != stacks[stack].site:
            stack = stacks[stack].parent
        cdef size_t depth = 0
        while stack != 0:
            stack, depth = stacks[stack].parent, depth + 1
        if depth > step.import_depth:  # The user's own module did this while it was imported.
            step.import_depth = 0

    cdef size_t resolve(self, Sample* sample) noexcept nogil:
        """Interns the part of a peeked stack that is still running, whose code is surely alive."""
        cdef Thread* thread = first_thread()
        while thread != NULL and thread != sample.thread:
            thread = next_thread(thread)
        cdef RawFrame[MAX_DEPTH] frames
        cdef Walk walk = Walk(&frames[0], MAX_DEPTH, 0, 0)
        walk_stack(thread, &walk, self.recorder.stacks.publicly)
        if walk.depth == 0 or walk.depth > MAX_DEPTH:
            return 0
        if not sample.peeked:
            if monotonic_ns() - sample.time > FRESH_NS:
                return 0
            return self.recorder.stacks.intern(frames, walk.depth)
        cdef size_t shared = 0
        cdef RawFrame* then = sample.frames + sample.walk.depth
        while shared < min(walk.depth, sample.walk.depth):
            if (then - 1).code != frames[walk.depth - 1 - shared].code:
                break
            then -= 1
            shared += 1
        return self.recorder.stacks.intern(then, shared)

    cdef int slowing(self) noexcept nogil:
        return SLOWING if (monotonic_ns() - self.risen_at) // 1000000 > SETTLED_MS else 1

    cdef size_t read_rss(self) noexcept nogil:
        cdef size_t rss = resident_bytes()
        if rss > self.risen_to + self.risen_to // PEAK_SHARE:
            self.risen_to, self.risen_at = rss, monotonic_ns()
        store_relaxed(&self.sampled, rss)
        store_relaxed(&self.sampled_peak, max(self.sampled_peak, rss))
        return rss

    cdef void sample(self) noexcept nogil:
        """The level is known only within bounds, and moves no further than they force it to."""
        # Claimed on both sides of the reading, so that what the pool takes or gives back
        # meanwhile is not mistaken for another's.
        cdef Claim before = claim_of(self.recorder)
        cdef size_t previous = self.sampled, rss = self.read_rss(), rss_after = rss
        cdef Breakdown breakdown
        cdef bint counted = self.is_breakdown_due(rss, &before) and self.count(&breakdown)
        if counted:
            rss_after = self.read_rss()
        cdef Claim after = claim_of(self.recorder)
        cdef size_t own = max(before.nbytes, after.nbytes)
        self.recorder.note_resident(max(rss, rss_after))
        if counted:
            own = total_of(&breakdown) + excess(before.nbytes, after.nbytes)
        own += self.disowned_lately(after.disowned)
        # Asked at each change, since the faults of a save that left nothing explain no later rise.
        self.rise_to(
            <Py_ssize_t>min(rss, rss_after) - <Py_ssize_t>own - self.base,
            self.taken_by_attendant() if rss != previous else 0,
        )
        if not counted:
            return
        rss = max(rss, rss_after)
        self.fall_to(
            <Py_ssize_t>rss - <Py_ssize_t>total_of(&breakdown) - self.base,
            after.adopted - self.counted_claim.adopted,
            rss > self.highest.rss,
        )
        self.counted_rss, self.counted_claim = rss_after, before
        if rss > self.highest.rss:
            self.note_breakdown(rss, &breakdown)

    cdef bint is_breakdown_due(self, size_t rss, const Claim* claim) noexcept nogil:
        cdef int64_t now = monotonic_ns()
        self.credit += (now - self.sampled_at) // (BREAKDOWN_SHARE * self.slowing())
        self.credit = min(self.credit, <int64_t>BURST_NS)
        self.sampled_at = now
        if rss > self.highest.rss + self.highest.rss // PEAK_SHARE:
            return True
        # Half of a burst is kept for new peaks.
        return self.credit > (0 if rss > self.highest.rss else BURST_NS // 2) and (
            labs(<long>(rss - self.counted_rss)) >= GROWTH_MIN
            or labs(<long>(claim.nbytes - self.counted_claim.nbytes)) >= GROWTH_MIN
        )

    cdef bint count(self, Breakdown* breakdown) noexcept nogil:
        cdef int64_t began = own_cpu_ns()
        cdef bint counted = take_breakdown(self.recorder, &self.ranges, breakdown)
        self.credit -= own_cpu_ns() - began
        return counted

    cdef void note_breakdown(self, size_t rss, const Breakdown* breakdown) noexcept nogil:
        cdef size_t older = older_bytes(self.recorder)
        cdef int64_t time = monotonic_ns() - self.recorder.origin
        take_lock(&watch.lock)
        self.highest = Highest(rss, time, breakdown[0], older, self.level, self.queued)
        drop_lock(&watch.lock)

    cdef size_t disowned_lately(self, size_t disowned) noexcept nogil:
        if self.sampled_at - self.disowned_at > UNMAP_NS:
            self.disowned[0], self.disowned[1] = self.disowned[1], disowned
            self.disowned_at = self.sampled_at
        return disowned - self.disowned[0]

    cdef void fall_to(self, Py_ssize_t level, size_t adopted, bint at_peak) noexcept nogil:
        cdef Sample sample
        if self.level - level < (GROWTH_MIN if adopted != 0 or at_peak else FALL_MIN):
            return
        sample.step = Step(self.level - level, adopted, 0, 0, 0, False, 0, -1)
        sample.thread, sample.peeked = NULL, False
        self.level = level
        self.enqueue(&sample)

    cdef void rise_to(self, Py_ssize_t level, size_t own) noexcept nogil:
        cdef Sample sample
        cdef bint continues = self.growing
        self.growing = level - self.level >= GROWTH_MIN
        if not self.growing:
            return
        cdef size_t growth = level - self.level
        own = min(own, growth)
        sample.time = monotonic_ns()
        if growth <= CREEP_MAX:
            continues |= sample.time - self.crept_at < CREEP_NS
            self.crept_at = sample.time
        sample.step = Step(0, 0, growth - own, own, 0, continues, 0, -1)
        sample.thread = thread_at_work(
            &self.clocks, self.starter, self.starter_id, atomic_load(&self.attendant)
        )
        sample.walk = Walk(&sample.frames[0], MAX_DEPTH, 0, 0)
        # An import may be waiting for the disk or the GIL, and then no thread is at work.
        sample.peeked = not self.recorder.stacks.publicly and peek_stack(
            self.starter if sample.thread == NULL else sample.thread, &sample.walk
        )
        if sample.peeked:
            sample.step.import_depth = import_depth(&sample.walk)
        if sample.thread == NULL and sample.step.import_depth != 0:
            sample.thread = self.starter
        self.level = level
        self.enqueue(&sample)
        if level > self.high:
            self.high = level
            self.announce()

    cdef void enqueue(self, const Sample* sample) noexcept nogil:
        take_lock(&watch.lock)
        cdef Sample* last = &self.queue[self.queued - 1] if self.queued != 0 else NULL
        if last != NULL and sample.step.continues and sample.peeked and last.peeked and (
            last.thread == sample.thread and last.walk.hash == sample.walk.hash
        ):
            last.step.repeated_nbytes += sample.step.nbytes
            last.step.own_nbytes += sample.step.own_nbytes
        elif self.queued < QUEUE:
            self.queue[self.queued] = sample[0]
            self.queued += 1
        else:
            merge(last, sample)
        cdef bint crowded = 2 * self.queued > QUEUE
        drop_lock(&watch.lock)
        if crowded:
            self.announce()

    cdef size_t taken_by_attendant(self) noexcept nogil:
        """The pages that the profile's other thread has faulted in since the last such question."""
        cdef long attendant = atomic_load(&self.attendant)
        cdef int64_t before = self.attendant_work
        if attendant != 0:
            self.attendant_work = max(before, page_faults(attendant))
        return (self.attendant_work - before) * page_size()

    cdef void announce(self) noexcept nogil:
        atomic_add(&self.news, 1)
        wake(&self.news, 1)


cdef void merge(Sample* last, const Sample* sample) noexcept nogil:
    """Makes one step of two, for want of room. Which line it was is then unknown."""
    cdef Step* step = &last.step
    cdef size_t risen = step.nbytes + step.repeated_nbytes + step.own_nbytes
    step.fall += excess(sample.step.fall, risen)
    step.adopted += sample.step.adopted
    step.nbytes = excess(risen, sample.step.fall) + sample.step.nbytes + sample.step.own_nbytes
    step.repeated_nbytes = step.own_nbytes = 0
    step.continues = last.peeked = False
    last.thread = NULL
    if sample.step.fall == 0 and sample.step.import_depth == 0:
        step.import_depth = 0


cdef size_t import_depth(const Walk* walk) noexcept nogil:
    cdef size_t index
    for index in range(walk.depth):
        if walk.frames[index].code == <Code*>import_code:
            return walk.depth - index
    return 0


cdef int empty_queue(PyObject* unused, void* taken) noexcept nogil:
    (<Sampler>(<Taken*>taken).sampler).take(<Taken*>taken)
    return 0
