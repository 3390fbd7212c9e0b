/* The kernels. setup.py compiles this file once per instruction set, and names it in MX_LEVEL. */
#include "kernels.h"
#include "vector.h"

#define LINE 64

/* Layout changes */

INLINE void copy_strided(char *dst, ptrdiff_t dst_step, const char *src, ptrdiff_t src_step,
                         size_t count, size_t width) {
#pragma GCC unroll 4
    for (size_t i = 0; i < count; i++, dst += dst_step, src += src_step) memcpy(dst, src, width);
}

/* Writes `side` rows of one vector, where a lane holds `side` elements. Each lane is loaded from
 * its own source row, so no element has to cross a lane. */
INLINE void transpose_tile(char *dst, ptrdiff_t dst_stride, const char *src, ptrdiff_t src_stride,
                           size_t width) {
    const ptrdiff_t side = 16 / (ptrdiff_t)width;
    words rows[16], zipped[16];
#pragma GCC unroll 16
    for (ptrdiff_t i = 0; i < side; i++) rows[i] = load_lanes(src + i * src_stride, side * src_stride);
#pragma GCC unroll 4
    for (int round = 0; round < __builtin_ctzl((size_t)side); round++) {
#pragma GCC unroll 8
        for (ptrdiff_t i = 0; i < side / 2; i++) {
            zip(rows[i], rows[i + side / 2], width, &zipped[2 * i], &zipped[2 * i + 1]);
        }
#pragma GCC unroll 16
        for (ptrdiff_t i = 0; i < side; i++) rows[i] = zipped[i];
    }
#pragma GCC unroll 16
    for (ptrdiff_t i = 0; i < side; i++) store(dst + i * dst_stride, rows[i]);
}

INLINE void transpose(char *dst, ptrdiff_t dst_stride, const char *src, ptrdiff_t src_stride,
                      ptrdiff_t rows, ptrdiff_t columns, ptrdiff_t width) {
    const ptrdiff_t tall = 16 / width, wide = VECTOR / width;
    if (rows < tall || columns < wide) {
        if (rows <= columns) {
            for (ptrdiff_t row = 0; row < rows; row++) {
                copy_strided(dst + row * dst_stride, width, src + row * width, src_stride, columns,
                             width);
            }
        } else {
            for (ptrdiff_t column = 0; column < columns; column++) {
                copy_strided(dst + column * width, dst_stride, src + column * src_stride, width,
                             rows, width);
            }
        }
        return;
    }
    /* At a ragged edge the last tile steps back, and writes some elements twice. */
    for (ptrdiff_t next_column = 0; next_column < columns; next_column += wide) {
        ptrdiff_t column = next_column + wide <= columns ? next_column : columns - wide;
        const char *source = src + column * src_stride;
        for (ptrdiff_t next_row = 0; next_row < rows; next_row += tall) {
            ptrdiff_t row = next_row + tall <= rows ? next_row : rows - tall;
            /* The runs are too short for the hardware to see, so ask for the next strip's lines,
             * an even share with each tile. */
            uintptr_t ahead = (uintptr_t)source + (uintptr_t)(wide * src_stride) +
                              (uintptr_t)(next_row * width / LINE * LINE);
            for (ptrdiff_t i = next_row / tall % 4; i < wide; i += 4) {
                __builtin_prefetch((const char *)(ahead + (uintptr_t)(i * src_stride)), 0, 2);
            }
            transpose_tile(dst + row * dst_stride + column * width, dst_stride,
                           source + row * width, src_stride, width);
        }
    }
}

#define LAYOUT_KERNELS(width)                                                                    \
    static void strided_##width(char *dst, ptrdiff_t dst_step, const char *src,                  \
                                ptrdiff_t src_step, size_t count) {                              \
        copy_strided(dst, dst_step, src, src_step, count, width);                                \
    }                                                                                            \
    static void transpose_##width(char *dst, ptrdiff_t dst_stride, const char *src,              \
                                  ptrdiff_t src_stride, size_t rows, size_t columns) {           \
        transpose(dst, dst_stride, src, src_stride, (ptrdiff_t)rows, (ptrdiff_t)columns, width); \
    }

LAYOUT_KERNELS(1)
LAYOUT_KERNELS(2)
LAYOUT_KERNELS(4)
LAYOUT_KERNELS(8)
LAYOUT_KERNELS(16)

/* Only whole cache lines are streamed: a partial one would be read back from memory. */
static void stream(char *dst, const char *src, size_t nbytes) {
    size_t done = -(uintptr_t)dst & (LINE - 1);
    if (done > nbytes) done = nbytes;
    if (done) memcpy(dst, src, done);
    for (; done + LINE <= nbytes; done += LINE) {
        for (size_t i = 0; i < LINE; i += VECTOR) {
            store_past_cache(dst + done + i, load(src + done + i));
        }
    }
    if (done < nbytes) memcpy(dst + done, src + done, nbytes - done);
}

/* Casts go through float32, which holds each of the other types exactly. */

INLINE words load_as_float32(const char *src, int type) {
    if (type == MX_FLOAT16) return load_float16(src);
    return type == MX_BFLOAT16 ? load_halves(src) << 16 : load(src);
}

INLINE void store_from_float32(char *dst, words value, int type) {
    if (type == MX_FLOAT16) {
        store_float16(dst, value);
    } else if (type == MX_BFLOAT16) {
        signed_words is_nan = (signed_words)(value & 0x7FFFFFFF) > 0x7F800000;
        words to_nearest_even = value + 0x7FFF + (value >> 16 & 1);
        store_halves(dst, choose(is_nan, value | 0x00400000, to_nearest_even) >> 16);
    } else {
        store(dst, value);
    }
}

INLINE void cast(char *dst, const char *src, size_t count, int from, int to) {
    const size_t src_width = from == MX_FLOAT32 ? 4 : 2, dst_width = to == MX_FLOAT32 ? 4 : 2;
    size_t done = 0;
#pragma GCC unroll 2
    for (; done + WORDS <= count; done += WORDS) {
        store_from_float32(dst + done * dst_width, load_as_float32(src + done * src_width, from), to);
    }
    if (done < count) {
        char padded[VECTOR] = {0};
        memcpy(padded, src + done * src_width, (count - done) * src_width);
        store_from_float32(padded, load_as_float32(padded, from), to);
        memcpy(dst + done * dst_width, padded, (count - done) * dst_width);
    }
}

#define CAST_KERNEL(from, to)                                              \
    static void from##_to_##to(char *dst, const char *src, size_t count) { \
        cast(dst, src, count, MX_##from, MX_##to);                         \
    }

CAST_KERNEL(FLOAT32, FLOAT16)
CAST_KERNEL(FLOAT32, BFLOAT16)
CAST_KERNEL(FLOAT16, FLOAT32)
CAST_KERNEL(FLOAT16, BFLOAT16)
CAST_KERNEL(BFLOAT16, FLOAT32)
CAST_KERNEL(BFLOAT16, FLOAT16)

#define TABLE(level) TABLE_NAMED(level)
#define TABLE_NAMED(level)                                                             \
    const mx_kernels mx_kernels_##level = {                                            \
        .name = #level,                                                                \
        .strided = {strided_1, strided_2, strided_4, strided_8, strided_16},           \
        .transpose = {transpose_1, transpose_2, transpose_4, transpose_8, transpose_16}, \
        .cast = {{NULL, FLOAT32_to_FLOAT16, FLOAT32_to_BFLOAT16},                      \
                 {FLOAT16_to_FLOAT32, NULL, FLOAT16_to_BFLOAT16},                      \
                 {BFLOAT16_to_FLOAT32, BFLOAT16_to_FLOAT16, NULL}},                    \
        .stream = stream,                                                              \
        .fence = fence,                                                                \
    };

TABLE(MX_LEVEL)
