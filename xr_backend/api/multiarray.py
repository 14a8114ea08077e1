"""One array over several GPUs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from itertools import pairwise
from typing import Any

import dask
import numpy as np
import xarray as xr
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike, NDArray

from xr_backend.api.array import Array
from xr_backend.compat.xarray_variables import data_of
from xr_backend.engine.variable import with_prototype
from xr_backend.graph.array import SourceArray
from xr_backend.memory.cuda import (
    copy_into,
    dense,
    download,
    is_on_device,
    load_cupy,
)
from xr_backend.memory.cuda_prototype import CuPyPrototype, as_block
from xr_backend.memory.devices import Running, current_stream, known_devices, on_each, own_stream
from xr_backend.memory.mirror import Mirror


class MultiArray:
    """One array with a part on each of several GPUs. Make it with `split`, `clone` or `empty`.

    Examples
    --------
    >>> import xr_backend as xb
    >>> kelvin = xb.MultiArray.split(xb.open_zarr("era.zarr").t2m[:4, :2, :3], [0, 1])
    >>> celsius = kelvin.map(lambda part: part - 273.15)
    >>> celsius.gather().shape
    (4, 2, 3)
    """

    _parts: dict[int, Any]
    _axis: int | None
    _running: dict[int, Running]

    def __init__(self, *_: Any, **__: Any) -> None:
        raise TypeError("Make a MultiArray with MultiArray.split, .clone or .empty.")

    @classmethod
    def _of(cls, parts: Mapping[int, Any], axis: int | None) -> MultiArray:
        array = object.__new__(cls)
        array._parts, array._axis, array._running = dict(parts), axis, {}
        return array

    @classmethod
    def split(cls, x: Any, devices: Iterable[int], *, axis: int = 0) -> MultiArray:
        """Divide an array evenly among GPUs.

        Parameters
        ----------
        x : array, Array or DataArray
            The values. If they are stored or lazy, each GPU reads only its part.
        devices : list of int
            The GPUs' numbers, in the order of the parts.
        axis : int, default: 0
            The axis to divide.

        Returns
        -------
        MultiArray

        Examples
        --------
        >>> import numpy as np, xr_backend as xb
        >>> xb.MultiArray.split(np.ones((4, 3)), [0, 1]).parts[1].shape
        (2, 3)
        """
        x, devices = _indexable(x), known_devices(devices)
        axis = normalize_axis_index(axis, len(x.shape))
        keys = _keys(_shares(x.shape[axis], devices), axis)
        return cls._of(on_each(devices, lambda device: _load(x, keys[device], device)), axis)

    @classmethod
    def clone(cls, x: Any, devices: Iterable[int]) -> MultiArray:
        """Put a whole copy of an array on each GPU.

        Parameters
        ----------
        x : array, Array or DataArray
            The values. If they are stored or lazy, they are read once.
        devices : list of int
            The GPUs' numbers.

        Returns
        -------
        MultiArray

        Examples
        --------
        >>> import numpy as np, xr_backend as xb
        >>> xb.MultiArray.clone(np.ones((4, 3)), [0, 1]).parts[1].shape
        (4, 3)
        """
        x, (first, *others) = _indexable(x), known_devices(devices)
        block = on_each([first], lambda device: _load(x, (...,), device))[first]
        copies = on_each(others, lambda device: _load(block, (...,), device))
        return cls._of({first: block, **copies}, None)

    @classmethod
    def empty(
        cls, shape: Any, dtype: DTypeLike, devices: Iterable[int], *, axis: int = 0
    ) -> MultiArray:
        """Make an array of undefined values, divided as `split` would divide it.

        Parameters
        ----------
        shape : int or tuple of int
            The shape of the whole.
        dtype : dtype
            The type of the values.
        devices : list of int
            The GPUs' numbers, in the order of the parts.
        axis : int, default: 0
            The axis to divide.

        Returns
        -------
        MultiArray

        Examples
        --------
        >>> import xr_backend as xb
        >>> xb.MultiArray.empty((4, 6), "f4", [0, 1], axis=1).parts[0].shape
        (4, 3)
        """
        shape = np.broadcast_shapes(shape)
        axis = normalize_axis_index(axis, len(shape))
        parts = {
            device: CuPyPrototype(device).empty(_resized(shape, axis, share), np.dtype(dtype))
            for device, share in _shares(shape[axis], known_devices(devices)).items()
        }
        return cls._of(parts, axis)

    @property
    def parts(self) -> dict[int, Any]:
        """The CuPy array on each GPU, by number. It is ready for that GPU's current stream."""
        for device in self._parts:
            self._precede(device, current_stream(device))
        return dict(self._parts)

    @property
    def axis(self) -> int | None:
        """The axis along which the parts lie end to end. None if each is the whole array."""
        return self._axis

    @property
    def dtype(self) -> np.dtype:
        """The type of the values."""
        return np.result_type(*(part.dtype for part in self._parts.values()))

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the whole array."""
        shapes, axis = [part.shape for part in self._parts.values()], self.axis
        if axis is None:
            return shapes[0]
        if not any(shapes):  # one number from each device
            return (len(shapes),)
        if min(map(len, shapes)) <= axis or len({_resized(s, axis, 0) for s in shapes}) > 1:
            raise ValueError(
                f"Parts of shapes {shapes} cannot be joined along axis {axis}. "
                "Reduce with keepdims=True, or take them from .parts."
            )
        return _resized(shapes[0], axis, sum(shape[axis] for shape in shapes))

    def map(
        self, fn: Callable[..., Any], *others: Any, streams: Mapping[int, Any] | None = None
    ) -> MultiArray | None:
        """Call a function on every part at once, without waiting for the GPUs to finish.

        Parameters
        ----------
        fn : callable
            Called as `fn(part, *others)`. It returns None, or a CuPy array on the part's GPU.
        *others
            More arguments. Of a MultiArray among them, `fn` gets the part on the same GPU.
        streams : dict, optional
            The CuPy stream to use on each GPU, by number.

        Returns
        -------
        MultiArray or None
            What `fn` returned.

        Examples
        --------
        >>> import numpy as np, xr_backend as xb
        >>> a = xb.MultiArray.split(np.arange(4.0), [0, 1])
        >>> a.map(lambda x, y: x + y, a).gather().tolist()
        [0.0, 2.0, 4.0, 6.0]
        """
        operands = [self, *(other for other in others if isinstance(other, MultiArray))]
        divided = next((x for x in operands if x.axis is not None), self)
        for operand in operands:
            divided._match(operand)
        if streams is not None:
            self._check_streams(streams)
        running: dict[int, Running] = {}

        def run(device: int) -> Any:
            stream = own_stream(device) if streams is None else streams[device]
            stream.wait_event(current_stream(device).record())
            for operand in operands:
                operand._precede(device, stream)
            arguments = [x._parts[device] if isinstance(x, MultiArray) else x for x in others]
            try:
                with stream:
                    return fn(self._parts[device], *arguments)
            finally:
                running[device] = Running(stream.record(), [self._parts[device], *arguments])

        try:
            results = on_each(self._parts, run)
        finally:
            for operand in operands:
                operand._running.update(running)
        if all(part is None for part in results.values()):
            return None
        for device, part in results.items():
            if not is_on_device(part) or part.device.id != device:
                raise TypeError(f"fn must return None or a CuPy array on its device, {device}.")
        result = self._of({d: as_block(results[d]) for d in divided._parts}, divided.axis)
        result._running = running
        return result

    def synchronize(self) -> None:
        """Wait until the work of `map`, and each GPU's current stream, has finished."""
        for device in self.parts:
            with load_cupy().cuda.Device(device):
                current_stream(device).synchronize()
        self._running = {}

    def set(self, other: Any) -> None:
        """Overwrite the values, in the same memory.

        Parameters
        ----------
        other : MultiArray, array, Array or DataArray
            Values of the same shape. A MultiArray must be divided in the same way.

        Examples
        --------
        >>> import numpy as np, xr_backend as xb
        >>> a = xb.MultiArray.empty(4, "f8", [0, 1])
        >>> a.set(np.arange(4.0))
        >>> a.gather().tolist()
        [0.0, 1.0, 2.0, 3.0]
        """
        parts = self.parts
        if isinstance(other, MultiArray):
            self._match(other)
            given = other.parts
        else:
            other, axis = _indexable(other), self.axis
            if tuple(other.shape) != self.shape:
                raise ValueError(f"Cannot set shape {self.shape} from shape {other.shape}.")
            keys: Mapping[int, tuple[Any, ...]] = dict.fromkeys(parts, (...,))
            if axis is not None:
                keys = _keys({device: part.shape[axis] for device, part in parts.items()}, axis)
            given = on_each(parts, lambda device: _load(other, keys[device], device))
        ours, theirs = ({d: each[d].shape for d in parts} for each in (parts, given))
        if ours != theirs:
            raise ValueError(f"Cannot set parts of shapes {ours} from parts of shapes {theirs}.")
        on_each(parts, lambda d: load_cupy().copyto(parts[d], given[d], casting="same_kind"))
        self.synchronize()

    def gather(self) -> NDArray[Any]:
        """Return the whole array as one NumPy array."""
        shape, parts = self.shape, self.parts
        if self.axis is None:
            return download(next(iter(parts.values())))
        values = list(on_each(parts, lambda device: download(parts[device])).values())
        return np.concatenate(values, self.axis) if values[0].ndim else np.reshape(values, shape)

    def __repr__(self) -> str:
        shapes = {device: part.shape for device, part in self._parts.items()}
        return f"<MultiArray {self.dtype}, axis {self.axis}, parts {shapes}>"

    def _precede(self, device: int, stream: Any) -> None:
        """Make `stream` wait for what `map` does with our part."""
        if device in self._running:
            with load_cupy().cuda.Device(device):
                stream.wait_event(self._running[device].done)

    def _match(self, other: MultiArray) -> None:
        self._check_devices(other._parts, "the other is on")
        ours, theirs = list(self._parts), list(other._parts)
        if ours != theirs and self.axis is not None and other.axis is not None:
            raise ValueError(
                f"This MultiArray is divided over devices {ours}, but the other over {theirs}, so "
                "their parts do not correspond. Give the devices in the same order."
            )

    def _check_streams(self, streams: Mapping[int, Any]) -> None:
        self._check_devices(streams, "streams= has")
        for device, stream in streams.items():
            if stream.device_id not in (device, -1):  # the null stream is every device's
                raise ValueError(
                    f"The stream for device {device} belongs to device {stream.device_id}. "
                    f"Create it inside `with cupy.cuda.Device({device}):`."
                )

    def _check_devices(self, devices: Iterable[int], phrase: str) -> None:
        if set(devices) != set(self._parts):
            raise ValueError(
                f"This MultiArray is on devices {sorted(self._parts)}, but {phrase} "
                f"{sorted(devices)}. Use the same devices for both."
            )


def _shares(length: int, devices: list[int]) -> dict[int, int]:
    share, extra = divmod(length, len(devices))
    return {device: share + (n < extra) for n, device in enumerate(devices)}


def _keys(shares: Mapping[int, int], axis: int) -> dict[int, tuple[slice, ...]]:
    spans = pairwise(np.cumsum([0, *shares.values()]).tolist())
    return {d: (*[slice(None)] * axis, slice(*span)) for d, span in zip(shares, spans, strict=True)}


def _resized(shape: tuple[int, ...], axis: int, length: int) -> tuple[int, ...]:
    return (*shape[:axis], length, *shape[axis + 1 :])


def _indexable(x: Any) -> Any:
    """`x`, ready to be indexed and copied by other threads, whose streams are not the caller's."""
    x = x.variable if isinstance(x, xr.DataArray) else x
    block: Any = data_of(x) if isinstance(x, xr.Variable) else x
    if is_on_device(block):
        with block.device:
            current_stream(block.device.id).synchronize()
    return x if hasattr(x, "shape") and not isinstance(x, Mirror) else np.asarray(x)


def _load(x: Any, key: tuple[Any, ...], device: int) -> Any:
    """`x[key]` on `device`, which is current, in memory of its own."""
    prototype = CuPyPrototype(device)
    if isinstance(x, Array):
        return x.read(key, prototype=prototype)
    part = x[key]
    if isinstance(part, xr.Variable):
        if (unread := with_prototype(part, prototype)) is not None:
            return unread.data
        part = part.data
    if isinstance(part, SourceArray) and (stored := part.with_prototype(prototype)) is not None:
        # In this thread: Dask's own have another device current.
        return dense(stored.rechunk(-1).compute(scheduler="synchronous"), "C")
    if dask.is_dask_collection(part) and is_on_device(part := part.compute()):
        part.device.synchronize()
    block = prototype.empty(part.shape, part.dtype)
    copy_into(part, block)
    return block
