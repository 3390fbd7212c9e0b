from libc.stdint cimport int64_t


cdef extern from "mxstore/system/reads.h" nogil:
    # The bytes read, which may be too few; 0 at the end; or -1, with errno. The position stays.
    ssize_t read_at "mx_read_at"(int descriptor, void* memory, size_t nbytes, int64_t offset)
