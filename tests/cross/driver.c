/* Runs the kernels of one level for a process of another architecture.
 *
 * Each request on standard input is a `struct request` and then the memory to work in, which goes
 * back on standard output once the kernel has run. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include "kernels.h"

extern const mx_kernels mx_kernels_tested;

enum {
    PIECES, TRANSPOSE, PIXELS, SWAP, CAST, ROUND_TO_ODD, AFFINE32, AFFINE64, STREAM, BANDS, SQUARES,
    SUM_ROWS, MAX_ROWS, MIN_ROWS, SUM_COLUMNS, HAS_NAN, CORRELATE, MOVING_MEAN
};

struct request {
    int64_t kernel, row, column;     /* Which member of the table, and its indices. */
    int64_t nbytes;                  /* Of the memory, which starts on a cache line. */
    int64_t dst, src, scale, offset; /* Places in the memory. */
    int64_t dst_stride, src_stride, first_count, second_count;
};

static void run(const mx_kernels *table, struct request call, char *memory) {
    char *dst = memory + call.dst;
    const char *src = memory + call.src, *scale = memory + call.scale;
    const char *offset = memory + call.offset;
    size_t count = call.first_count;
    switch (call.kernel) {
    case PIECES:
        return table->pieces(dst, call.dst_stride, src, call.src_stride, count, call.second_count);
    case TRANSPOSE:
        return table->transpose[call.row](dst, call.dst_stride, src, call.src_stride, count,
                                          call.second_count);
    case PIXELS:
        return table->transpose_pixels(dst, call.dst_stride, src, call.src_stride, count,
                                       call.second_count);
    case SWAP: return table->swap[call.row](dst, src, count);
    case CAST: return table->cast[call.row][call.column](dst, src, count);
    case ROUND_TO_ODD: return table->round_to_odd(dst, src, count);
    case AFFINE32: return table->affine32(dst, src, scale, offset, count);
    case AFFINE64: return table->affine64(dst, src, scale, offset, count);
    case STREAM: table->stream(dst, src, count); return table->fence();
    case BANDS: /* The scale's place is that of the carried lines. */
        table->bands[call.row](dst, call.dst_stride, src, call.src_stride, count, call.second_count,
                               memory + call.scale);
        return table->fence();
    case SQUARES: /* The scale's place is that of the rows' places. */
        return table->squares[call.row](dst, (const ptrdiff_t *)scale, src, call.src_stride, count,
                                        call.second_count);
    case SUM_ROWS ... MIN_ROWS: {
        const mx_rows_kernel *kinds[] = {table->sum_rows, table->max_rows, table->min_rows};
        kinds[call.kernel - SUM_ROWS][call.row](dst, src, call.src_stride, count, call.second_count);
        return;
    }
    case SUM_COLUMNS:
        return table->sum_columns[call.row][call.column](dst, src, call.src_stride, count,
                                                         call.second_count);
    case HAS_NAN: *dst = (char)table->has_nan[call.row](src, count); return;
    case CORRELATE: /* The source is the weights, and the indices are their number and parity. */
        return table->correlate((double *)dst, count, call.second_count, (const double *)src,
                                call.row, (int)call.column);
    case MOVING_MEAN: return table->moving_mean((double *)dst, count, call.second_count, call.row);
    default: abort();
    }
}

int main(void) {
    struct request call;
    while (fread(&call, sizeof call, 1, stdin) == 1) {
        char *memory = aligned_alloc(64, (call.nbytes + 63) / 64 * 64);
        if (memory == NULL || fread(memory, call.nbytes, 1, stdin) != 1) return 1;
        run(&mx_kernels_tested, call, memory);
        if (fwrite(memory, call.nbytes, 1, stdout) != 1 || fflush(stdout) != 0) return 1;
        free(memory);
    }
    return 0;
}
