"""What blocks are made of."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Order = Literal["C", "F"]


class Prototype(ABC):
    """Allocates blocks, and moves values between them and the host.

    A subclass whose blocks live in host memory need only define `empty`. One whose blocks live
    elsewhere defines `from_host`, `to_host` and `buffer` too. To be used with Dask it must pickle,
    and its methods may be called from several threads at once.
    """

    @abstractmethod
    def empty(self, shape: tuple[int, ...], dtype: np.dtype, order: Order = "C") -> Any:
        """A new block with undefined values."""

    def host_view(self, block: Any) -> NDArray[Any] | None:
        """The block's own memory as a writable NumPy array, or None if there is no such view."""
        if isinstance(block, np.ndarray):
            return np.asarray(block) if block.flags.writeable else None
        if hasattr(block, "__cuda_array_interface__"):
            return None
        try:
            view, again = np.asarray(block, copy=False), np.asarray(block, copy=False)
        except (TypeError, ValueError, RuntimeError):
            return None
        # Some `__array__` methods copy whatever they are told. Two copies never overlap.
        return view if view.flags.writeable and np.may_share_memory(view, again) else None

    def buffer(self, nbytes: int) -> memoryview:
        """Writable host memory that stored bytes are fetched into."""
        view = self.host_view(self.empty((nbytes,), np.dtype("uint8")))
        return (np.empty(nbytes, "uint8") if view is None else view).data

    def from_host(self, values: NDArray[Any]) -> Any:
        """A block with these values. It may share their memory."""
        block = self.empty(values.shape, values.dtype, order_of(values))
        view = self.host_view(block)
        (block if view is None else view)[...] = values
        return block

    def to_host(self, block: Any) -> NDArray[Any]:
        """The block's values. They may share its memory."""
        return np.asarray(block)


class BuiltinPrototype(Prototype):
    """One of ours, for which a read may fetch into scratch memory that it reuses."""

    def buffer(self, nbytes: int) -> memoryview:
        return np.empty(nbytes, "uint8").data


@dataclass(frozen=True)
class NumPyPrototype(BuiltinPrototype):
    def empty(self, shape: tuple[int, ...], dtype: np.dtype, order: Order = "C") -> Any:
        return np.empty(shape, dtype, order)

    def from_host(self, values: NDArray[Any]) -> Any:
        return values


NUMPY = NumPyPrototype()


def fetch_allocator(prototype: Prototype) -> Callable[[int], memoryview] | None:
    """What must allocate a read's fetch buffers, or None if any memory will do."""
    return None if isinstance(prototype, BuiltinPrototype) else prototype.buffer


def order_of(block: Any) -> Order:
    return "F" if block.flags.f_contiguous and not block.flags.c_contiguous else "C"
