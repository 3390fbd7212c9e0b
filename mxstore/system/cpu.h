/* Facts about the processor. */
#include <unistd.h>

static inline size_t mx_last_level_cache(void) {
#ifdef _SC_LEVEL3_CACHE_SIZE
    long nbytes = sysconf(_SC_LEVEL3_CACHE_SIZE);
    if (nbytes > 0) return (size_t)nbytes;
#endif
    return (size_t)8 << 20;
}
