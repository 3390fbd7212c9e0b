/* Transposes that go straight past the cache, for levels whose vector is a whole line.
 *
 * A band is as many source rows as fill one line of the destination. It is read from end to end,
 * and gives each destination row a line. A row that does not start on a line has its bytes
 * `carried` from one band to the next, so that only its two ends are written through the cache. */

enum {
    BAND_LEAD = 256, /* Bytes of each source row that are asked for ahead. */
    ENDS_AHEAD = 16, /* Rows. A line that is only partly written has to be read first. */
};

/* LINED is any whole band of rows that all start on a line. LAST has what is left after the whole
 * bands: the carried bytes, and the last `rest` bytes of its own. */
enum band { LINED, FIRST, INNER, LAST };

/* `start` is where the band begins in this row. */
INLINE void put_line(char *start, ptrdiff_t dst_stride, vector line, char *carried, enum band band,
                     size_t rest) {
    const size_t before = (uintptr_t)start % LINE;
    const uintptr_t ahead = (uintptr_t)start + (uintptr_t)(ENDS_AHEAD * dst_stride);
    if (band == LINED || (band == FIRST && before == 0)) {
        store_past_cache(start, line);
    } else if (band == INNER) {
        store_past_cache(start - before, window(load(carried), line, before));
    } else if (band == FIRST) {
        __builtin_prefetch((const char *)ahead);
        memcpy(start, &line, LINE - before);
    } else {
        __builtin_prefetch((const char *)ahead);
        __builtin_prefetch((const char *)(ahead + rest));
        memcpy(start - before, carried + LINE - before, before);
        memcpy(start, (const char *)&line + LINE - rest, rest);
    }
    if (band == FIRST || band == INNER) store(carried, line);
}

/* Goes square by square. Each source line is loaded once, because at a power-of-two stride a
 * square's lines push each other out of the cache before its four tiles have read them. */
INLINE void stream_band(char *dst, ptrdiff_t dst_stride, const char *src, ptrdiff_t src_stride,
                        ptrdiff_t rows, ptrdiff_t width, char *carried, enum band band, size_t rest) {
    const ptrdiff_t tall = 16 / width, side = LINE / width, span = rows * width;
    for (ptrdiff_t done = 0; done < rows; done += side) {
        const ptrdiff_t first = stepped_back(done, side, rows);
        const ptrdiff_t along = done * width + BAND_LEAD;
        const uintptr_t ahead =
            (uintptr_t)src + (uintptr_t)(along < span ? along : along - span + side * src_stride);
        vector square[LINE], lines[16];
        load_square(square, src + first * width, src_stride, width);
        for (ptrdiff_t tile = 0; tile < side; tile += tall) {
            transpose_tile((char *)lines, LINE, (char *)square + tile * width, LINE, width, 0);
#pragma GCC unroll 16
            for (ptrdiff_t i = 0; i < tall; i++) {
                const ptrdiff_t row = first + tile + i;
                __builtin_prefetch((const char *)(ahead + (uintptr_t)((tile + i) * src_stride)), 0, 2);
                if (row < done) continue;
                put_line(dst + row * dst_stride, dst_stride, lines[i], carried + row * LINE, band, rest);
            }
        }
    }
}

INLINE void stream_bands(char *dst, ptrdiff_t dst_stride, const char *src, ptrdiff_t src_stride,
                         ptrdiff_t rows, ptrdiff_t columns, ptrdiff_t width, char *carried) {
    const ptrdiff_t side = LINE / width, rest = columns % side * width;
    const int lined = ((uintptr_t)dst | (uintptr_t)dst_stride) % LINE == 0;
    ptrdiff_t done = 0;
#define BAND(kind, column)                                                                   \
    stream_band(dst + done * width, dst_stride, src + (column) * src_stride, src_stride, rows, \
                width, carried, kind, (size_t)rest)
    for (; done + side <= columns; done += side) {
        if (lined) {
            BAND(LINED, done);
        } else if (done == 0) {
            BAND(FIRST, done);
        } else {
            BAND(INNER, done);
        }
    }
    if (!lined || rest != 0) BAND(LAST, columns - side);
#undef BAND
}

#define BANDS_KERNEL(width)                                                                       \
    static void bands_##width(char *dst, ptrdiff_t dst_stride, const char *src,                   \
                              ptrdiff_t src_stride, size_t rows, size_t columns, char *carried) { \
        if (rows < LINE / width || columns < LINE / width) {                                      \
            return transpose_##width(dst, dst_stride, src, src_stride, rows, columns);            \
        }                                                                                         \
        stream_bands(dst, dst_stride, src, src_stride, (ptrdiff_t)rows, (ptrdiff_t)columns,       \
                     width, carried);                                                             \
    }

BANDS_KERNEL(1)
BANDS_KERNEL(2)
BANDS_KERNEL(4)
BANDS_KERNEL(8)
BANDS_KERNEL(16)
