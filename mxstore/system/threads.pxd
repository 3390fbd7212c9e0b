from libc.stdint cimport int64_t


cdef extern from "mxstore/system/threads.h" nogil:
    # Starts a detached thread that takes no signals. `name` has at most 15 characters.
    bint start_thread "mx_start_thread"(
        void* (*run)(void*) noexcept nogil, void* argument, const char* name
    )
    # Sleeps until woken or timed out (-1: never), unless the counter has left `value`. It may
    # also return early.
    void sleep_while "mx_sleep_while"(size_t* counter, size_t value, int milliseconds)
    # Change the counter first: where sleepers poll, that is all that they see.
    void wake "mx_wake"(size_t* counter, int threads)
    void sleep_ns "mx_sleep_ns"(int64_t nanoseconds)
    int64_t monotonic_ns "mx_monotonic_ns"()

    int at_fork "pthread_atfork"(
        void (*before)() noexcept nogil,
        void (*in_parent)() noexcept nogil,
        void (*in_child)() noexcept nogil,
    )
