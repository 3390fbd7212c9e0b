from mxstore.allocators.gate cimport Gate


cdef class Device:
    cdef readonly str platform
    cdef readonly Py_ssize_t index
    cdef readonly str name
    cdef readonly Gate gate         # None until `__init__` has run.
    cdef readonly bint is_host      # User code may read and write its memory.
    cdef readonly bint addressable  # The copy engine may.
    cdef readonly object link       # A Link, or None if transfers take no modelled time.
    cdef readonly bint check
    cdef bint explicit
    cdef bint lasting               # A name keeps it alive.
    cdef object __weakref__


cdef Device host
cpdef Device device(name)
