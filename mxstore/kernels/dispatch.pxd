from libc.stddef cimport ptrdiff_t


cdef extern from "mxstore/kernels/simd/kernels.h" nogil:
    enum:
        FLOAT32 "MX_FLOAT32"
        FLOAT16 "MX_FLOAT16"
        BFLOAT16 "MX_BFLOAT16"

    ctypedef void (*RunKernel "mx_run_kernel")(char*, const char*, size_t) noexcept nogil
    ctypedef void (*StridedKernel "mx_strided_kernel")(
        char*, ptrdiff_t, const char*, ptrdiff_t, size_t
    ) noexcept nogil
    ctypedef void (*TransposeKernel "mx_transpose_kernel")(
        char*, ptrdiff_t, const char*, ptrdiff_t, size_t, size_t
    ) noexcept nogil

    ctypedef struct Kernels "mx_kernels":
        const char* name
        StridedKernel[5] strided
        TransposeKernel[5] transpose
        RunKernel[3][3] cast
        RunKernel stream
        void (*fence)() noexcept nogil


cdef const Kernels* kernels  # The best level that the processor and MXSTORE_SIMD allow.
