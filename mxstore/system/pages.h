/* Virtual memory. pages.pxd has the contracts. */
#ifndef MXSTORE_PAGES_H
#define MXSTORE_PAGES_H

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define MX_HUGE_PAGE ((size_t)2 << 20)

#if defined(_WIN32)
#include "pages_windows.h"
#else

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

static inline size_t mx_page_size(void) { return (size_t)getpagesize(); }

static inline void *mx_aligned_malloc(size_t nbytes, size_t alignment) {
    void *block;
    if (alignment < sizeof(void *)) alignment = sizeof(void *);
    return posix_memalign(&block, alignment, nbytes) == 0 ? block : NULL;
}

static inline void mx_aligned_free(void *block) { free(block); }

static inline void mx_note_bypass(size_t nbytes) {
#ifdef __GLIBC__
    /* glibc raises its threshold to each mapped block that is freed, up to 32 MiB, and trims its
     * heap when twice that is free at the top. Arrays no longer pin the top, hence the margin. */
    const size_t most = (size_t)31 << 20, margin = 4;
    static size_t noted = (size_t)128 << 10;
    if (nbytes <= __atomic_load_n(&noted, __ATOMIC_RELAXED) || nbytes > (size_t)32 << 20) return;
    __atomic_store_n(&noted, nbytes + nbytes / 8, __ATOMIC_RELAXED);
    void *volatile untouched = malloc(margin * nbytes < most ? margin * nbytes : most);
    free(untouched);
#endif
}

static inline void *mx_map_pages(size_t nbytes, size_t alignment, int unaccounted) {
    size_t page = mx_page_size();
    size_t padding = alignment > page ? alignment - page : 0;
    size_t length = (nbytes + page - 1) & ~(page - 1);
    if (length < nbytes || length + padding < length) return NULL;
    int flags = MAP_PRIVATE | MAP_ANONYMOUS;
#if defined(__linux__)
    if (unaccounted) flags |= MAP_NORESERVE;
#endif
    char *mapping = (char *)mmap(NULL, length + padding, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (mapping == MAP_FAILED) return NULL;
    size_t before = -(uintptr_t)mapping & (alignment - 1);
    if (before) munmap(mapping, before);
    if (padding > before) munmap(mapping + before + length, padding - before);
    return mapping + before;
}

static inline void mx_unmap_pages(void *start, size_t nbytes) { munmap(start, nbytes); }

static inline int mx_discard_pages(void *start, size_t nbytes) {
#if defined(__linux__)
    size_t page = mx_page_size();
    size_t head = -(uintptr_t)start & (page - 1);
    if (head > nbytes) head = nbytes;
    size_t body = (nbytes - head) & ~(page - 1);
    if (body && madvise((char *)start + head, body, MADV_DONTNEED) != 0) return 0;
    memset(start, 0, head);
    memset((char *)start + head + body, 0, nbytes - head - body);
    return 1;
#else
    return 0;
#endif
}

static inline void mx_advise_huge_pages(void *start, size_t nbytes, int wanted) {
#if defined(__linux__) && defined(MADV_HUGEPAGE)
    madvise(start, nbytes, wanted ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
#endif
}

static inline int mx_wipe_on_fork(void *start, size_t nbytes, int wanted) {
#if defined(__linux__) && defined(MADV_WIPEONFORK)
    /* The kernel rounds the length up, which would wipe a neighbour. */
    if (((uintptr_t)start | nbytes) & (mx_page_size() - 1)) return 0;
    return madvise(start, nbytes, wanted ? MADV_WIPEONFORK : MADV_KEEPONFORK) == 0;
#else
    return 0;
#endif
}

static inline int mx_address_space_is_limited(void) {
    struct rlimit space, data;
    if (getrlimit(RLIMIT_AS, &space) != 0 || getrlimit(RLIMIT_DATA, &data) != 0) return 0;
    return space.rlim_cur != RLIM_INFINITY || data.rlim_cur != RLIM_INFINITY;
}

static inline size_t mx_peak_resident_bytes(void) {
    struct rusage usage;
    if (getrusage(RUSAGE_SELF, &usage) != 0) return 0;
#if defined(__APPLE__)
    return (size_t)usage.ru_maxrss;
#else
    return (size_t)usage.ru_maxrss * 1024;
#endif
}

#endif
#endif
