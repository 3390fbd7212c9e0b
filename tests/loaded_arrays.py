"""Compares what was loaded with what was saved."""

import mxstore as mxs


def contents(tensors):
    """The dtype, shape and bytes of each tensor or array, on whichever device it is."""
    arrays = {name: mxs.astensor(tensor).to("host").numpy() for name, tensor in tensors.items()}
    return {name: (array.dtype, array.shape, array.tobytes()) for name, array in arrays.items()}
