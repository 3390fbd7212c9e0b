/* Transposes that go through the cache with no stage, for levels whose vector is a whole line.
 *
 * A square takes a line from each of its source rows, and gives one to each of its destination
 * rows. Every line is loaded or stored at one go, so it does not matter if they share a set of the
 * cache. The squares follow each other along the destination's rows. */

enum { SQUARES_AHEAD = 2 };

INLINE void load_square(vector *square, const char *src, ptrdiff_t src_stride, ptrdiff_t width) {
    for (ptrdiff_t i = 0; i < LINE / width; i++) square[i] = load(src + i * src_stride);
}

INLINE void transpose_squares(char *dst, const ptrdiff_t *places, const char *src,
                              ptrdiff_t src_stride, ptrdiff_t rows, ptrdiff_t columns,
                              ptrdiff_t width) {
    const ptrdiff_t tall = 16 / width, side = LINE / width;
    const ptrdiff_t span = (columns + side - 1) / side * side;
    for (ptrdiff_t next_row = 0; next_row < rows; next_row += side) {
        const ptrdiff_t row = stepped_back(next_row, side, rows);
        for (ptrdiff_t next_column = 0; next_column < columns; next_column += side) {
            const ptrdiff_t column = stepped_back(next_column, side, columns);
            const int wraps = next_column + SQUARES_AHEAD * side >= span;
            const ptrdiff_t later_column = next_column + SQUARES_AHEAD * side - wraps * span;
            const ptrdiff_t later_row = stepped_back(next_row + wraps * side, side, rows);
            /* These name the ends of lines, whose starts came with the square before. */
            const uintptr_t read = (uintptr_t)src + (uintptr_t)(later_row * width + LINE - 1);
            const uintptr_t written = (uintptr_t)dst + (uintptr_t)(later_column * width + LINE - 1);
            vector square[LINE], lines[16];
            load_square(square, src + column * src_stride + row * width, src_stride, width);
            for (ptrdiff_t tile = 0; tile < side; tile += tall) {
                transpose_tile((char *)lines, LINE, (char *)square + tile * width, LINE, width, 0);
#pragma GCC unroll 16
                for (ptrdiff_t i = 0; i < tall; i++) {
                    const ptrdiff_t ahead = (later_column + tile + i) * src_stride;
                    __builtin_prefetch((char *)(read + (uintptr_t)ahead), 0, 2);
                    __builtin_prefetch((char *)(written + places[later_row + tile + i]), 0, 2);
                    store(dst + places[row + tile + i] + column * width, lines[i]);
                }
            }
        }
    }
}

#define SQUARES_KERNEL(width)                                                                \
    static void squares_##width(char *dst, const ptrdiff_t *places, const char *src,         \
                                ptrdiff_t src_stride, size_t rows, size_t columns) {         \
        if (rows >= LINE / width && columns >= LINE / width) {                               \
            return transpose_squares(dst, places, src, src_stride, rows, columns, width);    \
        }                                                                                    \
        for (size_t row = 0; row < rows; row++) {                                            \
            pieces(dst + places[row], width, src + row * width, src_stride, columns, width); \
        }                                                                                    \
    }

SQUARES_KERNEL(1)
SQUARES_KERNEL(2)
SQUARES_KERNEL(4)
SQUARES_KERNEL(8)
SQUARES_KERNEL(16)
