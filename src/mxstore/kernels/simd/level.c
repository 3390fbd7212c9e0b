/* The kernels. setup.py compiles this file once per instruction set, and names it in MX_LEVEL. */
#include "kernels.h"
#include "vector.h"

#include "casts.h"

#include "arithmetic.h"
#include "channels.h"
#include "filters.h"
#include "pieces.h"
#include "reductions.h"
#include "transposes.h"
#if VECTOR == LINE
#include "squares.h"

#include "bands.h"
#endif

#define JOINED(prefix, level) prefix##level
#define TABLE(level) JOINED(mx_kernels_, level)
#define QUOTED(level) #level
#define NAME(level) QUOTED(level)
#define FOR_FLOATS(kernel) [MX_FLOAT32] = kernel##_FLOAT32, [MX_FLOAT64] = kernel##_FLOAT64

const mx_kernels TABLE(MX_LEVEL) = {
    .name = NAME(MX_LEVEL),
    .pieces = pieces,
    .transpose = {transpose_1, transpose_2, transpose_4, transpose_8, transpose_16},
    .transpose_pixels = transpose_pixels,
#if VECTOR == LINE
    .squares = {squares_1, squares_2, squares_4, squares_8, squares_16},
    .bands = {bands_1, bands_2, bands_4, bands_8, bands_16},
#endif
    .swap = {NULL, swap_2, swap_4, swap_8, NULL},
    .cast = {EACH_SOURCE(PLAIN_ENTRIES) NARROW_ENTRIES(FLOAT16) NARROW_ENTRIES(BFLOAT16)
                 NARROW_ENTRIES(FLOAT8_E4M3FN) NARROW_ENTRIES(FLOAT8_E5M2)},
    .round_to_odd = round_to_odd,
    .affine32 = affine32,
    .affine64 = affine64,
    .saturate = {EACH_SATURATING_CAST(SATURATING_ENTRY)},
    .exact = {[MX_UINT64] = affine_of_uint64, [MX_INT64] = affine_of_int64,
              [MX_FLOAT64] = affine_of_float64},
    .from_exact = {[MX_UINT64] = wide_to_uint64, [MX_INT64] = wide_to_int64,
                   [MX_FLOAT32] = wide_to_odd, [MX_FLOAT64] = wide_to_float64},
    .sum_rows = {[MX_BOOL] = sum_rows_BOOL, FOR_FLOATS(sum_rows)},
    .max_rows = {FOR_FLOATS(max_rows)},
    .min_rows = {FOR_FLOATS(min_rows)},
    .sum_columns = {[MX_BOOL][MX_INT64] = sum_columns_BOOL,
                    [MX_FLOAT32][MX_FLOAT32] = sum_columns_FLOAT32,
                    [MX_FLOAT32][MX_FLOAT64] = sum_columns_widened,
                    [MX_FLOAT64][MX_FLOAT64] = sum_columns_FLOAT64},
    .has_nan = {NULL, has_nan_FLOAT16, has_nan_FLOAT32, has_nan_FLOAT64, NULL},
    .correlate = correlate,
    .moving_mean = moving_mean,
    .stream = stream,
    .fence = fence,
};
