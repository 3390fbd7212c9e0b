from libc.stdint cimport int64_t

from mxstore.devices.link cimport Link
from mxstore.kernels.engine cimport PreparedCopy


cdef struct Line:  # A queue's native half, which its worker may outlive. The lock guards it.
    size_t holders
    void* first      # Tasks, borrowed: `Queue.pending` keeps them until they are done.
    void* last
    size_t worker    # The `generation` of the process in which one runs, or 0.
    bint dropped
    size_t changes   # Atomic. What an idle worker sleeps on.


cdef class Task:
    # For the worker, and fixed once pushed.
    cdef public PreparedCopy copy  # Runs without the GIL.
    cdef public object work        # Or else this is called, unless it is None.
    cdef public Link source_link
    cdef public Link destination_link
    cdef public size_t link_nbytes
    cdef tuple after               # Tasks that must be done first.
    cdef void* following

    # From the worker, and fixed once `done`.
    cdef size_t done               # Atomic. The worker never touches the task after setting it.
    cdef int64_t started
    cdef int64_t ended
    cdef bint out_of_scratch
    cdef object error

    # For ordering.pyx, under the GIL.
    cdef readonly str label        # What it is, and where it was queued.
    cdef readonly Queue queue
    cdef size_t serial             # Rises over all queues.
    cdef size_t parent             # The serial of the task whose work queued it, or 0.
    cdef dict clock                # For other queues, the last serial that it comes after.
    cdef tuple arrays              # The operands, kept alive until it is retired.
    cdef tuple places              # The names of their devices.
    cdef public object on_done     # Told when it started and ended, unless it failed.
    cdef bint inherited            # It was pending when this process was forked.


cdef class Queue:
    cdef Line* line
    cdef readonly str name
    cdef readonly str device_name
    cdef bint explicit

    # For ordering.pyx, under the GIL.
    cdef object pending            # Tasks that are not yet retired, oldest first.
    cdef dict clock                # What the next task will come after. Replaced, never changed.
    cdef size_t settled            # Everything up to this serial precedes whatever is queued now.
    cdef object accesses           # By key, oldest first.
    cdef dict last_on              # By device name, the last task that used its memory.
    cdef readonly Task last
    cdef object __weakref__


cdef list failures  # Tasks that raised, as the workers report them.

# Hands a task to the queue's worker, starting one if need be. It never gives up the GIL.
cdef int push(Queue queue, Task task) except -1
cdef void complete(Task task) noexcept nogil
# Waits without the GIL. Ctrl-C interrupts it.
cdef int block_until_done(Task task) except -1
# The task whose `work` this thread is inside, or None.
cdef Task running_task()
