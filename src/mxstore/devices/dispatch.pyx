"""The dispatcher. Every copy passes through it, and it makes three decisions.

How: the copy engine if it can address both sides, and else staging; or the platform's own `copy`.
Around it: whatever each device wraps a transfer in, and the profiler's timing.
When: now, after the queued work that it conflicts with; or in its turn on a stream.
"""

cimport cython

from mxstore.allocators.base cimport DEFAULT_ALIGNMENT
from mxstore.devices.stream cimport Stream, check_stream
from mxstore.kernels.engine cimport PreparedCopy, check_copy, copy_array, prepare_copy
from mxstore.memory.view cimport allocate_view, array_operand, geometry_of, view_operand, view_with
from mxstore.streams.events cimport await_conflicts
from mxstore.streams.jobs cimport Work
from mxstore.streams.queues cimport Scheduler, has_footprints
from mxstore.streams.tasks cimport Operand
from mxstore.system.threads cimport monotonic_ns

from mxstore.base.layouts import dense_strides
from mxstore.base.registry import lock
from mxstore.base.tracebacks import release_frames
from mxstore.devices import observers, registry
from mxstore.devices.staging import copy_scaled, copy_staged
from mxstore.devices.turns import write_in_turn
from mxstore.kernels.float_errors import callers_context
from mxstore.system.forks import import_lock

cnp.import_array()

cdef dict custom_copies = registry.custom_copies
cdef list active_observers = observers.observers
cdef object UNKNOWN = object()
cdef tuple STAGED = (copy_staged, copy_scaled)


cpdef copy_views(View dst, View src, stream=None, tuple affine=None):
    try:
        dispatch(dst, src, stream, affine)
    except BaseException as error:
        release_frames(error)
        raise


cpdef View copy_of(
    View src, MemorySpace device, dtype=None, layout=None, stream=None,
    size_t alignment=DEFAULT_ALIGNMENT,
):
    dtype = src.dtype if dtype is None else dtype
    layout = (src.layout or "C") if layout is None else layout
    strides, _ = dense_strides(src.shape, dtype.itemsize, layout)
    cdef View dst = allocate_view(device, dtype, src.shape, strides, alignment)
    copy_views(dst, src, stream)
    return dst


cdef int copy_arrays(cnp.ndarray dst, cnp.ndarray src) except -1:
    cdef Operand[2] operands
    operands[0], operands[1] = array_operand(src, False), array_operand(dst, True)
    await_turn(operands)
    copy_array(dst, src)
    return 0


cdef inline int await_turn(const Operand* operands) except -1:
    if has_footprints(<Scheduler*>operands[0].scheduler) or has_footprints(
        <Scheduler*>operands[1].scheduler
    ):
        await_conflicts(operands, 2)
    return 0


cdef inline int dispatch(View dst, View src, stream, tuple affine) except -1:
    check_copy(geometry_of(dst), geometry_of(src))
    cdef MemorySpace target = dst.block.device, source = src.block.device
    if stream is not None:
        check_stream(stream, target, source)
    custom = custom_copy(source.platform if target.is_host else target.platform)
    cdef bint by_engine = target.addressable and source.addressable and (
        custom is None or affine is not None
    )
    if src.block.foreign:
        source.synchronize_others()
    if dst.block.foreign:
        target.synchronize_others()

    cdef Operand[2] operands
    if stream is None:
        operands[0], operands[1] = view_operand(src, False), view_operand(dst, True)
        await_turn(operands)
        if by_engine and not active_observers and target.wrap_copy is None is source.wrap_copy:
            copy_array(dst.geometry, src.geometry, affine)
            return 0

    cdef Copy copy = Copy.__new__(Copy)
    copy.what, copy.first, copy.second = "the copy from {} to {}", source.name, target.name
    copy.dst, copy.src, copy.affine = dst, src, affine
    if not by_engine:
        copy.custom = (custom or STAGED)[affine is not None]
    elif type(stream) is Stream:
        copy.prepared = prepare_copy(dst.geometry, src.geometry, affine)
    if stream is not None and copy.prepared is None:
        copy.context = callers_context()
    cdef Work work = wrapped(copy, stream)

    if stream is None:
        started = monotonic_ns()
        work.call()
        if copy.on_done is not None:
            copy.on_done(started, monotonic_ns())
    elif type(stream) is Stream:
        (<Stream>stream).submit_copy(work, dst, src)
    else:
        stream.enqueue_copy(work, plain(dst), plain(src), affine is None and work is copy)
    return 0


cdef inline object custom_copy(str platform):
    found = custom_copies.get(platform, UNKNOWN)
    if found is UNKNOWN:
        with import_lock, lock:  # The factory may import.
            entry = registry.registered_platform(platform)
            own = None if entry is None else entry.manager().custom_copy()
            found = None if own is None else (own, entry.manager().copy_scaled)
            custom_copies[platform] = found
    return found


cdef inline Work wrapped(Copy copy, stream):
    cdef MemorySpace target = copy.dst.block.device, source = copy.src.block.device
    # Casts happen on the host's side, so what crosses is as it is on the device.
    cdef size_t nbytes = cnp.PyArray_NBYTES((copy.src if target.is_host else copy.dst).geometry)
    cdef Work work = copy
    if active_observers and not (target is source and target.is_host and stream is None):
        copy.on_done = observers.announce(observers.Activity(
            "", "" if stream is None else stream.name, source.name, target.name, nbytes
        ))
    if source is not target and source.wrap_copy is not None:
        work = <Work?>source.wrap_copy(work, False, nbytes)
    if source is not target and target.wrap_copy is not None:
        work = <Work?>target.wrap_copy(work, True, nbytes)
    return work


cdef inline View plain(View view):
    """What a back end is given, even for a Tensor."""
    return view_with(view.block, view.geometry)


@cython.final
@cython.internal
@cython.no_gc
cdef class Copy(Work):
    cdef View dst
    cdef View src
    cdef tuple affine
    cdef object custom          # Or None for the engine.
    cdef PreparedCopy prepared  # Or None if it needs the GIL.
    cdef object context         # On a stream, that of the line that queued it.
    cdef bint has_run
    cdef bint had_scratch

    cdef bint run(self, bint wanted) noexcept nogil:
        if self.prepared is None or not wanted:
            return True
        self.has_run, self.had_scratch = True, self.prepared.run()
        return not self.had_scratch or self.prepared.has_errors()

    cpdef call(self):
        if self.prepared is None:
            return self.move() if self.context is None else self.context.run(self.move)
        if not self.has_run:
            with nogil:
                self.run(True)
        if not self.had_scratch:
            raise MemoryError("no memory for the copy engine's scratch space")
        if self.prepared.has_errors():
            self.prepared.report_errors()

    def move(self):
        if self.custom is None:
            copy_array(self.dst.geometry, self.src.geometry, self.affine)
        elif self.dst.block.device.addressable:
            self.move_by_platform()
        else:
            write_in_turn(self.dst, self.move_by_platform)

    def move_by_platform(self):
        if self.affine is None:
            self.custom(plain(self.dst), plain(self.src))
        else:
            self.custom(plain(self.dst), plain(self.src), self.affine)
