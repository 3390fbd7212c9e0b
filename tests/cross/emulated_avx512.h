/* Included ahead of level.c, so that the AVX-512 level runs on a processor without it. */
#include <immintrin.h> /* First, because the aliases would rename its declarations. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

/* SIMDe 0.7 lacks this one. Like the instruction, it ends the process on a misaligned address. */
#undef _mm512_stream_si512
#define _mm512_stream_si512(address, value)          \
    do {                                             \
        __m512i streamed = (value);                  \
        if ((uintptr_t)(address) % 64 != 0) abort(); \
        memcpy((address), &streamed, 64);            \
    } while (0)
