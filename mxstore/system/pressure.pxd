# The bytes that the process's control group can still take before the kernel kills one of its
# members, or SIZE_MAX where there is no limit. It reads files: call it rarely.
cdef size_t memory_headroom() noexcept nogil
