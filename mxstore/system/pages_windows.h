/* The Windows half of pages.h. It is compiled in the tests, but has never been run. */
#ifndef NOMINMAX
#define NOMINMAX
#endif
#define WIN32_LEAN_AND_MEAN
#include <malloc.h>
#include <windows.h>

#include <psapi.h>

static inline size_t mx_page_size(void) {
    SYSTEM_INFO system;
    GetSystemInfo(&system);
    return system.dwPageSize;
}

static inline void *mx_aligned_malloc(size_t nbytes, size_t alignment) {
    return _aligned_malloc(nbytes, alignment);
}

static inline void mx_aligned_free(void *block) { _aligned_free(block); }

static inline void mx_note_bypass(size_t nbytes) {}

static inline void *mx_map_pages(size_t nbytes, size_t alignment, int unaccounted) {
    /* A reservation cannot be trimmed, so this finds a gap, leaves it, and races to take part of
     * it. An address is rounded down to 64 KiB. */
    if (alignment < (size_t)64 << 10) alignment = (size_t)64 << 10;
    if (nbytes + alignment < nbytes) return NULL;
    for (;;) {
        char *gap = (char *)VirtualAlloc(NULL, nbytes + alignment, MEM_RESERVE, PAGE_NOACCESS);
        if (gap == NULL) return NULL;
        VirtualFree(gap, 0, MEM_RELEASE);
        char *start = gap + (-(uintptr_t)gap & (alignment - 1));
        if (VirtualAlloc(start, nbytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE)) return start;
        if (GetLastError() != ERROR_INVALID_ADDRESS) return NULL;
    }
}

static inline void mx_unmap_pages(void *start, size_t nbytes) {
    VirtualFree(start, 0, MEM_RELEASE);
}

static inline int mx_discard_pages(void *start, size_t nbytes) { return 0; }
static inline void mx_advise_huge_pages(void *start, size_t nbytes, int wanted) {}
static inline int mx_wipe_on_fork(void *start, size_t nbytes, int wanted) { return 0; }
static inline int mx_address_space_is_limited(void) { return 0; }

static inline size_t mx_peak_resident_bytes(void) {
    PROCESS_MEMORY_COUNTERS counters;
    if (!GetProcessMemoryInfo(GetCurrentProcess(), &counters, sizeof counters)) return 0;
    return counters.PeakWorkingSetSize;
}
