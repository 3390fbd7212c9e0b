/* Reading a file from many threads. reads.pxd has the contract. */
#if defined(_WIN32)
#error "A Windows port must supply reads.h: see ReadFile with an OVERLAPPED offset."
#else

#include <stdint.h>
#include <unistd.h>

static inline ssize_t mx_read_at(int descriptor, void *memory, size_t nbytes, int64_t offset) {
    /* Linux shortens a longer read by itself, but macOS refuses it. */
    const size_t most = (size_t)1 << 30;
    return pread(descriptor, memory, nbytes < most ? nbytes : most, offset);
}

#endif
