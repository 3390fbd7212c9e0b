/* mxstore's C interface: one table of functions. There is nothing to link.
 *
 * Put mxstore.get_include() on the include path, include Python.h first, and call mx_import() once.
 * Unless a function says otherwise, any thread may call it, with or without the GIL.
 *
 * A later version only adds to the end of the table, so a compiled extension keeps working. */
#ifndef MXSTORE_H
#define MXSTORE_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MX_API_VERSION 1

typedef struct mx_device mx_device;
typedef struct mx_stream mx_stream;
typedef struct mx_event mx_event; /* NULL is an event that is already done. */

enum mx_status {
    MX_OK,
    MX_INVALID,     /* A rank, a type or a pair of shapes is wrong. */
    MX_UNSUPPORTED, /* The copy has no kernels, or the processor cannot address an operand. */
    MX_OVERLAP,     /* The operands' address ranges meet. */
    MX_NO_MEMORY,   /* Or no thread could be started. */
    MX_RACE,        /* Streams with explicit ordering use the same memory, and nothing orders them. */
    MX_CLOSED,      /* The process is ending. */
    MX_TIMEOUT,
    MX_FAILED,      /* Some of the awaited work failed. Each failure is reported once. */
    MX_DEADLOCK     /* The calling task would wait for work that comes after it. */
};

enum mx_allocate_flags {
    MX_ALLOCATE_ZEROED = 1,
    /* For another library's array, which may never be filled or needed again. It gets a place in
     * the cache only once its size has shown reuse. */
    MX_ALLOCATE_HOOKED = 2,
    MX_ALLOCATE_FEW_HUGE_PAGES = 4, /* From 4 MiB up, and not at the block's ends. */
    MX_ALLOCATE_NO_HUGE_PAGES = 8,
    MX_ALLOCATE_PADDED = 16, /* It has MX_PADDING more bytes than limits and profiles count. */
    /* It stands in for a malloc, whose size glibc would have learned from. */
    MX_ALLOCATE_FOR_MALLOC = 32,
    /* Before refusing, wait for frees that queued work is holding up. Do not hold the GIL. */
    MX_ALLOCATE_WAIT = 64
};
#define MX_PADDING 16

enum mx_refuser {
    MX_REFUSED_BY_ALLOCATOR,
    MX_REFUSED_BY_LIMIT,
    MX_REFUSED_BY_INJECTION,
    MX_REFUSED_BY_JOB_LIMIT /* The limit of all the processes of a job together. */
};

typedef struct mx_refusal {
    int refuser;
    size_t limit;   /* These two are set for either limit. */
    size_t counted;
} mx_refusal;

enum mx_type {
    MX_TYPE_BOOL,
    MX_TYPE_UINT8, MX_TYPE_INT8, MX_TYPE_UINT16, MX_TYPE_INT16,
    MX_TYPE_UINT32, MX_TYPE_INT32, MX_TYPE_UINT64, MX_TYPE_INT64,
    MX_TYPE_FLOAT32, MX_TYPE_FLOAT64, MX_TYPE_FLOAT16, MX_TYPE_BFLOAT16,
    MX_TYPE_FLOAT8_E4M3FN, MX_TYPE_FLOAT8_E5M2,
    MX_TYPE_COMPLEX64, MX_TYPE_COMPLEX128,
    MX_TYPE_SWAPPED = 256 /* Add it for the other byte order. */
};

enum mx_float_errors { MX_FLOAT_OVERFLOW = 2, MX_FLOAT_UNDERFLOW = 4, MX_FLOAT_INVALID = 8 };

/* It is read during a call, and not kept. */
typedef struct mx_array {
    mx_device *device;
    void *data; /* The first element. */
    int type;
    int rank; /* At most 64. */
    const ptrdiff_t *shape;
    const ptrdiff_t *strides; /* In bytes. They may be negative or zero. */
} mx_array;

/* Does the items from `begin` up to `end`. Calls that run at once have different `worker`s. */
typedef void (*mx_range_function)(void *context, size_t worker, size_t begin, size_t end);
/* Returns when all `count` items are done. Each `worker` is below `threads`. */
typedef void (*mx_parallel_for)(mx_range_function function, void *context, size_t count,
                                size_t threads);
/* Returns 0, or else fails with that number. */
typedef int (*mx_task_function)(void *context);

typedef struct mx_api {
    int version;

    /* Devices. A pointer to one stays valid for the life of the process. */

    mx_device *host;
    /* Takes a Device or its name, as a PyObject. It needs the GIL, and sets an exception on NULL. */
    mx_device *(*device)(void *device_or_name);

    /* Memory. It comes from the device's best allocator that is not written in Python, and counts
     * in statistics, limits and profiles. On a back end that is written in Python, or with
     * check=True, these may take the GIL to call it. */

    /* `alignment` is a power of two. Gives NULL for 0 bytes too. `why` may be NULL. */
    void *(*allocate)(mx_device *device, size_t nbytes, size_t alignment, int flags,
                      mx_refusal *why);
    /* It never blocks. If queued work uses the block, it goes back once that is done. Returns 0,
     * having done nothing, for a pointer that is not the device's. */
    int (*free)(mx_device *device, void *block);
    /* For a block that is aligned to a page at most, and that no queued work uses. Returns its
     * address, which may be new; or NULL if that would need a second block, and nothing changed. */
    void *(*resize)(mx_device *device, void *block, size_t nbytes, int flags);
    /* The bytes that may be used, or 0 for a pointer that is not the device's. */
    size_t (*size_of)(mx_device *device, void *block);

    /* Work on the calling thread and mxstore's workers. `threads` counts the caller, and 0 means
     * num_threads(). If the workers are busy, the caller does it all. */

    size_t (*num_threads)(void);
    /* The same, or fewer for a while after the workers have had to wait for a core. */
    size_t (*spare_threads)(void);
    /* Converts layout, byte order and type as numpy.copyto does, between arrays of one shape. It
     * does not wait for queued work: see event_for. Unless it returns MX_OK, nothing was written.
     * `float_errors` may be NULL. */
    int (*copy)(const mx_array *dst, const mx_array *src, size_t threads, int *float_errors);
    /* The same on another library's threads. `run` is called once, with at most `threads`. If the
     * copy is a part of a larger job, `job_nbytes` is what all of that writes, and else it is 0. It
     * decides whether the result is worth keeping in the cache. */
    int (*copy_on)(mx_parallel_for run, const mx_array *dst, const mx_array *src, size_t job_nbytes,
                   size_t threads, int *float_errors);
    /* The workers take on the caller's floating-point modes, and it gets the flags they raise. */
    mx_parallel_for parallel_for;

    /* Streams. They share one ordering with Python's. Nothing here keeps memory alive, but a block
     * that came from mxstore's allocators may be freed as soon as its work is queued. */

    /* NULL means no memory. With `explicit_ordering`, a missing wait gives MX_RACE. */
    mx_stream *(*stream_open)(mx_device *device, int explicit_ordering);
    /* What it holds still runs. */
    void (*stream_close)(mx_stream *stream);
    /* Borrows a Python Stream's, for as long as that object lives. It is called as `device` is. */
    mx_stream *(*stream_of)(void *stream);
    /* Like `copy`, but it reports no floating-point errors and takes no simulated time. */
    int (*stream_copy)(mx_stream *stream, const mx_array *dst, const mx_array *src);
    /* Queues a call, which runs without the GIL. `label` names it in errors, and is never freed. */
    int (*stream_launch)(mx_stream *stream, mx_task_function function, void *context,
                         const char *label, const mx_array *reads, size_t read_count,
                         const mx_array *writes, size_t write_count);
    /* Makes what is queued from now on wait for the event. */
    int (*stream_wait)(mx_stream *stream, const mx_event *event);

    /* Events. Release each one that these two give. */

    /* All that has been queued on the stream so far. */
    int (*stream_record)(mx_stream *stream, mx_event **event);
    /* The queued work that must be done before the caller may read the array, or write it. */
    int (*event_for)(const mx_array *array, int writes, mx_event **event);
    /* With 0 it only asks, and with -1 it has no bound. If Python has queued any of the work, do
     * not hold the GIL. */
    int (*event_wait)(const mx_event *event, int milliseconds);
    void (*event_release)(mx_event *event);
} mx_api;

#ifdef Py_PYTHON_H
/* It needs the GIL. On NULL, an exception is set. */
static inline const mx_api *mx_import(void) {
    PyObject *module = PyImport_ImportModule("mxstore.capi.table");
    PyObject *capsule = module ? PyObject_GetAttrString(module, "capsule") : NULL;
    const mx_api *api = capsule ? (const mx_api *)PyCapsule_GetPointer(capsule, "mx_api") : NULL;
    Py_XDECREF(capsule);
    Py_XDECREF(module);
    if (api != NULL && api->version < MX_API_VERSION) {
        PyErr_Format(PyExc_ImportError,
                     "this extension needs version %d of mxstore's C interface, and the installed "
                     "mxstore has %d: upgrade mxstore", MX_API_VERSION, api->version);
        return NULL;
    }
    return api;
}
#endif

#ifdef __cplusplus
}
#endif

#endif
