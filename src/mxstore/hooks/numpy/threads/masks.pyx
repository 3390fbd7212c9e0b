"""Whatever goes by the true elements of a mask: reading them, writing them and listing them.

The mask is cut into blocks. Counting those first tells each thread where its picked items belong.
"""

from cpython.object cimport PyObject
from libc.stdint cimport uint8_t, uint16_t, uint64_t
from libc.string cimport memcpy
from numpy cimport npy_intp

from mxstore.hooks.numpy.threads.arrays cimport (
    MAX_AXES,
    is_array,
    is_contiguous,
    is_plain,
    is_writable,
    nbytes_in,
    new_array,
)
from mxstore.hooks.numpy.threads.copies cimport assign, casting_named, scalar_for
from mxstore.hooks.numpy.threads.loops cimport is_weak
from mxstore.hooks.numpy.threads.places cimport gather, scatter
from mxstore.hooks.numpy.threads.sharing cimport is_large, share, threads_for
from mxstore.kernels.levels cimport BOOL, kernels
from mxstore.kernels.ndarrays cimport may_overlap
from mxstore.system.atomics cimport store_flag

cnp.import_array()

cdef enum:
    BATCH = 1024    # Elements whose places are worked out before any item is moved.
    BLOCK = 65536   # Bytes of the array.

cdef enum Action:
    TAKE, PUT, FILL, LIST


cdef struct Job:
    Action action
    const char* mask
    npy_intp size     # Of the mask.
    npy_intp block    # Elements of the mask.
    npy_intp blocks
    npy_intp* starts  # For each block, the true elements before it. FILL has none.
    char* array
    char* picked      # For FILL, the one value.
    npy_intp nbytes   # In each picked item.
    int rank          # These two are the mask's, for LIST.
    npy_intp[MAX_AXES] shape
    bint failed       # Atomic.


cdef cnp.dtype INTP = cnp.PyArray_DescrFromType(cnp.NPY_INTP)
# For each pattern of eight booleans, how many are true, and which.
cdef uint8_t[256] trues
cdef uint16_t[256][8] true_places


cdef void fill_tables() noexcept:
    cdef int pattern, bit
    for pattern in range(256):
        for bit in range(8):
            if pattern >> bit & 1:
                true_places[pattern][trues[pattern]] = bit
                trues[pattern] += 1


fill_tables()


# The handlers

cdef object take_masked(cnp.ndarray array, cnp.ndarray mask):
    if not (0 < mask.ndim <= array.ndim):
        return NotImplemented
    if not cnp.PyArray_CompareLists(mask.shape, array.shape, mask.ndim):
        return NotImplemented
    cdef Job job
    cdef size_t threads = threads_for(nbytes_in(<PyObject*>array))
    start(&job, TAKE, mask, array.data, cnp.PyArray_NBYTES(array) // cnp.PyArray_SIZE(mask))
    starts = count_trues(&job, threads)  # no-cython-lint: the job points into it.
    cdef npy_intp[MAX_AXES] shape
    cdef int rest = array.ndim - mask.ndim
    shape[0] = job.starts[job.blocks]
    if shape[0] < 2 and rest != 0:  # NumPy has its own strides for such an axis.
        return NotImplemented
    memcpy(shape + 1, array.shape + mask.ndim, rest * sizeof(npy_intp))
    cdef cnp.ndarray result = new_array(array.descr, 1 + rest, shape, NULL, False)
    return result if run(&job, result.data, threads) else NotImplemented


def nonzero(cnp.ndarray mask, /):
    if not is_contiguous(mask) or mask.descr.type_num != cnp.NPY_BOOL or mask.ndim == 0:
        return NotImplemented
    cdef Job job
    cdef size_t threads = threads_for(4 * cnp.PyArray_SIZE(mask))
    start(&job, LIST, mask, NULL, mask.ndim * sizeof(npy_intp))
    job.rank = mask.ndim
    memcpy(job.shape, mask.shape, job.rank * sizeof(npy_intp))
    starts = count_trues(&job, threads)  # no-cython-lint: the job points into it.
    cdef npy_intp[2] shape
    shape[0], shape[1] = job.starts[job.blocks], job.rank
    if shape[0] == 0:  # NumPy has its own strides for that.
        return cnp.PyArray_Nonzero(mask[:0])
    cdef cnp.ndarray table = new_array(INTP, 2, shape, NULL, False)
    if not run(&job, table.data, threads):
        return NotImplemented
    return tuple([table[:, axis] for axis in range(job.rank)])


def put_masked(cnp.ndarray array, mask, value, /):
    """`array[mask] = value`"""
    if not is_array(<PyObject*>value):
        return fill_masked(array, mask, value)
    if not (can_mask(array, mask) and is_contiguous(array) and is_contiguous(value)):
        return NotImplemented
    cdef cnp.ndarray values = value
    if values.ndim != 1 or not cnp.PyArray_EquivTypes(values.descr, array.descr):
        return NotImplemented
    if not cnp.PyArray_IS_C_CONTIGUOUS(mask) or may_overlap(array, values):
        return NotImplemented
    cdef Job job
    cdef size_t threads = threads_for(nbytes_in(<PyObject*>array))
    start(&job, PUT, mask, array.data, array.descr.itemsize)
    starts = count_trues(&job, threads)  # no-cython-lint: the job points into it.
    if job.starts[job.blocks] != values.shape[0] or not run(&job, values.data, threads):
        return NotImplemented
    return None


def fill_masked(array, mask, value, /):
    """`putmask`, for one value"""
    if not can_mask(array, mask):
        return NotImplemented
    cdef cnp.ndarray scalar = scalar_for(value, array.dtype)
    if scalar is None or not cnp.PyArray_EquivTypes(scalar.descr, array.dtype):
        return NotImplemented
    cdef Job job
    start(&job, FILL, mask, cnp.PyArray_BYTES(array), scalar.descr.itemsize)
    run(&job, scalar.data, threads_for(nbytes_in(<PyObject*>array)))
    return None


def copyto(cnp.ndarray dst, src, /, casting="same_kind", where=True):
    cdef cnp.NPY_CASTING rule = casting_named(casting)
    if is_weak(src) and rule < cnp.NPY_SAFE_CASTING:
        return NotImplemented
    if where is not True:
        return fill_masked(dst, where, src)
    return None if assign(dst, src, rule) else NotImplemented


cdef bint can_mask(array, mask) except -1:
    """Whether the array may be written, and the mask lies just as it does."""
    if not (is_plain(array) and is_plain(mask) and cnp.PyArray_TYPE(mask) == cnp.NPY_BOOL):
        return False
    cdef int orders = cnp.NPY_ARRAY_C_CONTIGUOUS | cnp.NPY_ARRAY_F_CONTIGUOUS
    return (
        cnp.PyArray_FLAGS(array) & cnp.PyArray_FLAGS(mask) & orders != 0
        and cnp.PyArray_SAMESHAPE(array, mask) and cnp.PyArray_SIZE(array) != 0
        and is_writable(array) and not may_overlap(array, mask)
    )


# The job

cdef void start(Job* job, Action action, cnp.ndarray mask, char* array, npy_intp nbytes) noexcept:
    job.action, job.mask, job.size = action, mask.data, cnp.PyArray_SIZE(mask)
    job.array, job.nbytes, job.failed = array, nbytes, False
    job.block = max(BLOCK // max(nbytes, 8), 1)
    job.blocks = (job.size + job.block - 1) // job.block


cdef bytearray count_trues(Job* job, size_t threads):
    """Returns the memory of the job's `starts`."""
    cdef bytearray starts = bytearray((job.blocks + 1) * sizeof(npy_intp))
    cdef npy_intp block
    job.starts = <npy_intp*><char*>starts
    share(count_blocks, job, job.blocks, threads if is_large(job.size) else 1)
    for block in range(job.blocks):
        job.starts[block + 1] += job.starts[block]
    return starts


cdef void count_blocks(void* context, size_t worker, size_t begin, size_t end) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef npy_intp block
    for block in range(<npy_intp>begin, <npy_intp>end):
        kernels.sum_rows[<int>BOOL](
            <char*>&job.starts[block + 1], job.mask + block * job.block, 0, 1,
            min(job.block, job.size - block * job.block),
        )


cdef bint run(Job* job, char* picked, size_t threads) noexcept:
    """False if another thread has changed the mask since it was counted."""
    job.picked = picked
    if job.action == FILL or job.starts[job.blocks] != 0:
        share(run_blocks, job, job.blocks, threads)
    return not job.failed


cdef void run_blocks(void* context, size_t worker, size_t begin, size_t end) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef uint16_t[BATCH + 8] places
    cdef bint counts = job.action != FILL
    cdef npy_intp count, done = job.starts[begin] if counts else 0
    cdef npy_intp step = job.nbytes if counts else 0
    cdef npy_intp first = begin * job.block, stop = min(<npy_intp>end * job.block, job.size)
    cdef char* picked
    while first < stop:
        count = find_places(places, job.mask + first, min(stop - first, <npy_intp>BATCH))
        picked = job.picked + done * job.nbytes
        done += count if counts else 0
        if counts and done > job.starts[end]:
            break
        if job.action == LIST:
            list_places(job, <npy_intp*>picked, first, places, count)
        elif job.action == TAKE and count == BATCH:
            memcpy(picked, job.array + first * job.nbytes, count * job.nbytes)
        elif job.action == PUT and count == BATCH:
            memcpy(job.array + first * job.nbytes, picked, count * job.nbytes)
        elif job.action == TAKE:
            gather(picked, job.array + first * job.nbytes, job.nbytes, &places[0], count)
        else:
            scatter(job.array + first * job.nbytes, picked, step, job.nbytes, places, count)
        first += BATCH
    if counts and done != job.starts[end]:
        store_flag(&job.failed, True)


cdef inline npy_intp find_places(uint16_t* places, const char* mask, npy_intp size) noexcept nogil:
    """Returns how many there are. It may write eight more."""
    cdef uint64_t LOW_BITS = 0x7F7F7F7F7F7F7F7FULL, EACH_PLACE = 0x0001000100010001ULL
    cdef uint64_t word, pattern
    cdef uint64_t[2] found
    cdef npy_intp count = 0, first = 0
    while first + 8 <= size:
        if first % 64 == 0 and first + 64 <= size and is_all_false(mask + first):
            first += 64
            continue
        memcpy(&word, mask + first, 8)
        # Each byte that is not zero gets its high bit, and the product brings those together.
        pattern = ((word | (word & LOW_BITS) + LOW_BITS) & ~LOW_BITS) * 0x0002040810204081ULL >> 56
        memcpy(found, true_places[pattern], 16)
        found[0] += first * EACH_PLACE
        found[1] += first * EACH_PLACE
        memcpy(places + count, found, 16)
        count += trues[pattern]
        first += 8
    for first in range(first, size):
        places[count] = first
        count += mask[first] != 0
    return count


cdef inline bint is_all_false(const char* line) noexcept nogil:
    cdef uint64_t[8] words
    cdef uint64_t bits = 0
    cdef int index
    memcpy(words, line, 64)
    for index in range(8):
        bits |= words[index]
    return bits == 0


cdef void list_places(
    const Job* job, npy_intp* table, npy_intp first, const uint16_t* places, npy_intp count
) noexcept nogil:
    cdef npy_intp[MAX_AXES] position
    cdef npy_intp index, outer, row_start = 0, row_end = 0
    cdef int axis, last = job.rank - 1
    if last == 0:
        for index in range(count):
            table[index] = first + places[index]
        return
    for index in range(count):
        if first + places[index] >= row_end:
            outer = (first + places[index]) // job.shape[last]
            row_start, row_end = outer * job.shape[last], (outer + 1) * job.shape[last]
            for axis in range(last - 1, 0, -1):
                position[axis], outer = outer % job.shape[axis], outer // job.shape[axis]
            position[0] = outer
        for axis in range(last):
            table[axis] = position[axis]
        table[last] = first + places[index] - row_start
        table += job.rank
