/* Assertions and poisoning for sanitizer builds. checks.pxd has the contracts. */
#ifndef MXSTORE_CHECKS_H
#define MXSTORE_CHECKS_H

#include <stddef.h>
#include <stdint.h>

#ifdef MXSTORE_CHECKED
#include <sanitizer/common_interface_defs.h>
#include <stdio.h>
#include <stdlib.h>

#define MX_CHECKED 1
#define mx_check(holds, claim) ((holds) ? (void)0 : mx_check_failed(claim))

/* Into the sanitizer's log, where it is found even if nobody reads this process's status. */
__attribute__((noreturn, cold, unused)) static void mx_check_failed(const char *claim) {
    char line[200];
    snprintf(line, sizeof(line), "SUMMARY: mxstore: it is not true that %s", claim);
    __sanitizer_report_error_summary(line);
    __sanitizer_print_stack_trace();
    abort();
}
#else
#define MX_CHECKED 0
#define mx_check(holds, claim) ((void)sizeof(holds), (void)(claim))
#endif

#if defined(MXSTORE_CHECKED) && defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>

#include "pages.h"

/* Poison costs an eighth of the range in real memory, and a block may be vast and untouched. */
#define MX_POISONED_END ((size_t)32 << 20)

/* The range's shadow, or NULL for made-up addresses, which a user's upstream may hand out. */
static inline char *mx_shadow_of(uintptr_t start, size_t nbytes, size_t *shadow_nbytes) {
    size_t scale, offset;
    __asan_get_shadow_mapping(&scale, &offset);
    uintptr_t top = UINTPTR_MAX >> __builtin_clzl((uintptr_t)__builtin_frame_address(0));
    uintptr_t end = start + nbytes;
    *shadow_nbytes = nbytes >> scale;
    if (end > top || (end > offset && start <= offset + (top >> scale))) return NULL;
    return (char *)(offset + (start >> scale));
}

static inline void mx_poison(uintptr_t start, size_t nbytes) {
    size_t shadow_nbytes;
    if (!mx_shadow_of(start, nbytes, &shadow_nbytes)) return;
    if (nbytes > 2 * MX_POISONED_END) {
        __asan_poison_memory_region((char *)start + nbytes - MX_POISONED_END, MX_POISONED_END);
        nbytes = MX_POISONED_END;
    }
    __asan_poison_memory_region((void *)start, nbytes);
}

static inline void mx_unpoison(uintptr_t start, size_t nbytes) {
    size_t shadow_nbytes;
    char *shadow = mx_shadow_of(start, nbytes, &shadow_nbytes);
    if (!shadow) return;
    size_t page = mx_page_size();
    size_t head = -(uintptr_t)shadow & (page - 1);
    if (shadow_nbytes >= 16 * page) {
        size_t body = (shadow_nbytes - head) & ~(page - 1), granule = nbytes / shadow_nbytes;
        if (madvise(shadow + head, body, MADV_DONTNEED) == 0) {
            __asan_unpoison_memory_region((void *)start, head * granule);
            start += (head + body) * granule;
            nbytes -= (head + body) * granule;
        }
    }
    __asan_unpoison_memory_region((void *)start, nbytes);
}
#else
#define mx_poison(start, nbytes) ((void)sizeof((start) + (nbytes)))
#define mx_unpoison(start, nbytes) ((void)sizeof((start) + (nbytes)))
#endif

#endif
