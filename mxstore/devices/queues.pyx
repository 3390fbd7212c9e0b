"""First-in, first-out queues of tasks, each with a native worker for as long as it has work."""

from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport PyObject
from libc.stdlib cimport calloc, free

from mxstore.devices.link cimport approach, book
from mxstore.system.atomics cimport (
    Lock,
    atomic_add,
    atomic_load,
    atomic_store,
    atomic_subtract,
    drop_lock,
    take_lock,
)
from mxstore.system.threads cimport monotonic_ns, sleep_while, start_thread, wake
from mxstore.system.upkeep cimport IN_CHILD, ForkStage, Tenant, enroll

import atexit
import threading
from collections import OrderedDict, deque

from mxstore.errors import DeviceError


cdef extern from "Python.h" nogil:
    Py_ssize_t tuple_length "PyTuple_GET_SIZE"(PyObject* items)
    PyObject* tuple_item "PyTuple_GET_ITEM"(PyObject* items, Py_ssize_t index)


cdef enum:
    IDLE_MS = 50    # A worker ends after this long with nothing to do.
    POLL_MS = 20    # How soon a waiter notices Ctrl-C, or the end of the process.
    EVERYONE = 0x7FFFFFFF

cdef Lock lock
cdef Tenant tenant
cdef size_t generation = 1  # Of the process: a forked child has none of its parent's workers.
cdef size_t workers = 0     # Atomic, as is the next.
cdef size_t closing = 0
cdef object local = threading.local()
failures = []
idle_handlers = []  # Each is called by a worker as it ends.


cdef class Task:
    def __cinit__(self, str label):
        self.label = label
        self.after = ()


cdef class Queue:
    def __cinit__(self, str name, str device_name, bint explicit):
        self.name = name
        self.device_name = device_name
        self.explicit = explicit
        self.pending = deque()
        self.clock = {}
        self.accesses = OrderedDict()
        self.last_on = {}
        self.line = <Line*>calloc(1, sizeof(Line))
        if self.line == NULL:
            raise MemoryError
        self.line.holders = 1

    def __dealloc__(self):
        if self.line != NULL:
            let_go(self.line)

    def drop(self):
        """No more is coming, so its worker need not linger."""
        take_lock(&lock)
        self.line.dropped = True
        drop_lock(&lock)
        announce(self.line)


cdef int push(Queue queue, Task task) except -1:
    cdef Line* line = queue.line
    cdef bint running = True
    if atomic_load(&closing):
        raise DeviceError("cannot queue work on a stream while Python is shutting down")
    take_lock(&lock)
    if line.worker != generation:
        # Under the lock, so that the new worker finds this task, or no trace is left of it.
        line.first = NULL
        running = start_thread(serve, line, "mxstore-stream")
        if running:
            line.worker = generation
            line.holders += 1
            atomic_add(&workers, 1)
    if running:
        if line.first == NULL:
            line.first = <void*>task
        else:
            (<Task>line.last).following = <void*>task
        line.last = <void*>task
    drop_lock(&lock)
    if not running:
        raise DeviceError(f"cannot start a thread for {queue.name}")
    announce(line)
    return 0


cdef void complete(Task task) noexcept nogil:
    cdef size_t* done = &task.done
    atomic_store(done, 1)
    wake(done, EVERYONE)  # The task may be gone by now, but waking reads nothing.


cdef int block_until_done(Task task) except -1:
    while not atomic_load(&task.done):
        # A worker that waits is itself what keeps the count above zero.
        if atomic_load(&closing) and (atomic_load(&workers) == 0 or running_task() is not None):
            raise DeviceError(f"{task.label} will never run: Python is shutting down")
        with nogil:
            sleep_while(&task.done, 0, POLL_MS)
        PyErr_CheckSignals()
    return 0


cdef Task running_task():
    return getattr(local, "task", None)


# The worker

cdef void* serve(void* context) noexcept nogil:
    cdef Line* line = <Line*>context
    cdef void* task = next_task(line)
    while task != NULL and perform(<Task>task):
        complete(<Task>task)
        task = next_task(line)
    let_go(line)
    # Another worker may have the queue by now, so waiting for the GIL holds up no copy.
    if not atomic_load(&closing):
        report_idle()
    atomic_subtract(&workers, 1)
    wake(&workers, EVERYONE)
    return NULL


cdef void* next_task(Line* line) noexcept nogil:
    """Waits for one, or gives the queue up and returns NULL."""
    cdef int64_t deadline = monotonic_ns() + IDLE_MS * 1000000
    cdef size_t changes
    cdef void* task
    cdef bint leaves
    while True:
        changes = atomic_load(&line.changes)
        take_lock(&lock)
        task = line.first
        leaves = task == NULL and (line.dropped or monotonic_ns() >= deadline)
        if task != NULL:
            line.first = (<Task>task).following
        elif leaves:
            line.worker = 0
        drop_lock(&lock)
        if task != NULL or leaves:
            return task
        sleep_while(&line.changes, changes, IDLE_MS)


cdef bint perform(Task task) noexcept nogil:
    """False means that the process is ending, and the task was left unfinished."""
    cdef size_t* done
    cdef Py_ssize_t index
    for index in range(tuple_length(<PyObject*>task.after)):
        done = &(<Task>tuple_item(<PyObject*>task.after, index)).done
        while not atomic_load(done) and not atomic_load(&closing):
            sleep_while(done, 0, POLL_MS)
    if atomic_load(&closing):
        return False
    task.started = monotonic_ns()
    cdef int64_t arrival = book(task.source_link, task.destination_link, task.link_nbytes)
    if task.copy is not None:
        task.out_of_scratch = not task.copy.run()
    while not approach(arrival):
        if atomic_load(&closing):
            return False
    # Last, so that under `check` an early reader sees poison and a late writer is caught.
    if task.work is not None or task.out_of_scratch:
        call_work(task)
    task.ended = monotonic_ns()
    return True


cdef void call_work(Task task) noexcept with gil:
    local.task = task
    try:
        if task.out_of_scratch:
            raise MemoryError("no memory for the copy engine's scratch space")
        task.work()
    except BaseException as error:
        task.error = error
        failures.append(task)
    local.task = None


cdef void report_idle() noexcept with gil:
    for handler in idle_handlers:
        handler()


cdef void announce(Line* line) noexcept nogil:
    atomic_add(&line.changes, 1)
    wake(&line.changes, 1)


cdef void let_go(Line* line) noexcept nogil:
    take_lock(&lock)
    line.holders -= 1
    cdef bint unheld = line.holders == 0
    drop_lock(&lock)
    if unheld:
        free(line)


cdef void on_fork(void* unused, ForkStage stage) noexcept nogil:
    global generation
    if stage == IN_CHILD:
        generation += 1
        atomic_store(&workers, 0)


@atexit.register
def close():
    """Lets running tasks end and drops the rest, while a worker can still take the GIL."""
    atomic_store(&closing, 1)
    cdef size_t left = atomic_load(&workers)
    while left != 0:
        with nogil:
            sleep_while(&workers, left, POLL_MS)
        PyErr_CheckSignals()
        left = atomic_load(&workers)


tenant.lock = &lock
tenant.on_fork = on_fork
enroll(&tenant)
