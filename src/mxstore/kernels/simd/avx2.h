/* vector.h's operations with AVX2. */

INLINE vector load_lanes(const char *src, ptrdiff_t lane_stride) {
    __m256i low = _mm256_castsi128_si256(_mm_loadu_si128((const __m128i *)src));
    __m128i high = _mm_loadu_si128((const __m128i *)(src + lane_stride));
    return (vector)_mm256_inserti128_si256(low, high, 1);
}

INLINE vector broadcast(const char *address) {
    return (vector)_mm256_broadcastsi128_si256(_mm_loadu_si128((__m128i *)address));
}

INLINE void store_lanes(char *dst, ptrdiff_t lane_stride, vector value) {
    _mm_storeu_si128((__m128i *)dst, _mm256_castsi256_si128((__m256i)value));
    _mm_storeu_si128((__m128i *)(dst + lane_stride), _mm256_extracti128_si256((__m256i)value, 1));
}

INLINE void store_past_cache(char *aligned, vector value) {
    _mm256_stream_si256((__m256i *)aligned, (__m256i)value);
}

#define UNPACK(half, bits) (vector) _mm256_unpack##half##_epi##bits((__m256i)a, (__m256i)b)
#include "unpack.h"

INLINE vector pick(vector bytes, vector indices) {
    return (vector)_mm256_shuffle_epi8((__m256i)bytes, (__m256i)indices);
}
