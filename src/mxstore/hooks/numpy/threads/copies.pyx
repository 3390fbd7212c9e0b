"""Copies, casts and changes of layout, on the copy engine.

A cast that meets a floating-point error is done again by NumPy, which then reports it.
"""

from cpython.object cimport PyObject
from libc.stddef cimport ptrdiff_t
from numpy cimport npy_intp

from mxstore.capi.header cimport (
    MX_FLOAT_UNDERFLOW,
    MX_OK,
    MX_TYPE_BOOL,
    MX_TYPE_COMPLEX64,
    MX_TYPE_COMPLEX128,
    MX_TYPE_FLOAT16,
    MX_TYPE_FLOAT32,
    MX_TYPE_FLOAT64,
    MX_TYPE_SWAPPED,
    MX_TYPE_UINT8,
    mx_array,
)
from mxstore.capi.memory cimport api
from mxstore.hooks.numpy.threads.arrays cimport (
    PyArray_CanCastTypeTo,
    PyArray_CheckAnyScalarExact,
    is_array,
    is_number,
    is_plain,
    is_writable,
    new_array,
    new_like,
    read_layout,
)
from mxstore.hooks.numpy.threads.loops cimport is_weak, number_dtype, weak_scalar
from mxstore.hooks.numpy.threads.nans cimport has_nan
from mxstore.hooks.numpy.threads.sharing cimport is_large, is_quiet, run_ranges, threads_for
from mxstore.kernels.ndarrays cimport may_overlap
from mxstore.system.bits cimport trailing_zeros
from mxstore.system.floats cimport FE_TONEAREST, FE_UNDERFLOW, fegetround, take_float_flags

import os

import numpy as np

cnp.import_array()

cdef dict ORDERS = {
    "C": cnp.NPY_CORDER, "F": cnp.NPY_FORTRANORDER, "A": cnp.NPY_ANYORDER, "K": cnp.NPY_KEEPORDER
}
cdef dict CASTINGS = {
    "no": cnp.NPY_NO_CASTING,
    "equiv": cnp.NPY_EQUIV_CASTING,
    "safe": cnp.NPY_SAFE_CASTING,
    "same_kind": cnp.NPY_SAME_KIND_CASTING,
    "unsafe": cnp.NPY_UNSAFE_CASTING,
}
# C leaves a float that does not fit an integer undefined. On x86-64 there is only one way to it.
cdef bint TRUNCATES_ALIKE = os.uname().machine == "x86_64"


# Types

cdef bint can_copy(cnp.dtype dst, cnp.dtype src) noexcept:
    if not is_number(dst) or not is_number(src):
        return dst.type_num in (cnp.NPY_DATETIME, cnp.NPY_TIMEDELTA) and dst is src
    if dst.kind == src.kind and dst.itemsize == src.itemsize:
        return True
    if (dst.kind == b"c") != (src.kind == b"c"):
        return False
    if dst.type_num == cnp.NPY_FLOAT16 or src.type_num == cnp.NPY_FLOAT16:
        return False  # But see `is_half_cast`.
    if src.kind == b"f" and dst.kind in b"iu":
        return TRUNCATES_ALIKE and (dst.kind == b"i" or dst.itemsize < 4)
    return True


cdef int table_type(cnp.dtype dtype) noexcept:
    cdef int type = MX_TYPE_BOOL
    if dtype.kind == b"c":
        type = MX_TYPE_COMPLEX64 if dtype.itemsize == 8 else MX_TYPE_COMPLEX128
    elif dtype.kind == b"f":
        type = MX_TYPE_FLOAT16 if dtype.itemsize == 2 else MX_TYPE_FLOAT32
        type = MX_TYPE_FLOAT64 if dtype.itemsize == 8 else type
    elif dtype.kind != b"b":
        type = MX_TYPE_UINT8 + 2 * trailing_zeros(dtype.itemsize) + (dtype.kind != b"u")
    return type if cnp.PyArray_ISNBO(dtype.byteorder) else type + MX_TYPE_SWAPPED


cdef cnp.ndarray scalar_for(value, cnp.dtype dtype):
    if not is_number(dtype):
        return None
    if is_weak(value):
        return weak_scalar(value, dtype)
    if type(value) is not bool and not PyArray_CheckAnyScalarExact(value):
        return None
    cdef cnp.ndarray scalar = cnp.PyArray_FROM_O(value)
    if is_number(scalar.descr) and PyArray_CanCastTypeTo(scalar.descr, dtype, cnp.NPY_SAFE_CASTING):
        return scalar
    return None


# One copy

cdef bint run_copy(Copy* copy, size_t job_nbytes, size_t threads) noexcept nogil:
    cdef const ptrdiff_t* shape = <ptrdiff_t*>copy.dst.shape
    cdef mx_array dst = mx_array(
        api.host, copy.dst.data, copy.dst_type, copy.dst.rank, shape, <ptrdiff_t*>copy.dst.strides
    )
    cdef mx_array src = mx_array(
        api.host, copy.src.data, copy.src_type, copy.dst.rank, shape, <ptrdiff_t*>copy.src.strides
    )
    take_float_flags()
    cdef int errors = 0
    cdef int status = api.copy_on(run_ranges, &dst, &src, job_nbytes, threads, &errors)
    cdef int flags = take_float_flags()
    copy.underflowed = errors & MX_FLOAT_UNDERFLOW or flags & FE_UNDERFLOW
    return status == MX_OK and (errors & ~MX_FLOAT_UNDERFLOW | flags & ~FE_UNDERFLOW) == 0


cdef bint copy_into(Copy* copy, cnp.dtype dtype, cnp.ndarray src) except -1:
    cdef int axis, own, extra = src.ndim - copy.dst.rank
    cdef size_t nbytes = max(dtype.itemsize, cnp.PyArray_ITEMSIZE(src))
    for own in range(extra):
        if src.shape[own] != 1:
            return False
    for axis in range(copy.dst.rank):
        own = axis + extra
        nbytes *= copy.dst.shape[axis]
        if own < 0 or src.shape[own] == 1:
            copy.src.strides[axis] = 0
        elif src.shape[own] == copy.dst.shape[axis]:
            copy.src.strides[axis] = src.strides[own]
        else:
            return False
    copy.src.data = cnp.PyArray_BYTES(src)
    copy.dst_type, copy.src_type = table_type(dtype), table_type(src.descr)
    if not is_large(nbytes):
        return False
    with nogil:
        if not run_copy(copy, 0, threads_for(nbytes)):
            return False
    return is_quiet(FE_UNDERFLOW if copy.underflowed else 0)


cdef object cloned(cnp.ndarray array, cnp.dtype dtype, cnp.NPY_ORDER order):
    cdef bint narrows = is_half_cast(dtype, array.descr)
    cdef bint widens = is_half_cast(array.descr, dtype)
    if not (narrows or widens or can_copy(dtype, array.descr)):
        return NotImplemented
    if not is_large(cnp.PyArray_SIZE(array) * max(dtype.itemsize, array.descr.itemsize)):
        return NotImplemented
    if widens and not is_plain(array):
        return NotImplemented
    cdef cnp.ndarray result = new_like(array, dtype, order)
    cdef Copy copy
    read_layout(&copy.dst, result)
    if widens and has_nan(array) or not copy_into(&copy, dtype, array):
        return NotImplemented
    return NotImplemented if narrows and has_nan(result) else result


cdef bint is_half_cast(cnp.dtype half, cnp.dtype single) noexcept:
    """The engine does these as NumPy does, apart from NaNs' payloads and other rounding modes."""
    return (
        half.type_num == cnp.NPY_FLOAT16 and single.type_num == cnp.NPY_FLOAT
        and is_number(half) and is_number(single) and cnp.PyArray_ISNBO(half.byteorder)
        and fegetround() == FE_TONEAREST
    )


cdef cnp.ndarray cast_quietly(
    cnp.ndarray array, cnp.dtype dtype, cnp.NPY_ORDER order=cnp.NPY_CORDER
):
    if not cnp.PyArray_CanCastSafely(array.descr.type_num, dtype.type_num):
        return None
    cdef bint widens = array.descr.kind in b"fc" and array.descr.type_num != dtype.type_num
    if widens and np.logical_or.reduce(np.isnan(array), None):
        return None
    cdef cnp.ndarray result = new_like(array, dtype, order)
    cnp.PyArray_CopyInto(result, array)
    return result


cdef cnp.NPY_CASTING casting_named(name) except *:
    return CASTINGS[name]


cdef bint assign(cnp.ndarray dst, value, cnp.NPY_CASTING casting) except -1:
    cdef cnp.ndarray src = value if is_array(<PyObject*>value) else scalar_for(value, dst.descr)
    if src is None or not can_copy(dst.descr, src.descr) or may_overlap(dst, src):
        return False
    if not (is_writable(dst) and PyArray_CanCastTypeTo(src.descr, dst.descr, casting)):
        return False
    cdef Copy copy
    read_layout(&copy.dst, dst)
    return copy_into(&copy, dst.descr, src)


cdef inline bint has_order(cnp.ndarray array, cnp.NPY_ORDER order) noexcept:
    if order == cnp.NPY_CORDER:
        return cnp.PyArray_IS_C_CONTIGUOUS(array)
    return order != cnp.NPY_FORTRANORDER or cnp.PyArray_IS_F_CONTIGUOUS(array)


# The handlers. The first argument is an array of NumPy's own class.

def copy(cnp.ndarray array, /, order="C"):
    return cloned(array, array.descr, ORDERS[order])


def copy_keeping_order(cnp.ndarray array, /):
    return cloned(array, array.descr, cnp.NPY_KEEPORDER)


def astype(cnp.ndarray array, /, dtype, order="K", casting="unsafe", subok=True, copy=True):
    cdef cnp.dtype wanted = number_dtype(dtype)
    if wanted is None or type(subok) is not bool or type(copy) is not bool:
        return NotImplemented
    if not copy and cnp.PyArray_EquivTypes(wanted, array.descr) and has_order(array, ORDERS[order]):
        return NotImplemented
    if not PyArray_CanCastTypeTo(array.descr, wanted, casting_named(casting)):
        return NotImplemented
    return cloned(array, wanted, ORDERS[order])


cdef object converted(cnp.ndarray array, dtype, order, copy):
    cdef cnp.dtype wanted = array.descr if dtype is None else number_dtype(dtype)
    cdef cnp.NPY_ORDER layout = ORDERS["K" if order is None else order]
    if wanted is None or copy is not None and copy is not True:
        return NotImplemented
    if cnp.PyArray_EquivTypes(wanted, array.descr):
        if copy is None and has_order(array, layout):
            return NotImplemented
        return cloned(array, array.descr, layout)
    if layout == cnp.NPY_ANYORDER or layout == cnp.NPY_KEEPORDER:
        layout = cnp.NPY_FORTRANORDER if cnp.PyArray_ISFORTRAN(array) else cnp.NPY_KEEPORDER
    return cloned(array, wanted, layout)


def array(cnp.ndarray given, /, dtype=None, *, copy=True, order="K", subok=False, ndmin=0):
    if type(subok) is not bool or type(ndmin) is not int or not 0 <= ndmin <= given.ndim:
        return NotImplemented
    return converted(given, dtype, order, copy)


def asarray(cnp.ndarray array, /, dtype=None, order=None, *, copy=None, device=None):
    return converted(array, dtype, order, copy) if device is None else NotImplemented


def ascontiguousarray(cnp.ndarray array, /, dtype=None):
    return converted(array, dtype, "C", None) if array.ndim != 0 else NotImplemented


def asfortranarray(cnp.ndarray array, /, dtype=None):
    return converted(array, dtype, "F", None) if array.ndim != 0 else NotImplemented


def flatten(cnp.ndarray array, /, order="C"):
    if order not in ("C", "F") or not can_copy(array.descr, array.descr):
        return NotImplemented
    cdef npy_intp size = cnp.PyArray_SIZE(array), stride = cnp.PyArray_ITEMSIZE(array)
    cdef cnp.ndarray result = new_array(array.descr, 1, &size, NULL, False)
    cdef Copy copy
    cdef int turn, axis
    read_layout(&copy.dst, array)
    copy.dst.data = cnp.PyArray_BYTES(result)
    for turn in range(array.ndim):
        axis = turn if order == "F" else array.ndim - 1 - turn
        copy.dst.strides[axis] = stride
        stride *= array.shape[axis]
    return result if copy_into(&copy, array.descr, array) else NotImplemented


def ravel(cnp.ndarray array, /, order="C"):
    return NotImplemented if has_order(array, ORDERS[order]) else flatten(array, order)


def reshape(cnp.ndarray array, /, *shape, order="C", copy=None):
    if copy is not None or order not in ("C", "F") or has_order(array, ORDERS[order]):
        return NotImplemented
    try:
        return array.reshape(*shape, order=order, copy=False)
    except ValueError as error:
        if "avoid creating a copy" not in error.args[0]:
            raise
    ordered = cloned(array, array.descr, ORDERS[order])
    return NotImplemented if ordered is NotImplemented else ordered.reshape(*shape, order=order)


def fill(cnp.ndarray array, value, /):
    if is_array(<PyObject*>value) or not assign(array, value, cnp.NPY_UNSAFE_CASTING):
        return NotImplemented
    return None
