/* The table of kernels. level.c fills one for each instruction set. No pointer need be aligned. */
#ifndef MXSTORE_KERNELS_H
#define MXSTORE_KERNELS_H

#include <stddef.h>

enum { MX_FLOAT32, MX_FLOAT16, MX_BFLOAT16, MX_CAST_TYPES };
enum { MX_WIDTHS = 5 }; /* Elements of 1, 2, 4, 8 and 16 bytes, by their logarithm. */

/* `count` contiguous elements; bytes, for `stream`. */
typedef void (*mx_run_kernel)(char *dst, const char *src, size_t count);
typedef void (*mx_strided_kernel)(char *dst, ptrdiff_t dst_step, const char *src,
                                  ptrdiff_t src_step, size_t count);
/* dst[row][column] = src[column][row], where the strides are those of the first index. */
typedef void (*mx_transpose_kernel)(char *dst, ptrdiff_t dst_stride, const char *src,
                                    ptrdiff_t src_stride, size_t rows, size_t columns);

typedef struct {
    const char *name;
    mx_strided_kernel strided[MX_WIDTHS];
    mx_transpose_kernel transpose[MX_WIDTHS];
    mx_run_kernel cast[MX_CAST_TYPES][MX_CAST_TYPES]; /* From, to. */
    mx_run_kernel stream;                             /* Copies past the cache. */
    void (*fence)(void); /* Makes this thread's streamed bytes visible to others. */
} mx_kernels;

#endif
