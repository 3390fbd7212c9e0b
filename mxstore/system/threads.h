/* Native threads, waiting and time. threads.pxd has the contracts. */
#ifndef MXSTORE_THREADS_H
#define MXSTORE_THREADS_H

#if defined(_WIN32)
#error "A Windows port must supply threads.h: see CreateThread and WaitOnAddress."
#else

#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <time.h>
#include <unistd.h>

#include "checks.h"

static inline int mx_start_thread(void *(*run)(void *), void *argument, const char *name) {
    /* The thread inherits this mask, so the program's signals go to its own threads. */
    sigset_t blocked, before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    pthread_t thread;
    int started = mx_create_thread(&thread, run, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (started) {
#if defined(__linux__)
        pthread_setname_np(thread, name);
#endif
        pthread_detach(thread);
    }
    return started;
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

#if defined(__linux__)
#include <linux/futex.h>
#include <sys/syscall.h>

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
#else
/* With no way to wait on an address, a sleeper polls: ever more slowly, down to once in 6.4 ms. */
static inline void mx_sleep_while(size_t *counter, size_t value, int milliseconds) {
    int64_t deadline = mx_monotonic_ns() + (int64_t)milliseconds * 1000000, nap = 50000;
    while (__atomic_load_n(counter, __ATOMIC_ACQUIRE) == value &&
           (milliseconds < 0 || mx_monotonic_ns() < deadline)) {
        mx_sleep_ns(nap);
        if (nap < 6400000) nap *= 2;
    }
}

static inline void mx_wake(size_t *counter, int threads) {}
#endif

#endif
#endif
