# How much a pool may keep cached, judged from what the program has lately used. The pool's lock
# guards it.
#
# The cache may fill the gap between present use and the highest use of the last few seconds, so
# it does not raise the process's peak. A little more absorbs fragmentation. When use has stood
# still for the whole window, both terms are zero and everything goes back.

from libc.stdint cimport SIZE_MAX

from mxstore.system.bits cimport excess

cdef enum:
    WINDOW_TICKS = 12
    # The slack is a part of the process's peak resident memory, less what mxstore's code and the
    # rounding to huge pages already cost. Together they stay within a tenth of it.
    SLACK_DIVISOR = 14
    FIXED_COST = 5242880     # 5 MiB
    LEAST_BOUND = 134217728  # 128 MiB. Below it, untouched blocks are not worth a system call.


cdef struct Demand:
    size_t[WINDOW_TICKS] highs  # Bytes in use, for each tick of the window.
    size_t[WINDOW_TICKS] lows
    size_t high                 # Since the last tick.
    size_t low
    size_t ticks
    size_t peak_resident        # Caps the cache, because blocks may never have been touched.
    size_t ceiling              # On use plus cache, from the control group.
    size_t max_cached           # SIZE_MAX unless the user chose a bound.


cdef inline void note_use(Demand* demand, size_t used) noexcept nogil:
    demand.high = max(demand.high, used)
    demand.low = min(demand.low, used)


cdef inline void note_headroom(
    Demand* demand, size_t used, size_t cached, size_t headroom
) noexcept nogil:
    """Leaves a quarter of the group's free memory, and so some of it however many pools do."""
    demand.ceiling = SIZE_MAX if headroom == SIZE_MAX else used + (cached + headroom) // 4 * 3


cdef inline void end_tick(Demand* demand, size_t used) noexcept nogil:
    note_use(demand, used)
    demand.highs[demand.ticks % WINDOW_TICKS] = demand.high
    demand.lows[demand.ticks % WINDOW_TICKS] = demand.low
    demand.high = demand.low = used
    demand.ticks += 1


cdef inline size_t cache_bound(const Demand* demand) noexcept nogil:
    """What the cache never exceeds. It is cheap enough to check on every free."""
    if demand.max_cached != SIZE_MAX:
        return demand.max_cached
    return max(demand.peak_resident, <size_t>LEAST_BOUND)


cdef inline size_t slack(const Demand* demand) noexcept nogil:
    return excess(demand.peak_resident // SLACK_DIVISOR, FIXED_COST)


cdef inline size_t cache_allowance(const Demand* demand, size_t used) noexcept nogil:
    cdef size_t high = max(demand.high, used)
    cdef size_t low = min(demand.low, used)
    cdef size_t tick
    for tick in range(min(demand.ticks, <size_t>WINDOW_TICKS)):
        high = max(high, demand.highs[tick])
        low = min(low, demand.lows[tick])
    cdef size_t allowance = cache_bound(demand) if high > low else 0
    if demand.max_cached == SIZE_MAX:
        allowance = min(allowance, high - used + slack(demand))
    return min(allowance, excess(demand.ceiling, used))
