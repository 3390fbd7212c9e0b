"""`mxstore.copy`."""

cimport cython
cimport numpy as cnp

from mxstore.devices.accesses cimport boundaries
from mxstore.kernels.engine cimport copy_array
from mxstore.tensors.tensor cimport Tensor, copy_tensor

from mxstore.tensors.convert import astensor
from mxstore.tensors.tensor import broadcast
from mxstore.tracebacks import release_frames
from mxstore.transfers.scaling import scaling

cnp.import_array()


@cython.binding(False)  # The interpreter has a quicker way to call plain built-in functions.
def copy(dst, src, *, scale=None, offset=None, stream=None):
    """Fills `dst` from `src`, whatever their devices, strides and dtypes.

    The result is that of `numpy.copyto(dst, src, casting="unsafe")`: `src` is broadcast, and may
    overlap `dst`. Given a `stream`, the copy is queued and the call returns at once. Before
    writing anything, raises ValueError if the shapes do not match or `dst` is read-only, and
    TypeError if either does not hold numbers.

    With `scale` or `offset`, which are numbers or arrays that broadcast to `dst`, it stores
    `src * scale + offset`, worked out in float32, or in float64 if either side is.

    >>> import numpy as np
    >>> out = np.empty((3, 2), np.float16)
    >>> copy(out, np.arange(6, dtype=np.float32).reshape(2, 3).T)
    >>> out[0].tolist()
    [0.0, 3.0]
    """
    cdef bint scales = scale is not None or offset is not None
    if stream is None and not scales and not boundaries and are_plain_and_alike(dst, src):
        copy_array(dst, src)
        return
    cdef Tensor target = dst if type(dst) is Tensor else astensor(dst, copy=False)
    cdef Tensor source = src if type(src) is Tensor else astensor(src)
    shape = target.shape
    if source.shape != shape:
        extra = (1,) * (source.ndim - target.ndim)  # NumPy drops leading axes of length 1.
        try:
            source = broadcast(source, extra + shape).reshape(shape)
        except ValueError:
            raise ValueError(f"cannot copy shape {source.shape} into shape {shape}") from None
    try:
        adapt = scaling(target, source, scale, offset) if scales else None
        copy_tensor(target, source, stream, adapt)
    except BaseException as error:
        release_frames(error)
        raise


cdef inline bint are_plain_and_alike(dst, src) noexcept:
    return (
        cnp.PyArray_CheckExact(dst)
        and cnp.PyArray_CheckExact(src)
        and cnp.PyArray_ISNUMBER(<cnp.ndarray>dst)
        and cnp.PyArray_ISNUMBER(<cnp.ndarray>src)
        and cnp.PyArray_SAMESHAPE(<cnp.ndarray>dst, <cnp.ndarray>src)
    )
