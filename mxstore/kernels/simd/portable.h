/* vector.h's operations in the compiler's own 16-byte vectors. */

typedef uint8_t lane8 __attribute__((vector_size(16)));
typedef uint16_t lane16 __attribute__((vector_size(16)));
typedef uint64_t lane64 __attribute__((vector_size(16)));
typedef uint16_t halves __attribute__((vector_size(8)));

#ifdef __clang__
#define SHUFFLE(type, a, b, ...) (words) __builtin_shufflevector((type)a, (type)b, __VA_ARGS__)
#else
#define SHUFFLE(type, a, b, ...) (words) __builtin_shuffle((type)a, (type)b, (type){__VA_ARGS__})
#endif

INLINE words load_lanes(const char *src, ptrdiff_t lane_stride) {
    (void)lane_stride;
    return load(src);
}

INLINE void store_past_cache(char *aligned, words value) {
#ifdef __SSE2__
    _mm_stream_si128((__m128i *)aligned, (__m128i)value);
#else
    store(aligned, value);
#endif
}

INLINE void zip(words a, words b, size_t width, words *low, words *high) {
    if (width == 1) {
        *low = SHUFFLE(lane8, a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
        *high = SHUFFLE(lane8, a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
    } else if (width == 2) {
        *low = SHUFFLE(lane16, a, b, 0, 8, 1, 9, 2, 10, 3, 11);
        *high = SHUFFLE(lane16, a, b, 4, 12, 5, 13, 6, 14, 7, 15);
    } else if (width == 4) {
        *low = SHUFFLE(words, a, b, 0, 4, 1, 5);
        *high = SHUFFLE(words, a, b, 2, 6, 3, 7);
    } else {
        *low = SHUFFLE(lane64, a, b, 0, 2);
        *high = SHUFFLE(lane64, a, b, 1, 3);
    }
}

INLINE words load_halves(const char *src) {
    halves value;
    memcpy(&value, src, sizeof value);
    return __builtin_convertvector(value, words);
}

INLINE void store_halves(char *dst, words value) {
    halves narrow = __builtin_convertvector(value, halves);
    memcpy(dst, &narrow, sizeof narrow);
}

/* No float32 subnormal enters the arithmetic of these two, so flush-to-zero changes nothing. */

INLINE words load_float16(const char *src) {
    words half = load_halves(src);
    signed_words magnitude = (signed_words)(half & 0x7FFF);
    words normal = ((words)magnitude << 13) + ((127u - 15) << 23);
    words subnormal = (words)(__builtin_convertvector(magnitude, floats) * 0x1p-24f);
    words value = choose(magnitude < 0x400, subnormal, normal);
    return choose(magnitude >= 0x7C00, value | 0x7F800000, value) | (half & 0x8000) << 16;
}

INLINE void store_float16(char *dst, words value) {
    words magnitude = value & 0x7FFFFFFF;
    signed_words size = (signed_words)magnitude;
    words normal = (magnitude - ((127u - 15) << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13;
    /* At 0.5 a float32 steps by 2**-24, as float16 subnormals do: the addition does the rounding. */
    words subnormal = (words)((floats)magnitude + 0.5f) & 0x7FF;
    words half = choose(size < (127 - 14) << 23, subnormal, normal);
    half = choose(size >= (127 + 16) << 23, 0x7C00 | ((words)(size > 0x7F800000) & 0x200), half);
    store_halves(dst, half | (value >> 16 & 0x8000));
}
