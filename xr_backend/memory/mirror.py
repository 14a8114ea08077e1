"""One array, with a copy wherever it is asked for."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

from xr_backend.memory.cuda import copy_into, is_on_device, load_cupy
from xr_backend.memory.cuda_prototype import CuPyPrototype, as_block
from xr_backend.memory.dlpack import CPU, as_dlpack
from xr_backend.memory.prototype import NUMPY, Order, Prototype, order_of

Place = Literal["host"] | int
Where = Literal["host", "device"] | int
_CUDA = 2  # a DLDeviceType


class Mirror:
    """One array with a copy on the host and on each GPU, transferred only when it is needed.

    Its methods name a place: "host", "device" for the current GPU, or a GPU's number.

    Parameters
    ----------
    array : NumPy or CuPy array
        The first copy. The mirror shares its memory.

    Examples
    --------
    >>> import numpy as np, xr_backend as xb
    >>> mirror = xb.Mirror(np.zeros(3))
    >>> with mirror.edit("device") as values:
    ...     values += 1
    >>> mirror.get("host").tolist()
    [1.0, 1.0, 1.0]
    """

    def __init__(self, array: Any) -> None:
        array = as_block(array) if is_on_device(array) else np.asarray(array)
        self._copies = _Copies(array)
        self._keys: tuple[tuple[Any, ...], ...] = ()
        self._outline = np.broadcast_to(np.empty((), array.dtype), array.shape)

    @classmethod
    def empty(
        cls, shape: Any, dtype: DTypeLike = float, order: Order = "C", where: Where = "host"
    ) -> Mirror:
        """Make a mirror of undefined values, with memory in only one place.

        Parameters
        ----------
        shape : int or tuple of int
            The length of each axis.
        dtype : dtype, default: float
            The type of the values.
        order : {"C", "F"}, default: "C"
            The memory layout.
        where : {"host", "device"} or int, default: "host"
            The place of the first copy.

        Returns
        -------
        Mirror

        Examples
        --------
        >>> import xr_backend as xb
        >>> xb.Mirror.empty((2, 3), "f4", where="device").shape
        (2, 3)
        """
        shape = np.broadcast_shapes(shape)
        return cls(_prototype(_place(where)).empty(shape, np.dtype(dtype), order))

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return self._outline.shape

    @property
    def dtype(self) -> np.dtype:
        """The type of the values."""
        return self._outline.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self._outline.ndim

    def get(self, where: Where) -> Any:
        """Return the values in one place, to read. To write, use `edit`.

        Parameters
        ----------
        where : {"host", "device"} or int
            The place. Values are transferred only if its copy is absent or out of date.

        Returns
        -------
        NumPy or CuPy array

        Examples
        --------
        >>> import cupy, numpy as np, xr_backend as xb
        >>> isinstance(xb.Mirror(np.zeros(3)).get("device"), cupy.ndarray)
        True
        """
        view = self._view(self._copies.fresh(_place(where)))
        _protect(view)
        return view

    @contextmanager
    def edit(self, where: Where) -> Iterator[Any]:
        """Write to the values in one place, during a `with` block.

        Parameters
        ----------
        where : {"host", "device"} or int
            The place. The copy in every other place goes out of date.

        Yields
        ------
        NumPy or CuPy array

        Examples
        --------
        >>> import numpy as np, xr_backend as xb
        >>> mirror = xb.Mirror(np.zeros(3))
        >>> with mirror.edit("host") as values:
        ...     values[0] = 5
        >>> mirror.get("host").tolist()
        [5.0, 0.0, 0.0]
        """
        with self._copies.editing(_place(where)) as array:
            view = self._view(array)
            try:
                yield view
            finally:
                _protect(view)

    def mark_changed(self, where: Where) -> None:
        """Tell the mirror that one copy was written to outside `edit`.

        Parameters
        ----------
        where : {"host", "device"} or int
            The place that changed. The copy in every other place goes out of date.

        Examples
        --------
        >>> import numpy as np, xr_backend as xb
        >>> values = np.zeros(3)
        >>> mirror = xb.Mirror(values)
        >>> values[0] = 5
        >>> mirror.mark_changed("host")
        """
        self._copies.changed(_place(where), whole=not self._keys)

    def __getitem__(self, key: Any) -> Mirror:
        """Return a view, which is a Mirror that shares this one's copies.

        Parameters
        ----------
        key : index
            Integers, slices, None or an ellipsis. For a list or a mask, index the result of `get`.

        Examples
        --------
        >>> import numpy as np, xr_backend as xb
        >>> xb.Mirror(np.arange(4))[1:3].get("host").tolist()
        [1, 2]
        """
        key = key if isinstance(key, tuple) else (key,)
        for item in key:
            basic = item is None or item is ... or isinstance(item, Integral | slice)
            if not basic or isinstance(item, bool):
                raise IndexError(
                    f"A view of a Mirror takes integers and slices, not {type(item).__name__}. "
                    "To gather values, index the result of .get()."
                )
        if ... not in key:
            key += (...,)  # so that one element is a view too
        view = object.__new__(type(self))
        view._copies, view._keys = self._copies, (*self._keys, key)
        view._outline = self._outline[key]
        return view

    def __len__(self) -> int:
        """The length of the first axis."""
        return len(self._outline)

    def __repr__(self) -> str:
        return f"<Mirror {self.shape} {self.dtype}, fresh on {self._copies.fresh_places}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (np.array(self.get("host")),)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        """Return the host's copy, for `numpy.asarray`.

        Parameters
        ----------
        dtype : dtype, optional
            The type to convert to.
        copy : bool, optional
            As in `numpy.array`.

        Examples
        --------
        >>> import numpy as np, xr_backend as xb
        >>> np.asarray(xb.Mirror(np.arange(3))).tolist()
        [0, 1, 2]
        """
        return np.array(self.get("host"), dtype, copy=copy)

    def __cupy_get_ndarray__(self) -> Any:
        """Return the current GPU's copy, for CuPy's functions."""
        return self.get("device")

    def __dlpack_device__(self) -> tuple[int, int]:
        """The DLPack device that was last written to, since its copy is always up to date."""
        place = self._copies.fresh_places[0]
        return CPU if place == "host" else (_CUDA, place)

    def __dlpack__(self, *, dl_device: tuple[int, int] | None = None, **request: Any) -> Any:
        """Export one copy, for any library's `from_dlpack`.

        Parameters
        ----------
        dl_device : tuple of int, optional
            The DLPack device whose copy is wanted. By default, the one last written to.
        **request
            DLPack's `stream`, `max_version` and `copy`.

        Examples
        --------
        >>> import numpy as np, xr_backend as xb
        >>> np.from_dlpack(xb.Mirror(np.arange(3))).tolist()
        [0, 1, 2]
        """
        kind, number = dl_device or self.__dlpack_device__()
        if (kind, number) != CPU and kind != _CUDA:
            raise BufferError(f"A Mirror has no copy on DLPack device {dl_device}.")
        return as_dlpack(self.get(number if kind == _CUDA else "host")).__dlpack__(**request)

    def _view(self, array: Any) -> Any:
        for key in ((...,), *self._keys):
            array = array[key]
        return array


class _Copies:
    """What a mirror and its views share: the copies, and which of them are fresh."""

    def __init__(self, array: Any) -> None:
        place: Place = array.device.id if is_on_device(array) else "host"
        self._arrays = {place: array}
        self._layout = array.shape, array.dtype, order_of(array)
        self._lock = threading.RLock()
        self._edits: list[Place] = []
        self.changed(place, whole=True)

    def fresh(self, place: Place, writable: bool = False) -> Any:
        with self._lock:
            source = self.fresh_places[0]
            if source != "host":
                with self._arrays[source].device:
                    load_cupy().cuda.get_current_stream().wait_event(self._written)
            array, stale = self._arrays.get(place), place not in self.fresh_places
            if array is None:
                array = _prototype(place).empty(*self._layout)
            elif place == "host" and (stale or writable) and not array.flags.writeable:
                array = array.copy(order="K")
            if stale:
                copy_into(self._arrays[source], array)
                if not self._edits:
                    self.fresh_places.append(place)
            self._arrays[place] = array
            return array

    @contextmanager
    def editing(self, place: Place) -> Iterator[Any]:
        with self._lock:
            self._refuse_second_writer(place)
            array = self.fresh(place, writable=True)
            self.changed(place, whole=True)
            self._edits.append(place)
        try:
            yield array
        finally:
            with self._lock:
                self._edits.pop()
                self.changed(place, whole=True)

    def changed(self, place: Place, whole: bool) -> None:
        with self._lock:
            self._refuse_second_writer(place)
            if place not in self._arrays or not (whole or place in self.fresh_places):
                raise ValueError(
                    f"This Mirror has no fresh copy on {place!r} that could have been changed. "
                    f"Write inside `with mirror.edit({place!r}) as values:`."
                )
            self.fresh_places: list[Place] = [place]
            if place != "host":
                with self._arrays[place].device:
                    self._written = load_cupy().cuda.get_current_stream().record()

    def _refuse_second_writer(self, place: Place) -> None:
        if self._edits and self._edits[0] != place:
            raise ValueError(
                f"This Mirror is being edited on {self._edits[0]!r}, so a write on {place!r} "
                "would be lost. Leave that `with` block first."
            )


def _place(where: Where) -> Place:
    if where == "host":
        return "host"
    if where == "device":
        return load_cupy().cuda.Device().id
    if isinstance(where, Integral) and not isinstance(where, bool):
        load_cupy(int(where))
        return int(where)
    raise ValueError(f"where must be 'host', 'device' or a device's number, not {where!r}.")


def _prototype(place: Place) -> Prototype:
    return NUMPY if place == "host" else CuPyPrototype(place)


def _protect(view: Any) -> None:
    """Make a view read-only, if it is on the host. CuPy has no such flag."""
    if isinstance(view, np.ndarray):
        view.flags.writeable = False
