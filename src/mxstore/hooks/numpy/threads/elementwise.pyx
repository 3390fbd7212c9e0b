"""Whole ufunc calls, set up as NumPy sets them up."""

cimport numpy as cnp
from numpy cimport npy_intp

from mxstore.hooks.numpy.threads.arrays cimport (
    PyArray_CheckAnyScalarExact,
    holds_numbers,
    is_array,
    is_same_view,
    is_writable,
    new_array,
)
from mxstore.hooks.numpy.threads.copies cimport cast_quietly
from mxstore.hooks.numpy.threads.loops cimport (
    Choice,
    Loop,
    choose_loop,
    is_weak,
    number_dtype,
    run_loop,
    weak_scalar,
)
from mxstore.hooks.numpy.threads.nans cimport has_nan
from mxstore.hooks.numpy.threads.rows cimport has_short_rows, run_by_rows, stream_call
from mxstore.hooks.numpy.threads.sharing cimport share
from mxstore.hooks.numpy.threads.walks cimport (
    GRAIN,
    MAX_OPERANDS,
    NPY_ITER_ALIGNED,
    NPY_ITER_ALLOCATE,
    NPY_ITER_NO_BROADCAST,
    NPY_ITER_NO_SUBTYPE,
    NPY_ITER_READONLY,
    NPY_ITER_WRITEONLY,
    STAGE,
    Cursor,
    Cuts,
    Walk,
    buffer_size,
    seek,
    start_of,
    start_walk,
)
from mxstore.kernels.levels cimport kernels
from mxstore.kernels.ndarrays cimport may_overlap
from mxstore.kernels.plan cimport is_streamed

import numpy as np

cnp.import_array()

# Other loops may clear the flags that casting the previous call's results raised.
cdef frozenset ARITHMETIC = frozenset([np.add, np.subtract, np.multiply, np.divide])
# On real numbers, these give the same bits however their loop is called. A sum or a product of two
# NaNs does not: which payload it keeps depends on the element's place in the call.
cdef frozenset EXACT = frozenset([
    np.subtract, np.divide, np.negative, np.absolute, np.square, np.sqrt, np.isnan, np.isfinite,
    np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal,
])
cdef frozenset WARN_OF_POSITIONAL_OUT = frozenset([np.maximum, np.minimum])


cdef struct Job:
    Loop loop
    Cursor* cursors
    Cuts cuts
    char* stages
    int output  # Its place among the operands, if it is written past the cache. Else 0.


cdef object call_ufunc(
    ufunc, PyObject** arguments, Py_ssize_t count, tuple names, size_t threads, int* flags
):
    cdef int index, inputs = ufunc.nin, outputs = ufunc.nout
    cdef dict options = {}
    out = None
    if count > inputs:
        out = <object>arguments[inputs]
        if count > inputs + 1 or out is Ellipsis or ufunc in WARN_OF_POSITIONAL_OUT:
            return NotImplemented
    for index, name in enumerate(names):
        value = <object>arguments[count + index]
        if name == "out" and count == inputs:
            out = value[0] if type(value) is tuple and len(value) == 1 else value
            if value is Ellipsis:
                out = None
        elif name == "dtype" and (value is None or number_dtype(value) is not None):
            options["signature"] = (None,) * inputs + (value,) * outputs
        elif name == "casting" and value in ("safe", "same_kind", "unsafe"):
            options["casting"] = value
        elif not (name == "where" and value is True or name == "subok" and type(value) is bool):
            return NotImplemented
    if outputs != 1 and (count > inputs or names):
        return NotImplemented
    if out is not None and not (holds_numbers(out) and is_writable(out)):
        return NotImplemented

    cdef list operands = [as_operand(<object>arguments[index], out) for index in range(inputs)]
    for operand in operands:
        if operand is NotImplemented:
            return NotImplemented
    operands += [out] * outputs
    cdef Choice choice = choose_loop(ufunc, tuple([type_of(each) for each in operands]), options)
    if choice is None:
        return NotImplemented
    for index in range(inputs):
        if is_weak(operands[index]):
            operands[index] = weak_scalar(operands[index], choice.dtypes[index])
            if operands[index] is None:
                return NotImplemented
    if out is not None and not cnp.PyArray_EquivTypes((<cnp.ndarray>out).descr, choice.dtypes[-1]):
        if ufunc not in ARITHMETIC or choice.dtypes[-1].kind == "c":
            return NotImplemented
    return run(ufunc, choice, operands, inputs, threads, flags)


cdef object as_operand(value, out):
    if is_weak(value):
        return value
    if type(value) is bool or PyArray_CheckAnyScalarExact(value):
        value = cnp.PyArray_FROM_O(value)
    if not holds_numbers(value) or cnp.PyArray_SIZE(value) == 0:
        return NotImplemented
    if out is not None and may_overlap(value, out) and not is_same_view(value, out):
        return NotImplemented  # NumPy works on a copy.
    return value


cdef inline object type_of(operand):
    if is_array(<PyObject*>operand):
        return (<cnp.ndarray>operand).descr
    return None if operand is None else type(operand)


cdef object run(ufunc, Choice choice, list operands, int inputs, size_t threads, int* flags):
    cdef npy_intp buffered = buffer_size()
    cdef bint is_direct = True
    cdef cnp.ndarray array
    cdef int index
    # NumPy casts small inputs beforehand, but stops at the first operand that needs a buffer.
    for index, array in enumerate(operands):
        if array is None or not needs_buffer(array, choice.dtypes[index]):
            continue
        if choice.loop.ignores_flags:  # A cast's flags would still count.
            return NotImplemented
        if not (index < inputs and array.ndim < 2 and cnp.PyArray_SIZE(array) <= buffered):
            is_direct = False
            break
        operands[index] = array = cast_quietly(array, choice.dtypes[index])
        if array is None:
            return NotImplemented
    cdef bint is_fresh = len(operands) == inputs + 1 and operands[inputs] is None
    if is_direct and is_fresh:
        operands[inputs] = direct_result(operands[:inputs], choice.dtypes[inputs])

    cdef unsigned[MAX_OPERANDS] uses
    for index in range(len(operands)):
        uses[index] = NPY_ITER_ALIGNED | NPY_ITER_READONLY
        if index >= inputs:
            uses[index] = NPY_ITER_ALIGNED | NPY_ITER_WRITEONLY | NPY_ITER_ALLOCATE
            uses[index] |= NPY_ITER_NO_BROADCAST | NPY_ITER_NO_SUBTYPE
    cdef Walk walk = start_walk(operands, choice.dtypes, uses, 0, NULL, buffered)
    if len(operands) == inputs + 1:
        result = walk.operand(inputs)
    else:
        result = tuple([walk.operand(index) for index in range(inputs, len(operands))])
    cdef bint streams = is_fresh and is_streamed(cnp.PyArray_NBYTES(result))
    # A given output keeps its buffer, since loops such as `isfinite` mishandle strides.
    if is_direct and (is_fresh or ufunc in ARITHMETIC) and has_short_rows(walk, inputs + 1) and (
        is_exact(ufunc, operands[:inputs], choice.dtypes[inputs])
    ):
        flags[0] = run_by_rows(&choice.loop, walk, inputs + 1, threads, streams)
    else:
        flags[0] = run_as_numpy(&choice.loop, walk, inputs if streams else 0, threads)
    if choice.loop.ignores_flags:
        flags[0] = 0
    return result


cdef bint is_exact(ufunc, list inputs, cnp.dtype dtype) except -1:
    """Whether the result is the same however the loop is called."""
    cdef cnp.ndarray array, smallest = inputs[0]
    cdef bint has_floats = dtype.kind in b"fc"
    for array in inputs:
        # A boolean input may have a byte other than 0 or 1, which a loop's paths read differently.
        if array.descr.kind in b"bc":
            return False
        has_floats |= array.descr.kind == b"f"
        if cnp.PyArray_SIZE(array) <= cnp.PyArray_SIZE(smallest):
            smallest = array
    if not has_floats or ufunc in EXACT:
        return True
    # Looking costs less than NumPy's buffers do, unless it is one more pass through memory.
    return (
        ufunc in ARITHMETIC and not is_streamed(cnp.PyArray_NBYTES(smallest))
        and not has_nan(smallest)
    )


cdef inline bint needs_buffer(cnp.ndarray array, cnp.dtype dtype) noexcept:
    return not (cnp.PyArray_ISALIGNED(array) and cnp.PyArray_EquivTypes(array.descr, dtype))


cdef cnp.ndarray direct_result(list inputs, cnp.dtype dtype):
    """The result as NumPy makes it when it needs no iterator, or None if it would need one.

    The two ways give different strides to axes of length 1.
    """
    cdef cnp.ndarray array, model = None
    cdef int order = 0, own_order
    for array in inputs:
        if array.ndim == 0:
            continue
        if model is not None and not cnp.PyArray_SAMESHAPE(array, model):
            return None
        model = array
        own_order = cnp.PyArray_FLAGS(array) & (
            cnp.NPY_ARRAY_C_CONTIGUOUS | cnp.NPY_ARRAY_F_CONTIGUOUS
        )
        if array.ndim > 1:
            if own_order == 0 or order not in (0, own_order):
                return None
            order = own_order
    if model is None:
        return None
    return new_array(dtype, model.ndim, model.shape, NULL, order == cnp.NPY_ARRAY_F_CONTIGUOUS)


cdef int run_as_numpy(const Loop* loop, Walk walk, int streamed, size_t threads) except -1:
    """Makes the very calls that NumPy would. Returns the floating-point flags."""
    walk.prepare(threads)
    cdef Job job = Job(loop[0], walk.cursors, walk.cuts(inside_calls=True), NULL, 0)
    if streamed != 0 and walk.call_size >= GRAIN:
        job.output, job.stages = streamed, walk.scratch(threads, STAGE)
    return share(run_units, &job, job.cuts.units, threads)


cdef void run_units(void* context, size_t worker, size_t begin, size_t end) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef Cursor* cursor = &job.cursors[worker]
    seek(cursor, start_of(&job.cuts, begin), start_of(&job.cuts, end))
    while True:
        if job.output != 0:
            stream_call(
                &job.loop, job.output, cursor.data, cursor.count[0], cursor.strides,
                job.stages + worker * STAGE,
            )
        else:
            run_loop(&job.loop, cursor.data, cursor.count[0], cursor.strides)
        if not cursor.advance(cursor.iterator):
            break
    if job.output != 0:
        kernels.fence()
