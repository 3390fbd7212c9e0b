/* Two-dimensional transposes, tile by tile. */

/* At a ragged edge the last tile steps back, and writes some elements twice. */
INLINE ptrdiff_t stepped_back(ptrdiff_t first, ptrdiff_t side, ptrdiff_t length) {
    return first + side <= length ? first : length - side;
}

/* Writes `side` rows, where a lane holds `side` elements. Each lane is loaded from its own source
 * row, so no element has to cross a lane. A `narrow` tile uses one lane. */
INLINE void transpose_tile(char *dst, ptrdiff_t dst_stride, const char *src, ptrdiff_t src_stride,
                           ptrdiff_t width, int narrow) {
    const ptrdiff_t side = 16 / width;
    vector rows[16], zipped[16];
#pragma GCC unroll 16
    for (ptrdiff_t i = 0; i < side; i++) {
        rows[i] = load_lanes(src + i * src_stride, narrow ? 0 : side * src_stride);
    }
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
    for (ptrdiff_t i = 0; i < side; i++) {
        vector row = rows[i];
        memcpy(dst + i * dst_stride, &row, narrow ? 16 : VECTOR);
    }
}

/* Tiles go `abreast` so that each line is written whole, where that does not keep too many source
 * rows open. */
INLINE void transpose_tiles(char *dst, ptrdiff_t dst_stride, const char *src, ptrdiff_t src_stride,
                            ptrdiff_t rows, ptrdiff_t columns, ptrdiff_t width, int narrow,
                            ptrdiff_t abreast) {
    const ptrdiff_t tall = 16 / width, tile = (narrow ? 16 : VECTOR) / width, wide = abreast * tile;
    const int prefetches = rows * columns * width > MX_SMALL_PLANE;
    const ptrdiff_t span = (rows * width + LINE - 1) / LINE * LINE, half = span / 2 / LINE * LINE;
    for (ptrdiff_t next_column = 0; next_column < columns; next_column += wide) {
        ptrdiff_t column = stepped_back(next_column, wide, columns);
        const char *source = src + column * src_stride;
        for (ptrdiff_t next_row = 0; next_row < rows; next_row += tall) {
            ptrdiff_t row = stepped_back(next_row, tall, rows);
            /* The runs are too short for the hardware to see, so ask for the next strip's lines,
             * an even share with each tile. Half a row further on, because with a power-of-two
             * stride those straight ahead would push out the lines that are being read. */
            ptrdiff_t along = next_row * width / LINE * LINE + half;
            ptrdiff_t wraps = along >= span;
            uintptr_t ahead = (uintptr_t)source + (uintptr_t)((wide << wraps) * src_stride) +
                              (uintptr_t)(along - wraps * span);
            for (ptrdiff_t i = next_row / tall % 4; prefetches && i < wide; i += 4) {
                __builtin_prefetch((const char *)(ahead + (uintptr_t)(i * src_stride)), 0, 2);
            }
            for (ptrdiff_t i = 0; i < wide; i += tile) {
                transpose_tile(dst + row * dst_stride + (column + i) * width, dst_stride,
                               source + i * src_stride + row * width, src_stride, width, narrow);
            }
        }
    }
}

/* Pixels that run backwards, as in a mirrored image, go through short planes that are turned.
 * These two are not inlined, or every transpose would have those on what may be a small stack. */
enum { MIRRORED_BYTES = 4096, MIRRORED_MIN = 64 };

__attribute__((noinline))
static void split_mirrored(mx_transpose_kernel forwards, char *dst, ptrdiff_t plane_stride,
                           const char *src, ptrdiff_t pixel_stride, ptrdiff_t channels,
                           ptrdiff_t pixels, ptrdiff_t width) {
    char planes[MIRRORED_BYTES];
    const ptrdiff_t plane = MIRRORED_BYTES / channels / LINE * LINE;
    for (ptrdiff_t done = 0, count; done < pixels; done += count) {
        count = pixels - done < plane / width ? pixels - done : plane / width;
        forwards(planes, plane, src + (done + count - 1) * pixel_stride, -pixel_stride, channels,
                 count);
        for (ptrdiff_t channel = 0; channel < channels; channel++) {
            pieces(dst + channel * plane_stride + done * width, width,
                   planes + channel * plane + (count - 1) * width, -width, count, width);
        }
    }
}

__attribute__((noinline))
static void join_mirrored(mx_transpose_kernel forwards, char *dst, ptrdiff_t pixel_stride,
                          const char *src, ptrdiff_t plane_stride, ptrdiff_t pixels,
                          ptrdiff_t channels, ptrdiff_t width) {
    char planes[MIRRORED_BYTES];
    const ptrdiff_t plane = MIRRORED_BYTES / channels / LINE * LINE;
    for (ptrdiff_t done = 0, count; done < pixels; done += count) {
        count = pixels - done < plane / width ? pixels - done : plane / width;
        const ptrdiff_t last = done + count - 1;
        for (ptrdiff_t channel = 0; channel < channels; channel++) {
            pieces(planes + channel * plane, width, src + channel * plane_stride + last * width,
                   -width, count, width);
        }
        forwards(dst + last * pixel_stride, -pixel_stride, planes, plane, count, channels);
    }
}

/* `self` is this function at this width. */
INLINE void transpose(mx_transpose_kernel self, char *dst, ptrdiff_t dst_stride, const char *src,
                      ptrdiff_t src_stride, ptrdiff_t rows, ptrdiff_t columns, ptrdiff_t width) {
    const ptrdiff_t side = 16 / width, few = side > 8 ? side : 8;
    ptrdiff_t done;
    /* Wider elements are moved as fast one by one. */
    if (width < 4 && rows < side && columns >= MIRRORED_MIN && src_stride < 0 &&
        -src_stride <= few * width) {
        return split_mirrored(self, dst, dst_stride, src, src_stride, rows, columns, width);
    }
    if (width < 4 && columns < side && rows >= MIRRORED_MIN && dst_stride == -columns * width) {
        return join_mirrored(self, dst, dst_stride, src, src_stride, rows, columns, width);
    }
    if (rows < few && src_stride >= rows * width && src_stride <= few * width &&
        src_stride % width == 0) {
        /* The last pixel's unwanted channels may not exist. */
        ptrdiff_t count = src_stride / width, pixels = columns - (count > rows);
        done = shuffle_channels(dst, src, dst_stride, pixels, count, rows, width, 1);
        dst += done * width, src += done * src_stride, columns -= done;
    } else if (columns < few && dst_stride == columns * width) {
        done = shuffle_channels(dst, src, src_stride, rows, columns, columns, width, 0);
        dst += done * dst_stride, src += done * width, rows -= done;
    }
    if (VECTOR < LINE && width >= 8 && rows >= side && columns * width >= 4 * LINE) {
        transpose_tiles(dst, dst_stride, src, src_stride, rows, columns, width, 0, LINE / VECTOR);
    } else if (rows >= side && columns >= LANES * side) {
        transpose_tiles(dst, dst_stride, src, src_stride, rows, columns, width, 0, 1);
    } else if (LANES > 1 && rows >= side && columns >= side) {
        transpose_tiles(dst, dst_stride, src, src_stride, rows, columns, width, 1, 1);
    } else if (rows <= columns) {
        for (ptrdiff_t row = 0; row < rows; row++) {
            copy_elements(dst + row * dst_stride, width, src + row * width, src_stride, columns,
                          width);
        }
    } else {
        for (ptrdiff_t column = 0; column < columns; column++) {
            copy_elements(dst + column * width, dst_stride, src + column * src_stride, width, rows,
                          width);
        }
    }
}

/* Three-byte pixels are spread to four, transposed, and squeezed again. A lane has four bytes more
 * than its pixels. So the last tiles of a source row are loaded from four bytes earlier, and the
 * last two columns are left to plain moves. At a ragged edge a tile steps back. */
static void transpose_pixels(char *dst, ptrdiff_t dst_stride, const char *src, ptrdiff_t src_stride,
                             size_t rows, size_t columns) {
    ptrdiff_t tiled = 0;
#ifndef NO_PICK
    static const char spread[16] = {0, 1, 2, 0, 3, 4, 5, 0, 6, 7, 8, 0, 9, 10, 11, 0};
    static const char squeeze[16] = {0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 0, 0, 0, 0};
    const vector squeezing = broadcast(squeeze);
    const ptrdiff_t height = (ptrdiff_t)rows, wide = 4 * LANES;
    if (height >= 6 && (ptrdiff_t)columns >= wide + 2) tiled = (ptrdiff_t)columns - 2;
    for (ptrdiff_t next_row = 0; tiled != 0 && next_row < height; next_row += 4) {
        const ptrdiff_t row = stepped_back(next_row, 4, height);
        const int8_t back = row + 6 > height ? 4 : 0;
        const vector spreading = broadcast(spread) + back;
        for (ptrdiff_t next_column = 0; next_column < tiled; next_column += wide) {
            const ptrdiff_t column = stepped_back(next_column, wide, tiled);
            vector tile[4], zipped[4];
            /* Four tiles in turn read a line, and each asks for a quarter of the lines after it. */
            const uintptr_t read = (uintptr_t)(src + column * src_stride + 3 * row) + 2 * LINE;
            for (ptrdiff_t i = next_row / 4 % 4; i < wide; i += 4) {
                __builtin_prefetch((char *)(read + (uintptr_t)(i * src_stride)), 0, 2);
            }
            for (ptrdiff_t i = 0; i < 4; i++) {
                const uintptr_t later = (uintptr_t)((row + 4 + i) * dst_stride + 3 * column);
                __builtin_prefetch((char *)((uintptr_t)dst + later), 0, 2);
                const char *from = src + (column + i) * src_stride + 3 * row - back;
                tile[i] = pick(load_lanes(from, 4 * src_stride), spreading);
            }
            zip(tile[0], tile[2], 4, &zipped[0], &zipped[1]);
            zip(tile[1], tile[3], 4, &zipped[2], &zipped[3]);
            zip(zipped[0], zipped[2], 4, &tile[0], &tile[1]);
            zip(zipped[1], zipped[3], 4, &tile[2], &tile[3]);
            for (ptrdiff_t i = 0; i < 4; i++) {
                store_lanes(dst + (row + i) * dst_stride + 3 * column, 12, pick(tile[i], squeezing));
            }
        }
    }
#endif
    for (ptrdiff_t row = 0; row < (ptrdiff_t)rows; row++) {
        copy_ends(dst + row * dst_stride + 3 * tiled, 3, src + tiled * src_stride + 3 * row,
                  src_stride, columns - tiled, 3, 2);
    }
}

#define TRANSPOSE_KERNEL(width)                                                                  \
    static void transpose_##width(char *dst, ptrdiff_t dst_stride, const char *src,              \
                                  ptrdiff_t src_stride, size_t rows, size_t columns) {           \
        transpose(transpose_##width, dst, dst_stride, src, src_stride, (ptrdiff_t)rows,          \
                  (ptrdiff_t)columns, width);                                                    \
    }

TRANSPOSE_KERNEL(1)
TRANSPOSE_KERNEL(2)
TRANSPOSE_KERNEL(4)
TRANSPOSE_KERNEL(8)
TRANSPOSE_KERNEL(16)
