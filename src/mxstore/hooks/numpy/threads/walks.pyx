cimport cython
from cpython.object cimport PyObject
from libc.stdlib cimport free, malloc

from mxstore.system.pages cimport aligned_free, aligned_malloc

from numpy._core import umath

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    enum:
        NPY_ITER_BUFFERED, NPY_ITER_DELAY_BUFALLOC, NPY_ITER_EXTERNAL_LOOP, NPY_ITER_GROWINNER
        NPY_ITER_RANGED

    Iterator* NpyIter_AdvancedNew(
        int, cnp.PyArrayObject**, unsigned, cnp.NPY_ORDER, cnp.NPY_CASTING, unsigned*,
        cnp.PyArray_Descr**, int, int**, npy_intp*, npy_intp,
    ) except NULL
    Iterator* NpyIter_Copy(Iterator*) except NULL
    int NpyIter_Deallocate(Iterator*)
    int NpyIter_ResetToIterIndexRange(Iterator*, npy_intp, npy_intp, char**) except 0
    Advance NpyIter_GetIterNext(Iterator*, char**) except NULL
    char** NpyIter_GetDataPtrArray(Iterator*)
    npy_intp* NpyIter_GetInnerStrideArray(Iterator*)
    npy_intp* NpyIter_GetInnerLoopSizePtr(Iterator*)
    cnp.PyArrayObject** NpyIter_GetOperandArray(Iterator*)
    char** NpyIter_GetInitialDataPtrArray(Iterator*)
    npy_intp* NpyIter_GetAxisStrideArray(Iterator*, int)
    npy_intp NpyIter_GetIterSize(Iterator*)
    npy_intp NpyIter_GetBufferSize(Iterator*)
    int NpyIter_GetNDim(Iterator*)
    int NpyIter_GetShape(Iterator*, npy_intp*)


@cython.freelist(4)
cdef class Walk:
    def __dealloc__(self):
        cdef size_t index
        for index in range(self.threads):
            NpyIter_Deallocate(self.cursors[index].iterator)
        if self.first != NULL and self.threads == 0:
            NpyIter_Deallocate(self.first)
        free(self.cursors)
        aligned_free(self.space)

    cdef cnp.ndarray operand(self, int index):
        return <cnp.ndarray>NpyIter_GetOperandArray(self.first)[index]

    cdef char* origin_of(self, int index) noexcept:
        return NpyIter_GetInitialDataPtrArray(self.first)[index]

    cdef const npy_intp* strides_on(self, int axis) noexcept:
        return NpyIter_GetAxisStrideArray(self.first, axis)

    cdef int prepare(self, size_t threads) except -1:
        self.cursors = <Cursor*>malloc(threads * sizeof(Cursor))
        if self.cursors == NULL:
            raise MemoryError
        cdef Iterator* iterator
        cdef Cursor* cursor
        cdef size_t index
        for index in range(threads):
            self.cursors[index].iterator = NpyIter_Copy(self.first) if index else self.first
            self.threads += 1
        for index in range(threads):
            cursor = &self.cursors[index]
            iterator = cursor.iterator
            # This allocates the buffers. Any other range would fill them, and flush them later.
            NpyIter_ResetToIterIndexRange(iterator, 0, 0, NULL)
            cursor.advance = NpyIter_GetIterNext(iterator, NULL)
            cursor.data = NpyIter_GetDataPtrArray(iterator)
            cursor.strides = NpyIter_GetInnerStrideArray(iterator)
            cursor.count = NpyIter_GetInnerLoopSizePtr(iterator)
        return 0

    cdef char* scratch(self, size_t threads, size_t nbytes) except NULL:
        self.space = aligned_malloc(threads * nbytes, 64)
        if self.space == NULL:
            raise MemoryError
        return <char*>self.space

    cdef Cuts cuts(self, bint inside_calls) noexcept:
        cdef Cuts cuts
        cuts.period = self.period
        if inside_calls and self.is_long and self.period >= GRAIN:
            cuts.step, cuts.steps = GRAIN, self.period // GRAIN  # So that the last is not short.
        else:
            cuts.step = self.call_size
            cuts.steps = (self.period + self.call_size - 1) // self.call_size
        cuts.units = self.size // self.period * cuts.steps
        return cuts


cdef npy_intp buffer_size() except -1:
    return umath._get_extobj_dict()["bufsize"]


cdef Walk start_walk(
    list operands, tuple dtypes, unsigned* flags, unsigned own_flags, int* axes, npy_intp buffered
):
    cdef cnp.PyArrayObject* arrays[MAX_OPERANDS]
    cdef cnp.PyArray_Descr* types[MAX_OPERANDS]
    cdef int* all_axes[MAX_OPERANDS]
    cdef int index
    for index, operand in enumerate(operands):
        arrays[index] = NULL if operand is None else <cnp.PyArrayObject*>operand
        types[index] = <cnp.PyArray_Descr*><PyObject*>dtypes[index]
        all_axes[index] = NULL if index else axes
    cdef Walk walk = Walk.__new__(Walk)
    own_flags |= NPY_ITER_EXTERNAL_LOOP | NPY_ITER_BUFFERED | NPY_ITER_GROWINNER
    walk.first = NpyIter_AdvancedNew(
        len(operands), arrays, own_flags | NPY_ITER_DELAY_BUFALLOC | NPY_ITER_RANGED,
        cnp.NPY_KEEPORDER, cnp.NPY_UNSAFE_CASTING, flags, types,
        -1 if axes == NULL else cnp.PyArray_NDIM(operands[1]), NULL if axes == NULL else all_axes,
        NULL, buffered,
    )
    NpyIter_GetShape(walk.first, walk.shape)
    walk.size, walk.rank = NpyIter_GetIterSize(walk.first), NpyIter_GetNDim(walk.first)
    if walk.size < 2:  # An empty output, say. NumPy also turns some single results into scalars.
        raise ValueError("there is nothing to share")
    walk.call_size = NpyIter_GetBufferSize(walk.first)
    walk.is_long = walk.call_size > buffered
    # A buffer holds whole rows or planes, and stops at the end of the next axis out.
    walk.period = walk.shape[0]
    for index in range(1, walk.rank):
        if walk.period < walk.call_size:
            walk.period *= walk.shape[index]
    return walk
