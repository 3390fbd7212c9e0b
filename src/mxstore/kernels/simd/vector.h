/* The few operations that differ between instruction sets. The kernels are written in terms of
 * them, or as plain loops for the compiler to vectorise.
 *
 * A vector is LANES lanes of 16 bytes, and nothing crosses a lane:
 *   load_lanes, store_lanes  each lane at its own address, `lane_stride` apart
 *   broadcast                loads the same 16 bytes into each lane
 *   store_past_cache         to an aligned address
 *   zip                      alternates elements of `width` bytes from two vectors
 *   pick                     takes the bytes that `indices` name, and zero for a negative one
 *
 * A level whose vector is a cache line also has `window`, which does cross lanes. */
#ifndef MXSTORE_VECTOR_H
#define MXSTORE_VECTOR_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __SSE2__
#include <immintrin.h>
#endif

#ifndef LANES
#if defined(__AVX512BW__)
#define LANES 4
#elif defined(__AVX2__)
#define LANES 2
#else
#define LANES 1
#endif
#endif

#define VECTOR (16 * LANES)
#define LINE 64
#define INLINE static inline __attribute__((always_inline))

typedef int8_t vector __attribute__((vector_size(VECTOR)));

INLINE vector load(const char *src) {
    vector value;
    memcpy(&value, src, VECTOR);
    return value;
}

INLINE void store(char *dst, vector value) { memcpy(dst, &value, VECTOR); }

#if LANES == 4
#include "avx512.h"
#elif LANES == 2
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
