# mxstore.h, which has the contracts.

from libc.stddef cimport ptrdiff_t


cdef extern from "mxstore.h" nogil:
    enum:
        MX_API_VERSION
        MX_OK, MX_INVALID, MX_UNSUPPORTED, MX_OVERLAP, MX_NO_MEMORY, MX_RACE, MX_CLOSED
        MX_TIMEOUT, MX_FAILED, MX_DEADLOCK
        MX_ALLOCATE_ZEROED, MX_ALLOCATE_HOOKED, MX_ALLOCATE_FEW_HUGE_PAGES, MX_ALLOCATE_PADDED
        MX_ALLOCATE_FOR_MALLOC, MX_ALLOCATE_WAIT, MX_PADDING
        MX_FLOAT_UNDERFLOW
        MX_TYPE_BOOL, MX_TYPE_UINT8, MX_TYPE_FLOAT32, MX_TYPE_FLOAT64, MX_TYPE_FLOAT16
        MX_TYPE_COMPLEX64, MX_TYPE_COMPLEX128, MX_TYPE_SWAPPED

    ctypedef struct mx_device
    ctypedef struct mx_stream
    ctypedef struct mx_event

    ctypedef struct mx_refusal:
        int refuser
        size_t limit
        size_t counted

    ctypedef struct mx_array:
        mx_device* device
        void* data
        int type
        int rank
        const ptrdiff_t* shape
        const ptrdiff_t* strides

    ctypedef void (*mx_range_function)(void*, size_t, size_t, size_t) noexcept nogil
    ctypedef void (*mx_parallel_for)(mx_range_function, void*, size_t, size_t) noexcept nogil
    ctypedef int (*mx_task_function)(void*) noexcept nogil

    ctypedef struct mx_api:
        int version
        mx_device* host
        mx_device* (*device)(void*) except NULL nogil
        void* (*allocate)(mx_device*, size_t, size_t, int, mx_refusal*) noexcept nogil
        int (*free)(mx_device*, void*) noexcept nogil
        void* (*resize)(mx_device*, void*, size_t, int) noexcept nogil
        size_t (*size_of)(mx_device*, void*) noexcept nogil
        size_t (*num_threads)() noexcept nogil
        size_t (*spare_threads)() noexcept nogil
        int (*copy)(const mx_array*, const mx_array*, size_t, int*) noexcept nogil
        int (*copy_on)(
            mx_parallel_for, const mx_array*, const mx_array*, size_t, size_t, int*
        ) noexcept nogil
        mx_parallel_for parallel_for
        mx_stream* (*stream_open)(mx_device*, int) noexcept nogil
        void (*stream_close)(mx_stream*) noexcept nogil
        mx_stream* (*stream_of)(void*) except NULL nogil
        int (*stream_copy)(mx_stream*, const mx_array*, const mx_array*) noexcept nogil
        int (*stream_launch)(
            mx_stream*, mx_task_function, void*, const char*, const mx_array*, size_t,
            const mx_array*, size_t,
        ) noexcept nogil
        int (*stream_wait)(mx_stream*, const mx_event*) noexcept nogil
        int (*stream_record)(mx_stream*, mx_event**) noexcept nogil
        int (*event_for)(const mx_array*, int, mx_event**) noexcept nogil
        int (*event_wait)(const mx_event*, int) noexcept nogil
        void (*event_release)(mx_event*) noexcept nogil
