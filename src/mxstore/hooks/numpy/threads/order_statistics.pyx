"""Finds the items of given ranks in a lane, without moving any.

The keys of a short lane are sorted. Those of a long one are counted into buckets, and only the
buckets that hold a wanted rank are sorted.
"""

cimport numpy as cnp
from libc.stdint cimport INT64_MAX, INT64_MIN, uint32_t, uint64_t
from libc.stdlib cimport calloc, free, malloc

from mxstore.hooks.numpy.threads.arrays cimport QUICK, PyDataType_GetArrFuncs, Sort
from mxstore.hooks.numpy.threads.keys cimport read_keys
from mxstore.hooks.numpy.threads.sharing cimport run_ranges
from mxstore.system.bits cimport floor_log2

import numpy as np

cnp.import_array()

cdef enum:
    SHORT_LANE = 4096
    PIECE = 256       # Keys that are read at a time.
    BUCKET_BITS = 16  # At most.
    FEW_KEYS = 65536  # A bucket of so many is gathered however large a part of the lane it is.


cdef struct Wanted:  # Ranks, and where their keys go.
    const size_t* ranks
    int64_t* found
    size_t count


cdef struct Part:  # Of a long lane. Each thread has one.
    int64_t lowest
    int64_t highest
    uint32_t* counts
    int64_t* gathered


cdef struct Buckets:
    const Lane* lane
    Part* parts
    size_t part_count
    int64_t lowest
    int64_t highest
    int shift
    size_t count  # One more takes the keys that are out of range.
    unsigned char* chosen


cdef Sort sort_keys = <Sort>PyDataType_GetArrFuncs(np.dtype(np.int64)).sort[<int>QUICK]


cdef size_t room_for(const Lane* lane) noexcept nogil:
    return lane.length if lane.length <= SHORT_LANE else 0


cdef bint find_ranks(
    const Lane* lane, const size_t* ranks, size_t count, int64_t* found, int64_t* room,
    size_t threads,
) noexcept nogil:
    cdef Wanted wanted = Wanted(ranks, found, count)
    cdef size_t index
    if lane.length <= SHORT_LANE:
        sort_keys(room, read_keys(lane, 0, lane.length, room), NULL)
        for index in range(count):
            found[index] = room[ranks[index]]
    elif not find_in_range(lane, wanted, 0, INT64_MIN, INT64_MAX, threads):
        return False
    return lane.infinity == 0 or settle_ties(lane[0], wanted)


cdef bint settle_ties(Lane lane, Wanted wanted) noexcept nogil:
    """Zeros are equal in a sort, as are NaNs. So the lane must have one kind of what is found."""
    cdef int64_t infinity = lane.infinity, kind = 0
    cdef size_t index, nans = 0
    cdef bint has_zero = False
    for index in range(wanted.count):
        has_zero |= wanted.found[index] in (0, -1)
        nans += wanted.found[index] > infinity
    lane.infinity = 0
    if has_zero and not has_one_kind(&lane, -1, 0, &kind):
        return False
    # The keys of NaNs with a sign come before all the others.
    if nans != 0 and not has_one_kind(&lane, infinity + 1, ~infinity - 1, &kind):
        return False
    for index in range(wanted.count - nans, wanted.count):
        wanted.found[index] = kind
    return True


cdef bint has_one_kind(const Lane* lane, int64_t first, int64_t last, int64_t* kind) noexcept nogil:
    """Of the keys in that range, which may wrap around, and which has at least one."""
    cdef int64_t[PIECE] keys
    cdef int64_t ones = 0, zeros = 0, inside
    cdef size_t index, begin = 0
    while begin < lane.length and ones & zeros == 0:
        for index in range(read_keys(lane, begin, min(begin + PIECE, lane.length), keys)):
            inside = -<int64_t>(distance(first, keys[index]) <= distance(first, last))
            ones |= keys[index] & inside
            zeros |= ~keys[index] & inside
        begin += PIECE
    kind[0] = ones
    return ones & zeros == 0


cdef inline uint64_t distance(int64_t first, int64_t last) noexcept nogil:
    return <uint64_t>last - <uint64_t>first


# A long lane

cdef bint find_in_range(
    const Lane* lane, Wanted wanted, size_t below, int64_t least, int64_t most, size_t threads
) noexcept nogil:
    """The wanted keys are from `least` to `most`, and `below` keys are less than those."""
    cdef int bits = min(floor_log2(lane.length) - 1, <int>BUCKET_BITS)
    cdef size_t part, slots = (1 << bits) + 2
    cdef Buckets job = Buckets(lane, NULL, threads, least, most, 0, slots - 1, NULL)
    job.parts = <Part*>calloc(1, threads * (sizeof(Part) + slots * sizeof(uint32_t)) + slots)
    if job.parts == NULL:
        return False
    cdef uint32_t* counts = <uint32_t*>(job.parts + threads)
    job.chosen = <unsigned char*>(counts + threads * slots)
    run_ranges(find_extremes, &job, threads, threads)
    job.lowest, job.highest = most, least
    for part in range(threads):
        job.parts[part].counts = counts + part * slots
        job.lowest = min(job.lowest, job.parts[part].lowest)
        job.highest = max(job.highest, job.parts[part].highest)
    job.shift = max(floor_log2(distance(job.lowest, job.highest) | 1) + 1 - bits, 0)
    run_ranges(count_keys, &job, threads, threads)
    if wanted.ranks[wanted.count - 1] == lane.length - 1:
        wanted.count -= 1
        wanted.found[wanted.count] = job.highest
    cdef bint done = find_in_buckets(&job, wanted, below)
    free(job.parts)
    return done


cdef bint find_in_buckets(Buckets* job, Wanted wanted, size_t below) noexcept nogil:
    """A bucket with one key is an answer, a small one is gathered, and a large one is divided."""
    cdef size_t small = max(<size_t>FEW_KEYS, job.lane.length * job.lane.itemsize // 32)
    cdef size_t bucket, size, first, last = 0, start = below, gathered = 0
    cdef int64_t least, most
    for bucket in range(job.count):
        size, first = size_of(job, bucket), last
        while last < wanted.count and wanted.ranks[last] < start + size:
            last += 1
        if first != last:
            least, most = bounds_of(job, bucket)
            if least == most:
                for first in range(first, last):
                    wanted.found[first] = least
            elif size <= small:
                job.chosen[bucket] = True
                gathered += size
            elif not find_in_range(
                job.lane, Wanted(wanted.ranks + first, wanted.found + first, last - first), start,
                least, most, job.part_count,
            ):
                return False
        start += size
    # That keeps the gathered keys within half of the lane's bytes.
    return gathered == 0 or gathered <= 2 * small and find_in_chosen(job, wanted, below, gathered)


cdef bint find_in_chosen(Buckets* job, Wanted wanted, size_t below, size_t total) noexcept nogil:
    # Each part has one place more, for the keys that it passes over.
    cdef int64_t* keys = <int64_t*>malloc((total + job.part_count) * sizeof(int64_t))
    if keys == NULL:
        return False
    cdef int64_t* place = keys
    cdef size_t part, bucket, size, index = 0
    for part in range(job.part_count):
        job.parts[part].gathered = place
        for bucket in range(job.count):
            place += job.parts[part].counts[bucket] * job.chosen[bucket]
        place += 1
    run_ranges(gather_keys, job, job.part_count, job.part_count)
    sort_keys(keys, total + job.part_count, NULL)
    place = keys
    for bucket in range(job.count):
        size = size_of(job, bucket)
        while index < wanted.count and wanted.ranks[index] < below + size:
            if job.chosen[bucket]:
                wanted.found[index] = place[wanted.ranks[index] - below]
            index += 1
        below += size
        place += size * job.chosen[bucket]
    free(keys)
    return True


cdef inline size_t bucket_of(const Buckets* job, int64_t key) noexcept nogil:
    """The lowest key has one to itself, since it may be a background that most items share."""
    cdef uint64_t offset = distance(job.lowest, key)
    if offset > distance(job.lowest, job.highest):
        return job.count
    return (offset >> job.shift) + (offset != 0)


cdef inline (int64_t, int64_t) bounds_of(const Buckets* job, size_t bucket) noexcept nogil:
    if bucket == 0:
        return job.lowest, job.lowest
    cdef uint64_t first = (bucket - 1) << job.shift, base = job.lowest
    cdef uint64_t last = first + ((<uint64_t>1 << job.shift) - 1)
    return base + (first or 1), base + min(last, distance(job.lowest, job.highest))


cdef inline size_t size_of(const Buckets* job, size_t bucket) noexcept nogil:
    cdef size_t part, size = 0
    for part in range(job.part_count):
        size += job.parts[part].counts[bucket]
    return size


# The passes over it

cdef inline size_t part_start(const Buckets* job, size_t part) noexcept nogil:
    return job.lane.length * part // job.part_count


cdef inline size_t read_piece(
    const Buckets* job, size_t part, size_t* begin, int64_t* keys
) noexcept nogil:
    """Reads the part's next keys and returns how many, which is 0 after the last."""
    cdef size_t first = begin[0]
    begin[0] = min(first + PIECE, part_start(job, part + 1))
    return read_keys(job.lane, first, begin[0], keys)


cdef void find_extremes(void* context, size_t worker, size_t first, size_t last) noexcept nogil:
    cdef Buckets job = (<Buckets*>context)[0]
    cdef int64_t[PIECE] keys
    cdef uint64_t above, under, span = distance(job.lowest, job.highest)
    cdef size_t part, begin, count, index
    for part in range(first, last):
        begin, above, under = part_start(&job, part), span, span
        while count := read_piece(&job, part, &begin, keys):
            for index in range(count):  # A key that is out of range is further than `span` away.
                above = min(above, distance(job.lowest, keys[index]))
                under = min(under, distance(keys[index], job.highest))
        job.parts[part].lowest = <uint64_t>job.lowest + above
        job.parts[part].highest = <uint64_t>job.highest - under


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
                place += job.chosen[bucket_of(&job, keys[index])]
        place[0] = INT64_MAX
