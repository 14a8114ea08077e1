"""The prototype of blocks on a GPU."""

from __future__ import annotations

import importlib
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xr_backend.memory.cuda import allocating, device_dtype, download, upload
from xr_backend.memory.prototype import BuiltinPrototype, Order, order_of


@dataclass(frozen=True)
class CuPyPrototype(BuiltinPrototype):
    """Blocks on `device`, or if that is None, on the current device of the thread that asks."""

    device: int | None = None

    def empty(self, shape: tuple[int, ...], dtype: np.dtype, order: Order = "C") -> Any:
        dtype = device_dtype(dtype)
        with allocating(self.device, shape, dtype):
            from xr_backend.memory.device_array.array import DeviceArray

            return DeviceArray(shape, dtype, order=order)

    def host_view(self, block: Any) -> None:
        return None

    def from_host(self, values: NDArray[Any]) -> Any:
        values = np.asarray(values)
        block = self.empty(values.shape, values.dtype, order_of(values))
        upload(values, block)
        return block

    def to_host(self, block: Any) -> NDArray[Any]:
        return download(block)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self.device,)


def as_block(array: Any) -> Any:
    """A CuPy array as one of the prototype's blocks, in the same memory."""
    from xr_backend.memory.device_array.array import adopt

    return adopt(array)


def _unpickle(device: int | None) -> CuPyPrototype:
    """A worker imports the class of blocks here, in the thread that unpickles all its tasks.

    A task's own thread could deadlock with that one, if both were importing flox.
    """
    with suppress(ImportError):  # a scheduler needs no CuPy
        importlib.import_module("xr_backend.memory.device_array.array")
    return CuPyPrototype(device)
