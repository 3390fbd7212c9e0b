/* The table of kernels. level.c fills one for each instruction set. No bytes need be aligned. */
#ifndef MXSTORE_KERNELS_H
#define MXSTORE_KERNELS_H

#include <stddef.h>

enum {
    MX_BOOL, MX_UINT8, MX_INT8, MX_UINT16, MX_INT16, MX_UINT32, MX_INT32, MX_UINT64, MX_INT64,
    MX_FLOAT32, MX_FLOAT64, MX_FLOAT16, MX_BFLOAT16, MX_FLOAT8_E4M3FN, MX_FLOAT8_E5M2, MX_TYPES
};
enum { MX_WIDTHS = 5 }; /* Elements of 1, 2, 4, 8 and 16 bytes, by their logarithm. */
/* Up to so many bytes, a transpose leaves prefetching to its caller. */
enum { MX_SMALL_PLANE = 8192 };

/* `count` contiguous elements; bytes, for `stream`. */
typedef void (*mx_run_kernel)(char *dst, const char *src, size_t count);
typedef int (*mx_test_kernel)(const char *src, size_t count);
typedef void (*mx_affine_kernel)(char *dst, const char *src, const char *scale, const char *offset,
                                 size_t count);
/* `count` pieces of `nbytes` each, a step apart. */
typedef void (*mx_pieces_kernel)(char *dst, ptrdiff_t dst_step, const char *src, ptrdiff_t src_step,
                                 size_t count, size_t nbytes);
/* dst[row][column] = src[column][row], where the strides are those of the first index. */
typedef void (*mx_transpose_kernel)(char *dst, ptrdiff_t dst_stride, const char *src,
                                    ptrdiff_t src_stride, size_t rows, size_t columns);
/* The same past the cache. `carried` is scratch: a cache line for each row. */
typedef void (*mx_bands_kernel)(char *dst, ptrdiff_t dst_stride, const char *src,
                                ptrdiff_t src_stride, size_t rows, size_t columns, char *carried);
/* The same through the cache. Each row of `dst` starts at its own place, in bytes. */
typedef void (*mx_squares_kernel)(char *dst, const ptrdiff_t *places, const char *src,
                                  ptrdiff_t src_stride, size_t rows, size_t columns);
/* The next two take a matrix whose rows are contiguous and `stride` apart. This one reduces each
 * row into an element of `dst`. It stops at a row that is left to NumPy, and returns its index. */
typedef size_t (*mx_rows_kernel)(char *dst, const char *src, ptrdiff_t stride, size_t rows,
                                 size_t columns);
/* Adds each row to `dst` in turn. A NaN there may not be the one that NumPy would have kept. */
typedef void (*mx_columns_kernel)(char *dst, const char *src, ptrdiff_t stride, size_t rows,
                                  size_t columns);

typedef struct {
    const char *name;
    mx_pieces_kernel pieces;
    mx_transpose_kernel transpose[MX_WIDTHS];
    mx_transpose_kernel transpose_pixels; /* Elements of 3 bytes. */
    mx_bands_kernel bands[MX_WIDTHS]; /* NULL where a vector is less than a cache line... */
    mx_squares_kernel squares[MX_WIDTHS]; /* ...as these are. */
    mx_run_kernel swap[MX_WIDTHS]; /* Byte order, for widths 2 to 8. */
    /* From, to: among C's own types, and between float32 and the narrower floats. Else NULL. */
    mx_run_kernel cast[MX_TYPES][MX_TYPES];
    /* float64 to float32 such that a second rounding gives what a single one would have. */
    mx_run_kernel round_to_odd;
    mx_affine_kernel affine32, affine64;
    /* From float32 to 8- and 16-bit integers, and from float64 to any. */
    mx_run_kernel saturate[2][MX_TYPES];
    /* From a 64-bit type. The scale, the offset and the result are 128-bit integers. */
    mx_affine_kernel exact[MX_TYPES];
    /* To a 64-bit type, saturating. float32's entry gives a float64 that is rounded to odd. */
    mx_run_kernel from_exact[MX_TYPES];
    /* For float32 and float64. A sum adds to what is there, and also takes booleans into int64. */
    mx_rows_kernel sum_rows[MX_TYPES], max_rows[MX_TYPES], min_rows[MX_TYPES];
    mx_columns_kernel sum_columns[MX_TYPES][MX_TYPES]; /* From, to: those, and float32 to 64. */
    mx_test_kernel has_nan[MX_WIDTHS]; /* For float16 to float64. */
    /* See filters.h. With a `parity` of 1 the weights are symmetric, and with -1 antisymmetric. */
    void (*correlate)(double *items, size_t length, size_t lanes, const double *weights,
                      size_t size, int parity);
    void (*moving_mean)(double *items, size_t length, size_t lanes, size_t size);
    mx_run_kernel stream; /* Copies past the cache. */
    void (*fence)(void);  /* Makes this thread's streamed bytes visible to others. */
} mx_kernels;

#endif
