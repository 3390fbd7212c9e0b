/* vector.h's operations with AVX-512. */

#define LANE(index) (__m128i *)(address + index * lane_stride)

INLINE vector load_lanes(const char *address, ptrdiff_t lane_stride) {
    __m512i value = _mm512_castsi128_si512(_mm_loadu_si128(LANE(0)));
    value = _mm512_inserti32x4(value, _mm_loadu_si128(LANE(1)), 1);
    value = _mm512_inserti32x4(value, _mm_loadu_si128(LANE(2)), 2);
    return (vector)_mm512_inserti32x4(value, _mm_loadu_si128(LANE(3)), 3);
}

INLINE vector broadcast(const char *address) {
    return (vector)_mm512_broadcast_i32x4(_mm_loadu_si128((__m128i *)address));
}

INLINE void store_lanes(char *address, ptrdiff_t lane_stride, vector value) {
    _mm_storeu_si128(LANE(0), _mm512_castsi512_si128((__m512i)value));
    _mm_storeu_si128(LANE(1), _mm512_extracti32x4_epi32((__m512i)value, 1));
    _mm_storeu_si128(LANE(2), _mm512_extracti32x4_epi32((__m512i)value, 2));
    _mm_storeu_si128(LANE(3), _mm512_extracti32x4_epi32((__m512i)value, 3));
}

INLINE void store_past_cache(char *aligned, vector value) {
    _mm512_stream_si512((__m512i *)aligned, (__m512i)value);
}

#define UNPACK(half, bits) (vector) _mm512_unpack##half##_epi##bits((__m512i)a, (__m512i)b)
#include "unpack.h"

INLINE vector pick(vector bytes, vector indices) {
    return (vector)_mm512_shuffle_epi8((__m512i)bytes, (__m512i)indices);
}

/* The last `count` bytes of `first`, fewer than 64, and then the start of `second`. */
INLINE vector window(vector first, vector second, size_t count) {
    const __m512i words = _mm512_set_epi32(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0);
    const __m512i later = _mm512_add_epi32(words, _mm512_set1_epi32(16 - (int)(count / 4)));
    const __m512i high = _mm512_permutex2var_epi32((__m512i)first, later, (__m512i)second);
    const __m512i earlier = _mm512_sub_epi32(later, _mm512_set1_epi32(1));
    const __m512i low = _mm512_permutex2var_epi32((__m512i)first, earlier, (__m512i)second);
    const int bits = (int)(count % 4 * 8);
    return (vector)_mm512_or_si512(_mm512_sllv_epi32(high, _mm512_set1_epi32(bits)),
                                   _mm512_srlv_epi32(low, _mm512_set1_epi32(32 - bits)));
}
