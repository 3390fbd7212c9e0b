/* Reductions of a matrix's rows or columns, with the roundings that NumPy's loops make. Which NaN
 * or zero comes out depends on NumPy's very instructions, so such results are left to it. */

#define INFINITY_32 0x7F800000
#define INFINITY_64 0x7FF0000000000000

#define AT(Type, address, index)                                           \
    ({                                                                     \
        Type loaded;                                                       \
        memcpy(&loaded, (address) + (index) * sizeof(Type), sizeof(Type)); \
        loaded;                                                            \
    })

enum { PAIRWISE_BLOCK = 128, SUM_AHEAD = 2048 };

/* NumPy halves a run until the blocks are short, and keeps eight partial sums in a block. */
#define PAIRWISE_SUM(name, Float)                                                                \
    INLINE Float sum_block_##name(const char *src, size_t count) {                               \
        typedef Float Eight __attribute__((vector_size(8 * sizeof(Float))));                     \
        Float sum = -0.0;                                                                        \
        size_t done = 0;                                                                         \
        if (count >= 8) {                                                                        \
            Eight parts = AT(Eight, src, 0);                                                     \
            for (done = 8; done + 8 <= count; done += 8) {                                       \
                __builtin_prefetch((char *)((uintptr_t)src + done * sizeof(Float) + SUM_AHEAD)); \
                parts += AT(Eight, src, done / 8);                                               \
            }                                                                                    \
            sum = ((parts[0] + parts[1]) + (parts[2] + parts[3])) +                              \
                  ((parts[4] + parts[5]) + (parts[6] + parts[7]));                               \
        }                                                                                        \
        for (; done < count; done++) sum += AT(Float, src, done);                                \
        return sum;                                                                              \
    }                                                                                            \
    static Float sum_halves_##name(const char *src, size_t count) {                              \
        const size_t half = count / 2 / 8 * 8;                                                   \
        const char *rest = src + half * sizeof(Float);                                           \
        if (count - half <= PAIRWISE_BLOCK) {                                                    \
            return sum_block_##name(src, half) + sum_block_##name(rest, count - half);           \
        }                                                                                        \
        Float first = half <= PAIRWISE_BLOCK ? sum_block_##name(src, half)                       \
                                             : sum_halves_##name(src, half);                     \
        return first != first ? first : first + sum_halves_##name(rest, count - half);           \
    }                                                                                            \
    static size_t sum_rows_##name(char *dst, const char *src, ptrdiff_t stride, size_t rows,     \
                                  size_t columns) {                                              \
        for (size_t row = 0; row < rows; row++) {                                                \
            const char *items = src + (ptrdiff_t)row * stride;                                   \
            Float sum = columns <= PAIRWISE_BLOCK ? sum_block_##name(items, columns)             \
                                                  : sum_halves_##name(items, columns);           \
            sum += AT(Float, dst, row);                                                          \
            if (sum != sum) return row;                                                          \
            memcpy(dst + row * sizeof sum, &sum, sizeof sum);                                    \
        }                                                                                        \
        return rows;                                                                             \
    }
PAIRWISE_SUM(FLOAT32, float)
PAIRWISE_SUM(FLOAT64, double)

static size_t sum_rows_BOOL(char *dst, const char *src, ptrdiff_t stride, size_t rows,
                            size_t columns) {
    for (size_t row = 0; row < rows; row++) {
        const char *items = src + (ptrdiff_t)row * stride;
        int64_t sum = AT(int64_t, dst, row);
        size_t done = 0;
        while (done + VECTOR <= columns) { /* Narrow sums are the fastest. */
            vector parts = {0};
            for (int i = 0; i < INT8_MAX && done + VECTOR <= columns; i++, done += VECTOR) {
                parts -= load(items + done) != 0;
            }
            uint16_t part = 0;
            for (size_t i = 0; i < VECTOR; i++) part += (uint8_t)parts[i];
            sum += part;
        }
        uint8_t rest = 0;
        for (; done < columns; done++) rest += items[done] != 0;
        sum += rest;
        memcpy(dst + row * sizeof sum, &sum, sizeof sum);
    }
    return rows;
}

/* Floats are compared as integers, which raises no flag. With the magnitudes of the negative ones
 * flipped, they are in order, and the NaNs lie beyond the infinities. */
#define EXTREMES(name, Bits, most, infinity)                                                 \
    INLINE Bits in_order_##name(Bits bits) { return bits < 0 ? bits ^ most : bits; }         \
    INLINE size_t extremes_##name(char *dst, const char *src, ptrdiff_t stride, size_t rows, \
                                  size_t columns, int highest) {                             \
        for (size_t row = 0; row < rows; row++) {                                            \
            const char *items = src + (ptrdiff_t)row * stride;                               \
            Bits low = infinity, high = ~infinity;                                           \
            for (size_t i = 0; i < columns; i++) {                                           \
                Bits key = in_order_##name(AT(Bits, items, i));                              \
                low = key < low ? key : low;                                                 \
                high = key > high ? key : high;                                              \
            }                                                                                \
            Bits found = in_order_##name(highest ? high : low);                              \
            /* A subnormal counts as a zero, as it does in one of the processor's modes. */  \
            if (high > infinity || low < ~infinity || (found & infinity) == 0) return row;   \
            memcpy(dst + row * sizeof found, &found, sizeof found);                          \
        }                                                                                    \
        return rows;                                                                         \
    }                                                                                        \
    static size_t max_rows_##name(char *dst, const char *src, ptrdiff_t stride, size_t rows, \
                                  size_t columns) {                                          \
        return extremes_##name(dst, src, stride, rows, columns, 1);                          \
    }                                                                                        \
    static size_t min_rows_##name(char *dst, const char *src, ptrdiff_t stride, size_t rows, \
                                  size_t columns) {                                          \
        return extremes_##name(dst, src, stride, rows, columns, 0);                          \
    }
EXTREMES(FLOAT32, int32_t, INT32_MAX, INFINITY_32)
EXTREMES(FLOAT64, int64_t, INT64_MAX, INFINITY_64)

#define FIND_NAN(name, Bits, most, infinity)                      \
    static int has_nan_##name(const char *src, size_t count) {    \
        Bits beyond = 0;                                          \
        for (size_t i = 0; i < count; i++) {                      \
            beyond |= (Bits)infinity - (AT(Bits, src, i) & most); \
        }                                                         \
        return beyond < 0;                                        \
    }
FIND_NAN(FLOAT16, int16_t, INT16_MAX, 0x7C00)
FIND_NAN(FLOAT32, int32_t, INT32_MAX, INFINITY_32)
FIND_NAN(FLOAT64, int64_t, INT64_MAX, INFINITY_64)

enum { ROWS_AT_ONCE = 4, COLUMNS_AHEAD = 4096 };

/* The processor does not see short rows that are read side by side as a stream. */
INLINE void prefetch_rows(const char *src, ptrdiff_t stride, size_t nbytes) {
    if (nbytes < LINE / 2 || nbytes > COLUMNS_AHEAD) return;
    const size_t ahead = ROWS_AT_ONCE + (COLUMNS_AHEAD / 2 >> (63 - __builtin_clzll(nbytes)));
    for (size_t row = ahead; row < ahead + ROWS_AT_ONCE; row++) {
        for (size_t line = 0; line < nbytes; line += LINE) {
            __builtin_prefetch((char *)((uintptr_t)src + row * (uintptr_t)stride + line));
        }
    }
}

#define ITEM(Item, row) AT(Item, items + (row) * stride, i)
#define TRUTH(Item, row) (uint8_t)(ITEM(Item, row) != 0)
#define SUM_COLUMNS(name, Item, Total, one, four)                                         \
    static void sum_columns_##name(char *restrict dst, const char *src, ptrdiff_t stride, \
                                   size_t rows, size_t columns) {                         \
        size_t row = 0;                                                                   \
        for (; row + ROWS_AT_ONCE <= rows; row += ROWS_AT_ONCE) {                         \
            const char *items = src + (ptrdiff_t)row * stride;                            \
            prefetch_rows(items, stride, columns * sizeof(Item));                         \
            for (size_t i = 0; i < columns; i++) {                                        \
                Total sum = AT(Total, dst, i) + four;                                     \
                memcpy(dst + i * sizeof sum, &sum, sizeof sum);                           \
            }                                                                             \
        }                                                                                 \
        for (; row < rows; row++) {                                                       \
            const char *items = src + (ptrdiff_t)row * stride;                            \
            for (size_t i = 0; i < columns; i++) {                                        \
                Total sum = AT(Total, dst, i) + one;                                      \
                memcpy(dst + i * sizeof sum, &sum, sizeof sum);                           \
            }                                                                             \
        }                                                                                 \
    }
#define IN_TURN(Item) ITEM(Item, 0) + ITEM(Item, 1) + ITEM(Item, 2) + ITEM(Item, 3)
SUM_COLUMNS(FLOAT32, float, float, ITEM(float, 0), IN_TURN(float))
SUM_COLUMNS(FLOAT64, double, double, ITEM(double, 0), IN_TURN(double))
SUM_COLUMNS(widened, float, double, ITEM(float, 0), IN_TURN(float))
SUM_COLUMNS(BOOL, char, int64_t, TRUTH(char, 0),
            (uint8_t)(TRUTH(char, 0) + TRUTH(char, 1) + TRUTH(char, 2) + TRUTH(char, 3)))
