/* vector.h's operations in the compiler's own 16-byte vectors: SSE2 or NEON. */

#ifdef __aarch64__
#include <arm_neon.h>
#endif

typedef uint16_t lane16 __attribute__((vector_size(16)));
typedef uint32_t lane32 __attribute__((vector_size(16)));
typedef uint64_t lane64 __attribute__((vector_size(16)));

#ifdef __clang__
#define SHUFFLE(type, ...) (vector) __builtin_shufflevector((type)a, (type)b, __VA_ARGS__)
#else
#define SHUFFLE(type, ...) (vector) __builtin_shuffle((type)a, (type)b, (type){__VA_ARGS__})
#endif

INLINE vector load_lanes(const char *src, ptrdiff_t lane_stride) { return load(src); }

INLINE vector broadcast(const char *address) { return load(address); }

INLINE void store_lanes(char *dst, ptrdiff_t lane_stride, vector value) { store(dst, value); }

INLINE void store_past_cache(char *aligned, vector value) {
#ifdef __SSE2__
    _mm_stream_si128((__m128i *)aligned, (__m128i)value);
#else
    store(aligned, value);
#endif
}

INLINE void zip(vector a, vector b, size_t width, vector *low, vector *high) {
    if (width == 1) {
        *low = SHUFFLE(vector, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
        *high = SHUFFLE(vector, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
    } else if (width == 2) {
        *low = SHUFFLE(lane16, 0, 8, 1, 9, 2, 10, 3, 11);
        *high = SHUFFLE(lane16, 4, 12, 5, 13, 6, 14, 7, 15);
    } else if (width == 4) {
        *low = SHUFFLE(lane32, 0, 4, 1, 5);
        *high = SHUFFLE(lane32, 2, 6, 3, 7);
    } else {
        *low = SHUFFLE(lane64, 0, 2);
        *high = SHUFFLE(lane64, 1, 3);
    }
}

#ifdef __aarch64__
INLINE vector pick(vector bytes, vector indices) {
    return (vector)vqtbl1q_u8((uint8x16_t)bytes, (uint8x16_t)indices);
}
#else
#define NO_PICK /* SSE2 has no such instruction, and plain loops beat an imitation. */
#endif
