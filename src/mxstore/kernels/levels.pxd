from libc.stddef cimport ptrdiff_t


cdef extern from "mxstore/kernels/simd/kernels.h" nogil:
    enum:
        BOOL "MX_BOOL"
        UINT8 "MX_UINT8"  # Then each width's unsigned and signed types, in order.
        UINT32 "MX_UINT32"
        UINT64 "MX_UINT64"
        INT64 "MX_INT64"
        FLOAT32 "MX_FLOAT32"
        FLOAT64 "MX_FLOAT64"
        FLOAT16 "MX_FLOAT16"
        BFLOAT16 "MX_BFLOAT16"
        FLOAT8_E4M3FN "MX_FLOAT8_E4M3FN"
        FLOAT8_E5M2 "MX_FLOAT8_E5M2"
        SMALL_PLANE "MX_SMALL_PLANE"

    ctypedef void (*RunKernel "mx_run_kernel")(char*, const char*, size_t) noexcept nogil
    ctypedef void (*AffineKernel "mx_affine_kernel")(
        char*, const char*, const char*, const char*, size_t
    ) noexcept nogil
    ctypedef void (*PlaneKernel "mx_transpose_kernel")(
        char*, ptrdiff_t, const char*, ptrdiff_t, size_t, size_t
    ) noexcept nogil
    ctypedef void (*BandsKernel "mx_bands_kernel")(
        char*, ptrdiff_t, const char*, ptrdiff_t, size_t, size_t, char*
    ) noexcept nogil
    ctypedef void (*SquaresKernel "mx_squares_kernel")(
        char*, const ptrdiff_t*, const char*, ptrdiff_t, size_t, size_t
    ) noexcept nogil
    ctypedef size_t (*RowsKernel "mx_rows_kernel")(
        char*, const char*, ptrdiff_t, size_t, size_t
    ) noexcept nogil
    ctypedef void (*ColumnsKernel "mx_columns_kernel")(
        char*, const char*, ptrdiff_t, size_t, size_t
    ) noexcept nogil
    ctypedef bint (*TestKernel "mx_test_kernel")(const char*, size_t) noexcept nogil

    ctypedef struct Kernels "mx_kernels":
        const char* name
        PlaneKernel pieces
        PlaneKernel[5] transpose
        PlaneKernel transpose_pixels
        BandsKernel[5] bands
        SquaresKernel[5] squares
        RunKernel[5] swap
        RunKernel[15][15] cast
        RunKernel round_to_odd
        AffineKernel affine32
        AffineKernel affine64
        RunKernel[2][15] saturate
        AffineKernel[15] exact
        RunKernel[15] from_exact
        RowsKernel[15] sum_rows
        RowsKernel[15] max_rows
        RowsKernel[15] min_rows
        ColumnsKernel[15][15] sum_columns
        TestKernel[5] has_nan
        void (*correlate)(double*, size_t, size_t, const double*, size_t, int) noexcept nogil
        void (*moving_mean)(double*, size_t, size_t, size_t) noexcept nogil
        RunKernel stream
        void (*fence)() noexcept nogil


cdef const Kernels* kernels  # The best level that the processor and MXSTORE_SIMD allow.
