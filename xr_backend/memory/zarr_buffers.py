"""zarr-python's `BufferPrototype` as one of our prototypes, without importing zarr."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xr_backend.memory.cuda import device_dtype, download, is_on_device, upload
from xr_backend.memory.prototype import Order, Prototype, order_of
from xr_backend.runtime import tally


@dataclass(frozen=True)
class ZarrPrototype(Prototype):
    """Blocks are the arrays inside `nd_buffer`, as zarr-python's own reads return them."""

    byte_buffer: Any
    nd_buffer: Any

    def empty(self, shape: tuple[int, ...], dtype: np.dtype, order: Order = "C") -> Any:
        if self._on_device:
            dtype = device_dtype(dtype)
        return self.nd_buffer.empty(shape=shape, dtype=dtype, order=order).as_ndarray_like()

    def buffer(self, nbytes: int) -> memoryview:
        view = None
        if not self._on_device:
            view = self.host_view(self.byte_buffer.from_bytes(bytearray(nbytes)).as_array_like())
        return (np.empty(nbytes, "uint8") if view is None else view).data

    def from_host(self, values: NDArray[Any]) -> Any:
        block = self.empty(values.shape, values.dtype, order_of(values))
        if is_on_device(block):
            upload(values, block)
        elif (view := self.host_view(block)) is not None:
            view[...] = values
        else:
            block = self.nd_buffer.from_numpy_array(values).as_ndarray_like()
            tally.add(uploads=int(self._on_device))
        return block

    def to_host(self, block: Any) -> NDArray[Any]:
        if is_on_device(block):
            return download(block)
        tally.add(downloads=int(self._on_device))
        return self.nd_buffer.from_ndarray_like(block).as_numpy_array()

    @property
    def _on_device(self) -> bool:
        probe = self.byte_buffer.create_zero_length().as_array_like()
        return hasattr(probe, "__cuda_array_interface__")
