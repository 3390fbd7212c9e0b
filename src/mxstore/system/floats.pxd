# Each thread's floating-point modes and flags.

cdef extern from "<fenv.h>" nogil:
    enum:
        FE_DIVBYZERO
        FE_INVALID
        FE_OVERFLOW
        FE_UNDERFLOW
        FE_TONEAREST

    ctypedef struct FloatEnvironment "fenv_t":
        pass

    int fegetenv(FloatEnvironment* environment)
    int fesetenv(const FloatEnvironment* environment)
    int fegetround()
    int fetestexcept(int flags)
    int feclearexcept(int flags)
    int feraiseexcept(int flags)


cdef inline int float_flags() noexcept nogil:
    """Those that NumPy reports."""
    return fetestexcept(FE_DIVBYZERO | FE_INVALID | FE_OVERFLOW | FE_UNDERFLOW)


cdef inline int take_float_flags() noexcept nogil:
    cdef int flags = float_flags()
    if flags != 0:
        feclearexcept(flags)
    return flags


cdef inline bint ignores_subnormals() noexcept nogil:
    """Whether they compare as zeros, as after a library built with -ffast-math has been loaded."""
    cdef volatile double least = 5e-324
    return least == 0
