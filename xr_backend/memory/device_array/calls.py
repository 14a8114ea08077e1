"""Run one NumPy operation on blocks and host operands: on the device, or else on the host."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any

import cupy
import numpy as np
import pandas as pd

from xr_backend.memory.cuda import download, fits_device, plain, upload
from xr_backend.memory.device_array.departures import ran_on_host
from xr_backend.memory.device_array.operands import is_shared, shared
from xr_backend.memory.prototype import order_of

HOST_ARRAYS = (np.ndarray, pd.Index, pd.Series)

# NumPy's names for parameters that say how to compute, not on what. CuPy wants them on the host.
_SETTINGS = {
    *("axis", "axes", "axis1", "axis2", "source", "destination", "offset", "shift", "k", "kth"),
    *("shape", "new_shape", "window_shape", "dims", "reps", "repeats", "indices_or_sections"),
    *("pad_width", "constant_values", "end_values", "stat_length", "n", "s", "range", "obj"),
    *("dtype", "decimals", "minlength", "num", "optimize", "ord"),
}
# Those for which CuPy takes no scalar.
_ARRAYS = {"test_elements", "v"}
# Those that an operation checks on the host, if it can, and then uploads by itself.
_CHECKED = {"key", "indices", "ind", "q"}

# CuPy says in all these ways that it lacks a case. If the call is at fault, NumPy says so again.
_REFUSALS = (
    *(AttributeError, ImportError, OverflowError, RuntimeError, TypeError, ValueError),
    cupy.cuda.compiler.CompileException,
)


class Invalid(ValueError):
    """The values are at fault, as NumPy would say too. So they need not be taken to it."""


@dataclass(frozen=True)
class Operation:
    name: str
    on_host: Callable[..., Any]
    on_device: Callable[..., Any] | None  # takes and gives CuPy's own class
    parameters: tuple[str, ...] = ()  # the names of the first positional ones
    in_place: bool = False  # whether it writes to its first parameter

    def run(self, device: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        """The result, which is one of the arguments wherever NumPy's would be."""
        named = [*zip(chain(self.parameters, repeat("")), args, strict=False), *options.items()]
        written = ("out", *self.parameters[: self.in_place])
        targets = [*leaves([x for name, x in named if name in written])]
        with device:
            try:
                if self.on_device is None:
                    raise NotImplementedError("there is no equal of it for the GPU")
                if any(isinstance(target, HOST_ARRAYS) for target in targets):
                    raise TypeError("it writes to a host array")
                move = _ToDevice()
                values = [move.argument(name, value) for name, value in named]
                return move.back(_call(self.on_device, values, options))
            except Invalid:
                raise
            except _REFUSALS as refusal:
                reason = textwrap.shorten(str(refusal), 120).rstrip(".")
            copies = _ToHost()
            result = _call(self.on_host, [copies.argument(value) for _, value in named], options)
            copies.write_back(targets)
            if copies.largest > 1:
                ran_on_host(self.name, reason)
            return copies.back(result)


def nested(function: Callable[[Any], Any], value: Any) -> Any:
    """`value`, with `function` applied to whatever its lists and tuples hold."""
    if not isinstance(value, list | tuple):
        return function(value)
    items = [nested(function, item) for item in value]
    return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def has_device_form(dtype: np.dtype) -> bool:
    return fits_device(dtype) and dtype.isnative


def _call(function: Callable[..., Any], values: list[Any], options: dict[str, Any]) -> Any:
    count = len(values) - len(options)
    return function(*values[:count], **dict(zip(options, values[count:], strict=True)))


class _ToDevice:
    """Gives the arguments of one call to CuPy."""

    def __init__(self) -> None:
        self._blocks: dict[int, tuple[Any, Any]] = {}  # by a view's id: it, and what it shows

    def argument(self, name: str, value: Any) -> Any:
        if name == "dtype" and value is not None and not has_device_form(np.dtype(value)):
            raise TypeError(f"CuPy cannot hold {np.dtype(value)}")
        if name in _SETTINGS:
            return nested(lambda x: x.tolist() if _is_array(x) else x, value)
        if name in _CHECKED:
            return nested(self._view, value)
        return self._operand(np.asarray(value) if name in _ARRAYS and np.isscalar(value) else value)

    def back(self, result: Any) -> Any:
        return nested(self._result, result)

    def _operand(self, value: Any) -> Any:
        if isinstance(value, list | tuple | range):
            if any(x is None or _is_array(x) for x in leaves(value)):
                items = [*map(self._operand, value)]
                return tuple(items) if isinstance(value, tuple) else items
        elif not isinstance(value, HOST_ARRAYS):
            return self._view(value)
        values = np.asanyarray(value)
        if type(values) not in (np.ndarray, np.memmap):
            raise TypeError(f"CuPy has no {type(values).__name__}")
        if not fits_device(values.dtype):
            raise TypeError(f"CuPy cannot hold {values.dtype}")
        return shared(values)

    def _view(self, value: Any) -> Any:
        if not isinstance(value, cupy.ndarray):
            return value
        view = plain(value)
        self._blocks[id(view)] = view, value
        return view

    def _result(self, value: Any) -> Any:
        if id(value) in self._blocks:
            return self._blocks[id(value)][1]
        return value.copy() if isinstance(value, cupy.ndarray) and is_shared(value) else value


class _ToHost:
    """Gives the arguments of one call to NumPy."""

    def __init__(self) -> None:
        self._copies: dict[int, Any] = {}  # by a block's id
        self._targets: dict[int, Any] = {}  # by the id of what NumPy wrote to

    @property
    def largest(self) -> int:
        return max((copy.size for copy in self._copies.values()), default=0)

    def argument(self, value: Any) -> Any:
        return nested(self._copy, value)

    def write_back(self, targets: list[Any]) -> None:
        for target in targets:
            written = self._copies.get(id(target), target)
            self._targets[id(written)] = target
            if written is not target:
                upload(written, target)

    def back(self, result: Any) -> Any:
        return nested(self._result, result)

    def _copy(self, value: Any) -> Any:
        if not isinstance(value, cupy.ndarray):
            return value
        if id(value) not in self._copies:
            self._copies[id(value)] = download(value)
        return self._copies[id(value)]

    def _result(self, value: Any) -> Any:
        if id(value) in self._targets:
            return self._targets[id(value)]
        if type(value) is not np.ndarray or not has_device_form(value.dtype):
            return value
        block = cupy.empty(value.shape, value.dtype, order_of(value))
        upload(value, block)
        return block


def _is_array(value: Any) -> bool:
    return isinstance(value, (cupy.ndarray, *HOST_ARRAYS))
