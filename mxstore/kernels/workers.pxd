# Does the items from `begin` up to `end`. Threads that run at once have different `seat`s, each
# below the `threads` given to `run_in_parallel`.
ctypedef void (*Task)(void* context, size_t seat, size_t begin, size_t end) noexcept nogil

cdef size_t thread_count() noexcept
# Returns when all `count` items are done. The caller works too, and alone if the workers are
# busy or cannot be started.
cdef void run_in_parallel(Task task, void* context, size_t count, size_t threads) noexcept nogil
