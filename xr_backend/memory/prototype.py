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
    """Subclass this to read into arrays of your own kind, and pass an instance as `prototype=`.

    For arrays in host memory, define only `empty`. For arrays elsewhere, define `from_host`,
    `to_host` and `buffer` too. To work with Dask, an instance must pickle, and its methods must
    be safe to call from several threads at once.

    Examples
    --------
    >>> import numpy as np, xr_backend as xb
    >>> class Tagged(np.ndarray):
    ...     pass
    >>> class TaggedPrototype(xb.Prototype):
    ...     def empty(self, shape, dtype, order="C"):
    ...         return np.empty(shape, dtype, order).view(Tagged)
    >>> a = xb.open_array("era.zarr", "t2m", prototype=TaggedPrototype())
    >>> type(a[0]).__name__
    'Tagged'
    """

    @abstractmethod
    def empty(self, shape: tuple[int, ...], dtype: np.dtype, order: Order = "C") -> Any:
        """Return a new array of undefined values. Every subclass defines this.

        Parameters
        ----------
        shape : tuple of int
            The length of each axis.
        dtype : numpy.dtype
            The type of the values.
        order : {"C", "F"}, default: "C"
            The memory layout.

        Examples
        --------
        >>> import numpy as np, xr_backend as xb
        >>> class Plain(xb.Prototype):
        ...     def empty(self, shape, dtype, order="C"):
        ...         return np.empty(shape, dtype, order)
        >>> Plain().empty((2, 3), np.dtype("f4")).shape
        (2, 3)
        """

    def host_view(self, block: Any) -> NDArray[Any] | None:
        """Return an array's own memory as a writable NumPy array, or None if that cannot be done.

        Parameters
        ----------
        block : array
            An array that `empty` made.

        Examples
        --------
        >>> import numpy as np, xr_backend as xb
        >>> class Plain(xb.Prototype):
        ...     def empty(self, shape, dtype, order="C"):
        ...         return np.empty(shape, dtype, order)
        >>> block = np.zeros(3)
        >>> np.shares_memory(Plain().host_view(block), block)
        True
        """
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
        """Return writable host memory, into which stored bytes are read before they are decoded.

        Parameters
        ----------
        nbytes : int
            Its size.

        Examples
        --------
        >>> import numpy as np, xr_backend as xb
        >>> class Plain(xb.Prototype):
        ...     def empty(self, shape, dtype, order="C"):
        ...         return np.empty(shape, dtype, order)
        >>> len(Plain().buffer(1024))
        1024
        """
        view = self.host_view(self.empty((nbytes,), np.dtype("uint8")))
        return (np.empty(nbytes, "uint8") if view is None else view).data

    def from_host(self, values: NDArray[Any]) -> Any:
        """Turn a NumPy array into one of your kind.

        Parameters
        ----------
        values : numpy.ndarray
            The values. The result may share their memory.

        Examples
        --------
        >>> import numpy as np, xr_backend as xb
        >>> class Plain(xb.Prototype):
        ...     def empty(self, shape, dtype, order="C"):
        ...         return np.empty(shape, dtype, order)
        >>> Plain().from_host(np.arange(3)).tolist()
        [0, 1, 2]
        """
        block = self.empty(values.shape, values.dtype, order_of(values))
        view = self.host_view(block)
        (block if view is None else view)[...] = values
        return block

    def to_host(self, block: Any) -> NDArray[Any]:
        """Turn an array of your kind into a NumPy array.

        Parameters
        ----------
        block : array
            The values. The result may share their memory.

        Examples
        --------
        >>> import numpy as np, xr_backend as xb
        >>> class Plain(xb.Prototype):
        ...     def empty(self, shape, dtype, order="C"):
        ...         return np.empty(shape, dtype, order)
        >>> Plain().to_host(np.arange(3)).tolist()
        [0, 1, 2]
        """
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
