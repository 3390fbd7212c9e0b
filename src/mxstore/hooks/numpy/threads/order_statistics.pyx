"""Finds the items of given ranks in a lane, without moving the others.

The keys of a short lane are sorted. Those of a long one are counted into buckets, and only the
buckets that hold a wanted rank are sorted.
"""

from libc.stdint cimport INT64_MAX, INT64_MIN, int8_t, int16_t, int32_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free, malloc

from mxstore.hooks.numpy.threads.arrays cimport QUICK, PyDataType_GetArrFuncs, Sort
from mxstore.hooks.numpy.threads.sharing cimport run_ranges
from mxstore.system.bits cimport floor_log2

import numpy as np

cnp.import_array()

cdef enum:
    SHORT_LANE = 4096
    PIECE = 256           # Keys that are read at a time.
    BUCKET_BITS = 16      # At most.
    FEW_KEYS = 131072     # So many may be gathered from any lane, and else half of its bytes.

ctypedef fused Signed:
    int8_t
    int16_t
    int32_t
    int64_t


cdef struct Part:  # Of a long lane. Each thread has one.
    int64_t lowest
    int64_t highest
    uint32_t* counts
    int64_t* gathered


cdef struct Buckets:
    const Selection* selection
    const char* lane
    Part* parts
    size_t part_count
    int64_t lowest
    int shift
    size_t count
    unsigned char* wanted


cdef Sort sort_keys = <Sort>PyDataType_GetArrFuncs(np.dtype(np.int64)).sort[<int>QUICK]


cdef void start_selection(Selection* selection, cnp.ndarray array, int axis) noexcept:
    cdef size_t itemsize = cnp.PyArray_ITEMSIZE(array)
    cdef int64_t magnitude = INT64_MAX >> 64 - 8 * itemsize
    cdef int fraction_bits = 10 if itemsize == 2 else 23 if itemsize == 4 else 52
    selection[0] = Selection(array.shape[axis], array.strides[axis], itemsize, NULL, 0, 0, 0, 0)
    if cnp.PyArray_ISUNSIGNED(array):
        selection.always_flipped = ~magnitude
    elif cnp.PyArray_ISFLOAT(array):
        selection.flipped_if_negative = magnitude
        selection.infinity = magnitude >> fraction_bits << fraction_bits


cdef size_t scratch_length(const Selection* selection) noexcept nogil:
    return selection.rank_count + (selection.length if selection.length <= SHORT_LANE else 0)


cdef bint place_ranks(
    const Selection* selection, char* lane, int64_t* scratch, size_t threads
) noexcept nogil:
    cdef int64_t* found = scratch
    cdef int64_t* keys = scratch + selection.rank_count
    cdef int64_t[2] extremes
    cdef size_t index
    if selection.length <= SHORT_LANE:
        read_keys(selection, lane, 0, selection.length, keys)
        sort_keys(keys, selection.length, NULL)
        extremes[0], extremes[1] = keys[0], keys[selection.length - 1]
        for index in range(selection.rank_count):
            found[index] = keys[selection.ranks[index]]
    elif not find_in_buckets(selection, lane, found, extremes, threads):
        return False
    if selection.infinity != 0 and has_ties(selection, lane, found, extremes):
        return False
    for index in range(selection.rank_count):
        write_item(selection, lane, selection.ranks[index], found[index])
    return True


cdef bint has_ties(
    const Selection* selection, const char* lane, const int64_t* found, const int64_t* extremes
) noexcept nogil:
    """Zeros of both signs are equal in a sort, and so are NaNs, which all belong at the end."""
    cdef int64_t infinity = selection.infinity
    cdef size_t index
    if extremes[0] < ~infinity:
        return True
    if extremes[1] > infinity and has_key(selection, lane, infinity + 1, extremes[1] - 1):
        return True
    for index in range(selection.rank_count):
        if found[index] in (0, -1):
            return extremes[0] < 0 and has_key(selection, lane, ~found[index], ~found[index])
    return False


# Keys

cdef inline int64_t flipped(const Selection* selection, int64_t bits) noexcept nogil:
    """Makes a key of an item, or an item of a key."""
    return bits ^ selection.always_flipped ^ (bits >> 63 & selection.flipped_if_negative)


cdef int64_t key_at(const Selection* selection, const char* lane, size_t place) noexcept nogil:
    cdef int64_t key
    read_keys(selection, lane, place, place + 1, &key)
    return key


cdef inline size_t read_keys(
    const Selection* selection, const char* lane, size_t begin, size_t end, int64_t* keys
) noexcept nogil:
    cdef const char* first = lane + <ptrdiff_t>begin * selection.stride
    if selection.itemsize == 8:
        read_words(selection[0], <int64_t*>first, end - begin, keys)
    elif selection.itemsize == 4:
        read_words(selection[0], <int32_t*>first, end - begin, keys)
    elif selection.itemsize == 2:
        read_words(selection[0], <int16_t*>first, end - begin, keys)
    else:
        read_words(selection[0], <int8_t*>first, end - begin, keys)
    return end - begin


cdef inline void read_words(
    Selection selection, const Signed* items, ptrdiff_t count, int64_t* keys
) noexcept nogil:
    cdef ptrdiff_t index, step = selection.stride // <ptrdiff_t>sizeof(Signed)
    for index in range(count):
        keys[index] = flipped(&selection, items[index * step])


cdef inline void write_item(
    const Selection* selection, char* lane, size_t place, int64_t key
) noexcept nogil:
    cdef char* item = lane + <ptrdiff_t>place * selection.stride
    cdef int64_t bits = flipped(selection, key)
    if selection.itemsize == 8:
        (<int64_t*>item)[0] = bits
    elif selection.itemsize == 4:
        (<int32_t*>item)[0] = <int32_t>bits
    elif selection.itemsize == 2:
        (<int16_t*>item)[0] = <int16_t>bits
    else:
        (<int8_t*>item)[0] = <int8_t>bits


cdef bint has_key(
    const Selection* selection, const char* lane, int64_t least, int64_t most
) noexcept nogil:
    cdef int64_t[PIECE] keys
    cdef size_t index, begin = 0, end = selection.length
    cdef bint found = False
    while begin < end and not found:
        for index in range(read_keys(selection, lane, begin, min(begin + PIECE, end), keys)):
            found |= (keys[index] >= least) & (keys[index] <= most)
        begin += PIECE
    return found


# A long lane

cdef bint find_in_buckets(
    const Selection* selection, const char* lane, int64_t* found, int64_t* extremes, size_t threads
) noexcept nogil:
    cdef int bits = min(floor_log2(selection.length) - 1, <int>BUCKET_BITS)
    cdef Buckets job = Buckets(selection, lane, NULL, threads, 0, 0, (1 << bits) + 1, NULL)
    job.parts = <Part*>calloc(1, threads * (sizeof(Part) + 4 * job.count) + job.count)
    if job.parts == NULL:
        return False
    cdef uint32_t* counts = <uint32_t*>(job.parts + threads)
    job.wanted = <unsigned char*>(counts + threads * job.count)
    run_ranges(find_extremes, &job, threads, threads)
    cdef size_t part
    extremes[0], extremes[1] = INT64_MAX, INT64_MIN
    for part in range(threads):
        job.parts[part].counts = counts + part * job.count
        extremes[0] = min(extremes[0], job.parts[part].lowest)
        extremes[1] = max(extremes[1], job.parts[part].highest)
    job.lowest = extremes[0]
    job.shift = max(floor_log2(<uint64_t>extremes[1] - <uint64_t>job.lowest | 1) + 1 - bits, 0)
    run_ranges(count_keys, &job, threads, threads)
    cdef size_t first = 0, last = selection.rank_count, lowest_count = size_of(&job, 0)
    while first < last and selection.ranks[first] < lowest_count:
        found[first] = extremes[0]
        first += 1
    if first < last and selection.ranks[last - 1] == selection.length - 1:
        last -= 1
        found[last] = extremes[1]
    cdef bint done = first == last or find_between(
        &job, selection.ranks + first, last - first, found + first
    )
    free(job.parts)
    return done


cdef bint find_between(
    Buckets* job, const size_t* ranks, size_t count, int64_t* found
) noexcept nogil:
    cdef size_t bucket, part, size, index = 0, below = 0, total = 0
    for bucket in range(job.count):
        size = size_of(job, bucket)
        while index < count and ranks[index] < below + size:
            if job.shift == 0:
                found[index] = job.lowest + <int64_t>(bucket - 1)
            else:  # For now, its place among the keys that will be gathered.
                found[index] = total + ranks[index] - below
            job.wanted[bucket] = True
            index += 1
        below += size
        total += size * job.wanted[bucket]
    if job.shift == 0:
        return True
    if total > max(<size_t>FEW_KEYS, below * job.selection.itemsize // 16):
        return False
    # Each part has one place more, for the keys that it passes over.
    cdef int64_t* keys = <int64_t*>malloc((total + job.part_count) * sizeof(int64_t))
    if keys == NULL:
        return False
    total = 0
    for part in range(job.part_count):
        job.parts[part].gathered = keys + total
        for bucket in range(job.count):
            total += job.parts[part].counts[bucket] * job.wanted[bucket]
        total += 1
    run_ranges(gather_keys, job, job.part_count, job.part_count)
    sort_keys(keys, total, NULL)
    for index in range(count):
        found[index] = keys[found[index]]
    free(keys)
    return True


cdef inline size_t part_start(const Buckets* job, size_t part) noexcept nogil:
    return job.selection.length * part // job.part_count


cdef inline size_t read_piece(
    const Buckets* job, size_t part, size_t* begin, int64_t* keys
) noexcept nogil:
    """Reads the part's next keys and returns how many, which is 0 after the last."""
    cdef size_t first = begin[0]
    begin[0] = min(first + PIECE, part_start(job, part + 1))
    return read_keys(job.selection, job.lane, first, begin[0], keys)


cdef void find_extremes(void* context, size_t worker, size_t first, size_t last) noexcept nogil:
    cdef Buckets* job = <Buckets*>context
    cdef int64_t[PIECE] keys
    cdef int64_t lowest, highest
    cdef size_t part, begin, count, index
    for part in range(first, last):
        begin, lowest, highest = part_start(job, part), INT64_MAX, INT64_MIN
        while count := read_piece(job, part, &begin, keys):
            for index in range(count):
                lowest, highest = min(lowest, keys[index]), max(highest, keys[index])
        job.parts[part].lowest, job.parts[part].highest = lowest, highest


cdef void count_keys(void* context, size_t worker, size_t first, size_t last) noexcept nogil:
    cdef Buckets job = (<Buckets*>context)[0]
    cdef int64_t[PIECE] keys
    cdef uint32_t* counts
    cdef size_t part, begin, count, index
    for part in range(first, last):
        begin, counts = part_start(&job, part), job.parts[part].counts
        while count := read_piece(&job, part, &begin, keys):
            for index in range(count):
                counts[bucket_of(&job, keys[index])] += 1


cdef void gather_keys(void* context, size_t worker, size_t first, size_t last) noexcept nogil:
    cdef Buckets job = (<Buckets*>context)[0]
    cdef int64_t[PIECE] keys
    cdef int64_t* place
    cdef size_t part, begin, count, index
    for part in range(first, last):
        begin, place = part_start(&job, part), job.parts[part].gathered
        while count := read_piece(&job, part, &begin, keys):
            for index in range(count):
                place[0] = keys[index]
                place += job.wanted[bucket_of(&job, keys[index])]
        place[0] = INT64_MAX


cdef inline size_t bucket_of(const Buckets* job, int64_t key) noexcept nogil:
    """The lowest key has one to itself, since it may be a background that most items share."""
    return ((<uint64_t>key - <uint64_t>job.lowest) >> job.shift) + (key != job.lowest)


cdef inline size_t size_of(const Buckets* job, size_t bucket) noexcept nogil:
    cdef size_t part, size = 0
    for part in range(job.part_count):
        size += job.parts[part].counts[bucket]
    return size
