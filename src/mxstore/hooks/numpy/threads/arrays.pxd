# The parts of NumPy's C interface that its own .pxd lacks, and small questions about arrays.

cimport numpy as cnp
from cpython.object cimport PyObject, PyTypeObject
from cpython.ref cimport Py_INCREF
from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy
from numpy cimport npy_intp


cdef extern from "numpy/arrayobject.h":
    PyTypeObject PyArray_Type
    # These two take over a reference to the dtype.
    cnp.ndarray PyArray_NewFromDescr(
        PyTypeObject*, cnp.dtype, int, const npy_intp*, const npy_intp*, void*, int, PyObject*
    )
    cnp.ndarray PyArray_NewLikeArray(cnp.ndarray, cnp.NPY_ORDER, cnp.dtype, int)
    bint PyArray_CanCastTypeTo(cnp.dtype, cnp.dtype, cnp.NPY_CASTING)
    bint PyArray_CheckAnyScalarExact(object)
    PyObject* PyDataType_METADATA(cnp.dtype)

    ctypedef struct Functions "PyArray_ArrFuncs":
        void* argmax
        void* argmin
        void** sort
        void** argsort

    Functions* PyDataType_GetArrFuncs(cnp.dtype)

    bint is_array "PyArray_CheckExact"(PyObject*) nogil
    int rank_of "PyArray_NDIM"(cnp.PyArrayObject*) nogil
    npy_intp* shape_of "PyArray_DIMS"(cnp.PyArrayObject*) nogil
    npy_intp itemsize_of "PyArray_ITEMSIZE"(cnp.PyArrayObject*) nogil


cdef enum:
    MAX_AXES = 64
    WARNS_ON_WRITE = 31  # The bit of a private flag, which `broadcast_arrays` sets.
    QUICK = 0            # These two are places among a dtype's sorts.
    STABLE = 2

ctypedef int (*Sort)(void* items, npy_intp count, void* array) noexcept nogil

ctypedef fused Word:
    uint8_t
    uint16_t
    uint32_t
    uint64_t


cdef struct Layout:  # An array's, which stays as it is while other threads run.
    char* data
    npy_intp itemsize
    int rank
    npy_intp[MAX_AXES] shape
    npy_intp[MAX_AXES] strides


cdef inline void read_layout(Layout* layout, cnp.ndarray array) noexcept:
    layout.data, layout.itemsize = cnp.PyArray_BYTES(array), cnp.PyArray_ITEMSIZE(array)
    layout.rank = cnp.PyArray_NDIM(array)
    if layout.rank != 0:
        memcpy(layout.shape, cnp.PyArray_DIMS(array), layout.rank * sizeof(npy_intp))
        memcpy(layout.strides, cnp.PyArray_STRIDES(array), layout.rank * sizeof(npy_intp))


cdef inline size_t count_in(PyObject* array) noexcept:
    cdef size_t count = 1
    cdef int axis
    for axis in range(rank_of(<cnp.PyArrayObject*>array)):
        count *= shape_of(<cnp.PyArrayObject*>array)[axis]
    return count


cdef inline size_t nbytes_in(PyObject* value) noexcept:
    """0 for anything but an array of NumPy's own class."""
    return count_in(value) * itemsize_of(<cnp.PyArrayObject*>value) if is_array(value) else 0


cdef inline bint is_number(cnp.dtype dtype) noexcept:
    """Long doubles are left out for their padding, whose bytes are anyone's guess."""
    cdef int number = dtype.type_num
    if not (0 <= number <= cnp.NPY_CDOUBLE or number == cnp.NPY_FLOAT16):  # Other packages' is -1.
        return False
    return number != cnp.NPY_LONGDOUBLE and PyDataType_METADATA(dtype) == NULL


cdef inline bint holds_numbers(value) noexcept:
    return is_array(<PyObject*>value) and is_number((<cnp.ndarray>value).descr)


cdef inline bint is_plain(value) noexcept:
    """Whether it is an array of numbers that C can read as they lie."""
    return holds_numbers(value) and cnp.PyArray_ISBEHAVED_RO(<cnp.ndarray>value)


cdef inline bint is_contiguous(value) noexcept:
    """Whether it is plain, in C order, and not empty."""
    return is_plain(value) and cnp.PyArray_IS_C_CONTIGUOUS(value) and cnp.PyArray_SIZE(value) != 0


cdef inline bint is_writable(cnp.ndarray array) noexcept:
    """Without a warning, and in any order: no two of its elements share a byte."""
    if not cnp.PyArray_ISWRITEABLE(array) or <unsigned>cnp.PyArray_FLAGS(array) >> WARNS_ON_WRITE:
        return False
    cdef const npy_intp* shape = cnp.PyArray_DIMS(array)
    cdef const npy_intp* strides = cnp.PyArray_STRIDES(array)
    cdef npy_intp reach
    cdef int axis, other
    for axis in range(cnp.PyArray_NDIM(array)):
        reach = cnp.PyArray_ITEMSIZE(array)
        for other in range(cnp.PyArray_NDIM(array)):
            if other != axis and magnitude(strides[other]) <= magnitude(strides[axis]):
                reach += (shape[other] - 1) * magnitude(strides[other])
        if shape[axis] > 1 and magnitude(strides[axis]) < reach:
            return False
    return True


cdef inline bint is_same_view(cnp.ndarray first, cnp.ndarray second) noexcept:
    return (
        cnp.PyArray_DATA(first) == cnp.PyArray_DATA(second)
        and first.descr is second.descr
        and cnp.PyArray_SAMESHAPE(first, second)
        and not memcmp(first.strides, second.strides, first.ndim * sizeof(npy_intp))
    )


cdef inline npy_intp magnitude(npy_intp stride) noexcept nogil:
    return -stride if stride < 0 else stride


cdef inline int axis_of(axis, int rank) except -2:
    """-1 unless it is a plain integer within the rank."""
    if type(axis) is not int or not -rank <= axis < rank:
        return -1
    return axis + rank if axis < 0 else axis


cdef inline cnp.ndarray new_array(
    cnp.dtype dtype, int rank, const npy_intp* shape, const npy_intp* strides, bint fortran
):
    Py_INCREF(dtype)
    return PyArray_NewFromDescr(&PyArray_Type, dtype, rank, shape, strides, NULL, fortran, NULL)


cdef inline cnp.ndarray new_like(cnp.ndarray array, cnp.dtype dtype, cnp.NPY_ORDER order):
    Py_INCREF(dtype)
    return PyArray_NewLikeArray(array, order, dtype, False)
