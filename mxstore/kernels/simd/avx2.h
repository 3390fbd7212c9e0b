/* vector.h's operations with AVX2 and F16C. */

INLINE words load_lanes(const char *src, ptrdiff_t lane_stride) {
    __m256i low = _mm256_castsi128_si256(_mm_loadu_si128((const __m128i *)src));
    __m128i high = _mm_loadu_si128((const __m128i *)(src + lane_stride));
    return (words)_mm256_inserti128_si256(low, high, 1);
}

INLINE void store_past_cache(char *aligned, words value) {
    _mm256_stream_si256((__m256i *)aligned, (__m256i)value);
}

INLINE void zip(words first, words second, size_t width, words *low, words *high) {
    __m256i a = (__m256i)first, b = (__m256i)second;
    *low = (words)(width == 1   ? _mm256_unpacklo_epi8(a, b)
                   : width == 2 ? _mm256_unpacklo_epi16(a, b)
                   : width == 4 ? _mm256_unpacklo_epi32(a, b)
                                : _mm256_unpacklo_epi64(a, b));
    *high = (words)(width == 1   ? _mm256_unpackhi_epi8(a, b)
                    : width == 2 ? _mm256_unpackhi_epi16(a, b)
                    : width == 4 ? _mm256_unpackhi_epi32(a, b)
                                 : _mm256_unpackhi_epi64(a, b));
}

INLINE words load_halves(const char *src) {
    return (words)_mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i *)src));
}

INLINE void store_halves(char *dst, words value) {
    __m128i low = _mm256_castsi256_si128((__m256i)value);
    __m128i high = _mm256_extracti128_si256((__m256i)value, 1);
    _mm_storeu_si128((__m128i *)dst, _mm_packus_epi32(low, high));
}

INLINE words load_float16(const char *src) {
    return (words)_mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)src));
}

INLINE void store_float16(char *dst, words value) {
    _mm_storeu_si128((__m128i *)dst, _mm256_cvtps_ph((__m256)value, _MM_FROUND_TO_NEAREST_INT));
}
