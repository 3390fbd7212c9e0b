# Everything recorded about one device. The watch lock guards it.

from libc.stdint cimport int64_t

from mxstore.allocators.gate cimport Gate
from mxstore.allocators.pointer_table cimport PointerTable
from mxstore.profiler.peaks cimport Holding, Memento, Peak
from mxstore.profiler.stacks cimport StackTable
from mxstore.profiler.timeline cimport Timeline
from mxstore.profiler.vector cimport Vector


cdef struct Account:  # One stack's.
    size_t stack
    size_t series
    Holding total
    Holding live
    Memento at_device_peak
    Memento at_peak
    size_t failures
    size_t failed_nbytes  # These three are of the latest failure.
    size_t failed_live
    int64_t failed_time


cdef struct Ledger:
    size_t serial          # The gate's. The gate itself may be gone.
    size_t index
    char[64] name
    PointerTable blocks    # Live. The tag is the account; the owner, its Lifetime or NULL.
    Vector accounts
    PointerTable by_stack
    Peak peak
    Timeline timeline
    Vector peak_cells      # The pool's map, and the site of each cell.
    Vector peak_sites
    size_t surveyed_at     # Live bytes, when that map was made.


cdef Ledger* new_ledger(Gate gate, size_t index) noexcept nogil
cdef void free_ledger(Ledger* ledger) noexcept nogil
# Makes sure that the next `account_of` and the next block cannot fail.
cdef bint prepare(Ledger* ledger) noexcept nogil
cdef size_t account_of(Ledger* ledger, StackTable stacks, size_t stack) noexcept nogil
cdef void survey_peak(Ledger* ledger, StackTable stacks, Gate gate) noexcept nogil
# Appends to `tables`. `gate` is None if the device is gone.
cdef int add_rows(
    Ledger* ledger, StackTable stacks, Gate gate, const Peak* overall, int64_t now, dict tables
) except -1
