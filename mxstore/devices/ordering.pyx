"""Decides what must come before what: among streams, and between a stream and the host.

An operand is a pair of a NumPy array and the device whose memory it describes.

Each task has a vector clock: for every other queue, the last task that it is sure to follow. One
lookup then tells whether two tasks are ordered, whether a wait could never end, and whether a
wait has passed a failure. A queue's `settled` mark is the host's own entry. It advances as tasks
finish, except under explicit ordering, where only a wait moves it: so what is reported there
does not depend on timing.

The state has no lock. It changes only in stretches that run no Python code, with the collector
off, so no thread, finalizer or Ctrl-C can come between.
"""

cimport cython
cimport numpy as cnp

from mxstore.devices.accesses cimport (
    Access,
    access_to,
    forget,
    record,
    rivals_of,
    truly_meet,
)
from mxstore.devices.device cimport Device
from mxstore.devices.queues cimport (
    Queue,
    Task,
    block_until_done,
    complete,
    failures,
    push,
    running_task,
)
from mxstore.system.atomics cimport atomic_load

import atexit
import sys
import threading
import weakref
from contextlib import ContextDecorator

from mxstore.devices.queues import close as close_queues, idle_handlers
from mxstore.errors import DeviceError, RaceError
from mxstore.system.forks import call_in_forked_child
from mxstore.tracebacks import release_frames

cnp.import_array()


cdef extern from "Python.h":
    bint PyGC_Disable()
    bint PyGC_Enable()
    void PyObject_GC_UnTrack(void* container)


cdef size_t last_serial = 0
cdef dict busy = {}    # The queues with pending tasks, as keys.
cdef set known = set()  # Weak references to every queue.
cdef dict pauses = {}  # For each task that holds its queue back, the thread that will let go.


@cython.final
cdef class Undisturbed:
    cdef bint collecting

    def __enter__(self):
        self.collecting = PyGC_Disable()

    def __exit__(self, kind, error, traceback):
        if self.collecting:
            PyGC_Enable()


def new_queue(str name, Device device not None):
    queue = Queue(name, device.name, device.explicit)
    known.add(weakref.ref(queue, known.discard))
    return queue


# Queueing

def submit(Queue queue not None, Task task not None, reads=(), writes=(), Task after=None):
    """Queues `task` behind `after` and behind the work that its operands conflict with.

    Under explicit ordering, raises RaceError in place of adding a wait that is missing.
    """
    retire()
    cdef Task inside = running_task()
    task.parent = 0 if inside is None else inside.serial
    cdef list accesses = accesses_to(reads, False, queue) + accesses_to(writes, True, queue)
    cdef dict meetings = {}
    cdef list unexamined
    while True:
        with Undisturbed():
            pairs = [
                (access, rival) for access in accesses for rival in rivals_of(access)
                if not follows(queue, queue.clock, (<Access>rival).task)
            ]
            unexamined = [pair for pair in pairs if pair not in meetings]
            if not unexamined:
                rivals = [(<Access>pair[1]).task for pair in pairs if meetings[pair]]
                commit(queue, task, accesses, rivals, after, (*reads, *writes))
                return
        for pair in unexamined:
            meetings[pair] = truly_meet(pair[0], pair[1])


cdef int commit(
    Queue queue, Task task, list accesses, list rivals, Task after, tuple operands
) except -1:
    global last_serial
    cdef dict clock = queue.clock
    cdef list waits = []
    cdef Task rival
    if after is not None:
        if not follows(queue, clock, after):
            waits.append(after)
        # Even if it has settled: the tasks of explicit queues that it followed may not have.
        clock = merged(clock, after)
    for rival in rivals:
        if follows(queue, clock, rival):
            continue
        if queue.explicit and rival.queue.explicit:
            raise RaceError(
                f"{task.label} uses the same memory as {rival.label}, and one of them writes it, "
                "but nothing orders them: record an event after the earlier one and wait for it"
            )
        clock = merged(clock, rival)
        waits.append(rival)
    task.after += tuple(waits)
    # Not the pairs themselves: the collector stops visiting tuples of arrays and of names.
    cdef tuple arrays = tuple([array for array, _ in operands])
    cdef tuple places = tuple([(<Device>device).name for _, device in operands])
    # The worker's pointer is no reference, so nothing may fail between the push and these.
    busy[queue] = None
    queue.pending.append(task)
    try:
        push(queue, task)
    except BaseException:
        del queue.pending[-1]
        raise
    last_serial += 1
    task.serial = last_serial
    task.queue = queue
    task.arrays = arrays
    task.places = places
    task.clock = queue.clock = clock
    queue.last = task
    for name in places:
        queue.last_on[name] = task
    for access in accesses:
        record(access, task)
    return 0


cdef list accesses_to(operands, bint writes, Queue queue):
    cdef list accesses = []
    cdef Access access
    for array, device in operands:
        access = access_to(array, device, writes)
        if access is None:
            continue
        if queue is not None and queue.explicit:
            # It outlives its task, and must not be held against the address's next owner.
            access.mourner = weakref.ref(owner_of(array), Mourner(access))
        else:  # It is in no cycle once forgotten, and there may be very many.
            PyObject_GC_UnTrack(<void*>access)
        accesses.append(access)
    return accesses


@cython.final
cdef class Mourner:
    cdef Access access

    def __cinit__(self, Access access):
        self.access = access

    def __call__(self, reference):
        with Undisturbed():
            forget(self.access)


cdef owner_of(array):
    """The object whose end frees the array's memory, as near as can be told."""
    while isinstance(array.base, cnp.ndarray):
        array = array.base
    if not hasattr(array.base, "_owner"):
        return array
    owner = array.base._owner()
    return owner_of(owner) if isinstance(owner, cnp.ndarray) else owner


class Pause(ContextDecorator):
    """Holds back what is queued inside its `with` block. Ctrl-C cannot skip compiled code."""

    def __init__(self, Queue queue not None, str label):
        self.queue = queue
        self.label = label
        self.holds = []

    def __enter__(self):
        cdef Task task = Task(self.label)
        task.after = (Task(self.label),)
        try:
            pauses[task] = threading.get_ident()
            submit(self.queue, task)
            self.holds.append(task)
        except BaseException:
            resume(task)
            raise

    def __exit__(self, kind, error, traceback):
        resume(self.holds.pop())


cdef int resume(Task task) except -1:
    pauses.pop(task, None)
    for latch in task.after[:1]:
        complete(latch)
    return 0


# Clocks

cdef inline bint follows(Queue queue, dict clock, Task earlier) except -1:
    """Whether what is queued on `queue` with `clock` comes after `earlier`."""
    return (
        earlier.queue is queue
        or earlier.serial <= earlier.queue.settled
        or earlier.serial <= <size_t>clock.get(earlier.queue, 0)
    )


cdef inline bint needs(Task task, Task other) except -1:
    """Whether `task` is `other`, or cannot be done before it."""
    if other.queue is None:
        return False
    if other.queue is task.queue:
        return other.serial <= task.serial
    return other.serial <= <size_t>task.clock.get(other.queue, 0)


cdef dict merged(dict clock, Task task):
    cdef dict result = {}
    cdef Queue queue
    cdef size_t serial
    for queue, serial in [*clock.items(), *task.clock.items(), (task.queue, task.serial)]:
        if serial > max(queue.settled, <size_t>result.get(queue, 0)):
            result[queue] = serial
    return result


cdef int settle(Queue queue, size_t serial) except -1:
    cdef Access oldest
    queue.settled = max(queue.settled, serial)
    while queue.accesses:
        oldest = next(iter(queue.accesses.values()))
        if oldest.task.serial > queue.settled:
            break
        forget(oldest)
    return 0


# Waiting

def conflicts(reads=(), writes=()):
    """Returns the queued tasks that must be done before the host may use these operands."""
    cdef Task inside = running_task()
    cdef list tasks = []
    cdef Access rival
    for access in accesses_to(reads, False, None) + accesses_to(writes, True, None):
        with Undisturbed():
            rivals = rivals_of(access)
        for rival in rivals:
            if (inside is None or goes_first(rival.task, inside)) and truly_meet(access, rival):
                tasks.append(rival.task)
    return tasks


cdef inline bint goes_first(Task task, Task inside) noexcept:
    """A task's own work may use mxstore on its operands, ahead of what others queued later."""
    return task.serial < inside.serial or task.parent == inside.serial


def is_pending(reads=(), writes=()):
    """Whether any of `conflicts` has yet to finish."""
    return any([not atomic_load(&(<Task>task).done) for task in conflicts(reads, writes)])


def tasks_on(Device device not None):
    """The last task of each of the device's streams, and of any other that used its memory."""
    cdef Queue queue
    cdef list tasks = []
    for reference in known.copy():
        queue = reference()
        if queue is None:
            continue
        if queue.device_name == device.name:
            tasks.append(queue.last)
        else:
            tasks.append(queue.last_on.get(device.name))
    return [task for task in tasks if task is not None]


def is_done(Task task not None):
    """Seeing a task done orders later work after it, as a wait does. It raises no failure."""
    if not atomic_load(&task.done):
        return False
    if not follows_failure(task):
        wait([task])
    return True


def wait(list tasks):
    """Blocks until the tasks are done, then raises what they or their forerunners raised."""
    cdef Task inside = running_task()
    cdef Task task, held
    for task in tasks:
        if atomic_load(&task.done):
            continue
        if inside is not None and needs(task, inside):
            raise DeviceError(f"{inside.label} cannot wait for work that comes after it")
        for held, thread in list(pauses.items()):
            if needs(task, held) and thread == threading.get_ident():
                raise DeviceError(
                    f"this wait would never end: this thread has paused {held.queue.name} "
                    f"({held.label})"
                )
    for task in tasks:
        block_until_done(task)
    if inside is not None:  # The program itself has learned nothing.
        return
    with Undisturbed():
        failed = [held for held in failures if any([needs(task, held) for task in tasks])]
        for held in failed:
            failures.remove(held)
        for task in tasks:
            for queue, serial in merged({}, task).items():
                settle(queue, serial)
    retire()
    if failed:
        raise_failure(failed)


cdef int raise_failure(list failed) except -1:
    cdef Task task = failed[0]
    cause = task.error
    release_frames(cause)
    for each in failed:
        (<Task>each).error = None
    if isinstance(cause, RaceError):
        raise cause
    others = f" ({len(failed) - 1} more failed after it)" if len(failed) > 1 else ""
    raise DeviceError(f"{task.label} failed{others}: {type(cause).__name__}: {cause}") from cause


cdef bint follows_failure(Task task) except -1:
    for failed in failures:
        if needs(task, failed):
            return True
    return False


# Letting go

def retire():
    """Lets go of finished tasks' operands.

    A task that follows an unreported failure is kept, so that reading its result raises.
    """
    if not busy:
        return
    cdef list finished = []
    cdef Queue queue
    cdef Task task
    with Undisturbed():
        for queue in list(busy):
            while queue.pending:
                task = queue.pending[0]
                if not atomic_load(&task.done) or follows_failure(task):
                    break
                finished.append(queue.pending.popleft())
                if not queue.explicit:
                    settle(queue, task.serial)
            if not queue.pending:
                del busy[queue]
    # All the memory first: a callback lets other threads run, and they find nothing to retire.
    for task in finished:
        task.arrays = task.work = task.copy = None
        task.after = ()
    for task in finished:
        on_done, task.on_done = task.on_done, None
        if on_done is not None and task.error is None:
            on_done(task.started, task.ended)


def reclaim(Device device not None):
    """Waits for queued work that may be all that holds memory on the device.

    It orders nothing, and never waits behind a pause.
    """
    cdef Task inside = running_task()
    cdef list held = list(pauses)
    cdef Task task
    for queue in list(busy):
        for task in list((<Queue>queue).pending):
            if inside is not None and task.serial >= inside.serial:
                break  # Or two tasks could each wait for the other.
            if device.name in task.places and not any([needs(task, other) for other in held]):
                block_until_done(task)
    retire()


def fail_inherited_tasks():
    """A forked child has no workers, and running a task a second time would repeat its effects."""
    cdef Task task
    pauses.clear()
    for queue in list(busy):
        for task in (<Queue>queue).pending:
            task.on_done = None  # It reports to the parent's profiles, whose locks may be held.
            if not atomic_load(&task.done) and (task.arrays or task.work is not None):
                task.error = DeviceError("it was still queued when this process was forked")
                failures.append(task)
                task.inherited = True
            complete(task)


@atexit.register
def print_unreported_failures():
    close_queues()
    cdef Task task
    for task in failures:
        if not task.inherited:
            print(f"mxstore: {task.label} failed unnoticed: {task.error!r}", file=sys.stderr)


idle_handlers.append(retire)
call_in_forked_child(fail_inherited_tasks)
