/* The few operations that differ between instruction sets. level.c is written in terms of them.
 *
 * A vector is LANES lanes of 16 bytes, and `zip` works within each lane. */
#ifndef MXSTORE_VECTOR_H
#define MXSTORE_VECTOR_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __SSE2__
#include <immintrin.h>
#endif

#ifdef __AVX2__
#define LANES 2
#else
#define LANES 1
#endif
#define VECTOR (16 * LANES)
#define WORDS (4 * LANES)
#define INLINE static inline __attribute__((always_inline))

typedef uint32_t words __attribute__((vector_size(VECTOR)));
typedef int32_t signed_words __attribute__((vector_size(VECTOR)));
typedef float floats __attribute__((vector_size(VECTOR)));

INLINE words load(const char *src) {
    words value;
    memcpy(&value, src, VECTOR);
    return value;
}

INLINE void store(char *dst, words value) { memcpy(dst, &value, VECTOR); }

INLINE words choose(signed_words mask, words if_set, words if_clear) {
    return ((words)mask & if_set) | (~(words)mask & if_clear);
}

#ifdef __AVX2__
#include "avx2.h"
#else
#include "portable.h"
#endif

INLINE void fence(void) {
#ifdef __SSE2__
    _mm_sfence();
#endif
}

#endif
