"""Prototypes as users might write them."""

import numpy as np
from zarr.core.buffer import BufferPrototype, cpu

import xr_backend as xb


class Tagged(np.ndarray):
    pass


class TaggedBlocks(xb.Prototype):
    """In host memory. It notes what it allocates."""

    def __init__(self):
        self.buffers = 0

    def empty(self, shape, dtype, order="C"):
        return np.zeros(shape, dtype, order).view(Tagged)

    def buffer(self, nbytes):
        self.buffers += 1
        return memoryview(bytearray(nbytes))


class Remote:
    """Stands for memory that NumPy cannot see."""

    def __init__(self, values):
        self.hidden, self.shape, self.dtype = values, values.shape, values.dtype

    def __array__(self, dtype=None, copy=None):
        raise TypeError("not on the host")

    def __setitem__(self, key, other):
        self.hidden[key] = other.hidden


class RemoteBlocks(xb.Prototype):
    def empty(self, shape, dtype, order="C"):
        return Remote(np.zeros(shape, dtype, order))

    def from_host(self, values):
        return Remote(values.copy(order="K"))

    def to_host(self, block):
        return block.hidden


class OwnCuPyBlocks(TaggedBlocks):
    def empty(self, shape, dtype, order="C"):
        import cupy

        return cupy.empty(shape, dtype, order)

    def from_host(self, values):
        return xb.to_device(values)

    def to_host(self, block):
        return xb.to_host(block)


class TaggedNDBuffer(cpu.NDBuffer):
    @classmethod
    def empty(cls, shape, dtype, order="C"):
        return cls(np.empty(shape, dtype, order).view(Tagged))


ZARR_TAGGED = BufferPrototype(cpu.Buffer, TaggedNDBuffer)
