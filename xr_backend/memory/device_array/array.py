"""A CuPy array that behaves as NumPy's does beside host operands, and counts its copies."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from xr_backend.memory.cuda import allocating, download, plain, upload
from xr_backend.memory.device_array import departures, functions, indexing, ufuncs
from xr_backend.memory.device_array.calls import HOST_ARRAYS, Operation, leaves, nested
from xr_backend.memory.device_array.digest import digest
from xr_backend.memory.device_array.registration import register
from xr_backend.memory.prototype import order_of
from xr_backend.runtime import tally

_GET = Operation("Indexing", operator.getitem, indexing.getitem, ("a", "key"))
_SET = Operation("Assignment", operator.setitem, indexing.setitem, ("a", "key"), in_place=True)
_KNOWN = (cupy.ndarray, *HOST_ARRAYS)


class DeviceArray(cupy.ndarray):
    """A `cupy.ndarray` that uploads its host operands, and whose results are of its own class.

    It computes on its own device. What CuPy cannot do, NumPy does on the host, with a warning.
    """

    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]
    __array_priority__ = cupy.ndarray.__array_priority__ + 0.5

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(map(_takes_over, (*inputs, *options.get("out", ())))):
            return NotImplemented
        return _run(ufuncs.operation(ufunc, method), self, *map(_scalar, inputs), **options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if not all(issubclass(each, _KNOWN) for each in types):
            return NotImplemented
        if function is np.empty_like and isinstance(options.get("dtype"), list):
            raise TypeError("CuPy has no records.")  # so Dask's argmax keeps two arrays, here
        return _run(functions.operation(function), self, *args, **options)

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(key) if indexing.is_basic(key) else _run(_GET, self, self, key)

    def __setitem__(self, key: Any, values: Any) -> None:
        _run(_SET, self, self, key, _scalar(values))

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    def __index__(self) -> int:
        if self.ndim or self.dtype.kind not in "iu":
            raise TypeError("only integer scalar arrays can be converted to a scalar index")
        return int(self)

    def __round__(self, digits: int | None = None) -> Any:
        value: Any = self.get()[()]
        return round(value, digits)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("A block on a GPU cannot become a NumPy array without a copy.")
        departures.was_converted(self)
        return np.asarray(download(self), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (download(self),)

    def __dask_tokenize__(self) -> object:
        return type(self).__name__, self.shape, self.dtype.str, self.device.id, digest(self)

    def get(self, *args: Any, **options: Any) -> NDArray[Any]:
        """As CuPy's, which `float`, `item`, `repr` and `cupy.asnumpy` call too."""
        values = plain(self).get(*args, **options)
        tally.add(downloads=int(self.size > 0))
        return values

    def item(self, *place: Any) -> Any:
        one = self[place] if len(place) > 1 else self.ravel()[place] if place else self
        return one.get().item()

    def set(self, *args: Any, **options: Any) -> None:
        plain(self).set(*args, **options)
        tally.add(uploads=int(self.size > 0))

    def copy(self, order: str = "C") -> DeviceArray:
        """A copy on the current device, as CuPy's is."""
        return adopt(plain(self).copy(order))


def adopt(value: Any) -> Any:
    """A CuPy array as a `DeviceArray` in the same memory. Anything else is returned as it is."""
    is_other = isinstance(value, cupy.ndarray) and not isinstance(value, DeviceArray)
    return cupy.ndarray.view(value, type=DeviceArray) if is_other else value


def _run(operation: Operation, block: DeviceArray, /, *args: Any, **options: Any) -> Any:
    result = operation.run(block.device, args, options)
    given = {id(out) for out in (*args[:1], *leaves(options.get("out")))}
    return nested(lambda each: each if id(each) in given else adopt(each), result)


def _unpickle(values: NDArray[Any]) -> DeviceArray:
    with allocating(None, values.shape, values.dtype):
        block = DeviceArray(values.shape, values.dtype, order=order_of(values))
    upload(values, block)
    return block


def _takes_over(operand: Any) -> bool:
    """Whether it wraps arrays, as Dask's and xarray's objects do, and so takes the call itself."""
    return hasattr(operand, "__array_ufunc__") and not isinstance(operand, _KNOWN)


def _scalar(operand: Any) -> Any:
    """A host array of no dimensions as a scalar, which reaches a kernel without an upload."""
    is_number = type(operand) is np.ndarray and not operand.ndim and operand.dtype.kind in "biufc"
    return operand[()] if is_number else operand


# CuPy's operators and methods call its kernels directly, and so miss the two protocols above.


def _operator(ufunc: np.ufunc, on_host: Callable[..., Any], form: str) -> Callable[..., Any]:
    """`form` is "r" for a reflected operator, and "i" for one that works in place."""
    operation = ufuncs.operation(ufunc, "__call__")
    if form != "i":  # `==` and `!=` compare more types than their ufuncs do
        operation = dataclasses.replace(operation, on_host=on_host)

    def apply(self: DeviceArray, *others: Any) -> Any:
        if any(map(_takes_over, others)):
            return NotImplemented
        inputs = (*others, self) if form == "r" else (self, *others)
        options = {"out": (self,)} if form == "i" else {}
        return _run(operation, self, *map(_scalar, inputs), **options)

    return apply


def _method(name: str) -> Callable[..., Any]:
    operation = functions.method(name)
    return lambda self, *args, **options: _run(operation, self, self, *args, **options)


def _reshaping(own: Callable[..., Any]) -> Callable[..., Any]:
    """For one of CuPy's methods that has no operand."""

    def apply(self: DeviceArray, *args: Any, **options: Any) -> Any:
        with self.device:
            return adopt(own(self, *args, **options))

    return apply


def _part(name: str) -> property:
    """`real` or `imag`."""
    own = getattr(cupy.ndarray, name)
    assign = Operation("Assignment", getattr(np.ndarray, name).__set__, own.__set__, ("a",), True)
    return property(_reshaping(own.__get__), lambda self, x: _run(assign, self, self, x))


_ARITHMETIC: dict[str, np.ufunc] = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "matmul": np.matmul},
    **{"truediv": np.divide, "floordiv": np.floor_divide, "mod": np.remainder, "pow": np.power},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor},
    **{"lshift": np.left_shift, "rshift": np.right_shift},
}
_UNREFLECTED: dict[str, np.ufunc] = {
    **{"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal},
    **{"gt": np.greater, "ge": np.greater_equal},
    **{"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert},
}
_METHODS = (
    *("all", "any", "argmax", "argmin", "max", "mean", "min", "prod", "std", "sum", "trace", "var"),
    *("argpartition", "argsort", "partition", "searchsorted", "sort", "cumprod", "cumsum", "dot"),
    *("choose", "compress", "fill", "nonzero", "put", "repeat", "take"),
    *("astype", "clip", "conj", "conjugate", "round"),
)
_RESHAPING = (
    "byteswap",
    "diagonal",
    "flatten",
    "ptp",
    "ravel",
    "reshape",
    "__copy__",
    "__deepcopy__",
)


def _define_members() -> None:
    members: dict[str, Any] = {name: _method(name) for name in _METHODS}
    members |= {name: _reshaping(getattr(cupy.ndarray, name)) for name in _RESHAPING}
    members |= {name: _part(name) for name in ("real", "imag")}
    for name, ufunc in (_ARITHMETIC | _UNREFLECTED).items():
        for form in ("", "r", "i") if name in _ARITHMETIC else ("",):
            members[f"__{form}{name}__"] = _operator(ufunc, getattr(operator, f"__{name}__"), form)
    for form in "", "r":
        members[f"__{form}divmod__"] = _operator(np.divmod, divmod, form)
    for name, member in members.items():
        setattr(DeviceArray, name, member)


_define_members()
register(DeviceArray)
