/* Native threads, waiting and time. threads.pxd has the contracts. */
#ifndef MXSTORE_THREADS_H
#define MXSTORE_THREADS_H

#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "checks.h"

static inline int mx_start_thread_with(const pthread_attr_t *attributes, void *(*run)(void *),
                                       void *argument, const char *name) {
    /* The thread inherits this mask, so the program's signals go to its own threads. */
    sigset_t blocked, before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    pthread_t thread;
    int started = pthread_create(&thread, attributes, run, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (started) {
        pthread_setname_np(thread, name);
        pthread_detach(thread);
    }
    return started;
}

#define mx_start_thread(run, argument, name) mx_start_thread_with(NULL, run, argument, name)

static inline int mx_start_small_thread(void *(*run)(void *), void *argument, const char *name) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, (size_t)512 << 10);
    int started = mx_start_thread_with(&attributes, run, argument, name);
    pthread_attr_destroy(&attributes);
    return started;
}

static inline void mx_leave_descriptors(void) {
/* A sanitizer knows a descriptor by its number alone, and writes its reports through one. */
#if defined(SYS_close_range) && !MX_CHECKED
    const unsigned unshare = 2; /* CLOSE_RANGE_UNSHARE */
    syscall(SYS_close_range, 0u, ~0u, unshare);
#endif
}

static inline void mx_sleep_ns(int64_t nanoseconds) {
    struct timespec left = {nanoseconds / 1000000000, nanoseconds % 1000000000};
    while (nanosleep(&left, &left) != 0) {
    }
}

static inline int64_t mx_monotonic_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static inline int64_t mx_own_cpu_ns(void) {
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return (int64_t)used.tv_sec * 1000000000 + used.tv_nsec;
}

static inline void mx_avoid_core(size_t core) {
    cpu_set_t cores;
    if (sched_getaffinity(getpid(), sizeof cores, &cores) != 0) return;
    if (CPU_COUNT(&cores) > 1) CPU_CLR(core, &cores);
    sched_setaffinity(0, sizeof cores, &cores);
}

/* A futex is 32 bits wide: the low half of the counter. */
static inline uint32_t *mx_low_half(size_t *counter) {
    return (uint32_t *)counter + (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ && sizeof(size_t) == 8);
}

static inline void mx_sleep_while(size_t *counter, size_t value, int milliseconds) {
    struct timespec timeout = {milliseconds / 1000, milliseconds % 1000 * 1000000L};
    syscall(SYS_futex, mx_low_half(counter), FUTEX_WAIT_PRIVATE, (uint32_t)value,
            milliseconds < 0 ? NULL : &timeout, NULL, 0);
}

static inline void mx_wake(size_t *counter, int threads) {
    syscall(SYS_futex, mx_low_half(counter), FUTEX_WAKE_PRIVATE, threads, NULL, NULL, 0);
}

#endif
