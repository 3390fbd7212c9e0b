"""Chains the kernels that turn one dtype into another, with NumPy's exact result."""

from mxstore.kernels.dispatch cimport (
    BFLOAT16,
    BOOL,
    FLOAT8_E4M3FN,
    FLOAT8_E5M2,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    UINT8,
    UINT32,
)
from mxstore.system.bits cimport trailing_zeros

cnp.import_array()

cdef dict EXTENSION_TYPES = {
    "bfloat16": BFLOAT16,
    "float8_e4m3fn": FLOAT8_E4M3FN,
    "float8_e5m2": FLOAT8_E5M2,
}


cdef bint find_conversion(
    Conversion* conversion, const Kernels* kernels, cnp.dtype dst, cnp.dtype src, cnp.dtype work
) except -1:
    conversion.count = 0
    conversion.parts = 1
    conversion.widest = max(dst.itemsize, src.itemsize)
    if work is None and (dst is src or dst == src):
        return conversion.widest <= 16 and conversion.widest & (conversion.widest - 1) == 0
    cdef int source = number_type(src), target = number_type(dst)
    cdef bint is_complex = cnp.PyDataType_ISCOMPLEX(src)
    if source < 0 or target < 0 or is_complex != cnp.PyDataType_ISCOMPLEX(dst):
        return False
    if is_complex and work is not None:
        return False
    conversion.parts = 2 if is_complex else 1
    conversion.widest = max(conversion.widest, <size_t>(4 if work is None else work.itemsize))
    add_swap(conversion, kernels, src)
    if work is not None:
        if not add_cast(conversion, kernels, source, number_type(work)):
            return False
        source = number_type(work)
        conversion.affine = kernels.affine64 if source == FLOAT64 else kernels.affine32
        add(conversion, NULL)
    if not add_cast(conversion, kernels, source, target):
        return False
    add_swap(conversion, kernels, dst)
    return True


cdef int number_type(cnp.dtype dtype) except -2:
    """The kernels' name for the type, or for each part of a complex one; -1 if they have none."""
    cdef int number = dtype.type_num
    if number == cnp.NPY_BOOL:
        return BOOL
    if cnp.PyTypeNum_ISINTEGER(number):
        return UINT8 + 2 * trailing_zeros(dtype.itemsize) + cnp.PyTypeNum_ISSIGNED(number)
    if number == cnp.NPY_FLOAT32 or number == cnp.NPY_COMPLEX64:
        return FLOAT32
    if number == cnp.NPY_FLOAT64 or number == cnp.NPY_COMPLEX128:
        return FLOAT64
    if number == cnp.NPY_FLOAT16:
        return FLOAT16
    return EXTENSION_TYPES.get((<object>dtype).type.__name__, -1)


cdef bint add_cast(Conversion* conversion, const Kernels* kernels, int source, int target) noexcept:
    if source == target:
        return True
    if kernels.cast[source][target] != NULL:
        add(conversion, kernels.cast[source][target])
        return True
    # One side is a narrow float, so go through float32, unless that would round twice in a way
    # that matters. NumPy rounds float64 once to float16, and ml_dtypes' ways are its own.
    if (source == FLOAT64 and target != FLOAT16) or (
        target == BFLOAT16 and UINT32 <= source < FLOAT32
    ):
        return False
    add(conversion, kernels.round_to_odd if source == FLOAT64 else kernels.cast[source][FLOAT32])
    add(conversion, kernels.cast[FLOAT32][target])
    return True


cdef void add_swap(Conversion* conversion, const Kernels* kernels, cnp.dtype dtype) noexcept:
    cdef size_t width = dtype.itemsize // conversion.parts
    if width > 1 and not cnp.PyArray_ISNBO(dtype.byteorder):
        add(conversion, kernels.swap[trailing_zeros(width)])


cdef inline void add(Conversion* conversion, RunKernel step) noexcept:
    conversion.steps[conversion.count] = step
    conversion.count += 1
