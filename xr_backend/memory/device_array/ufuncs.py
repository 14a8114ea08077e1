"""Ufuncs and their methods."""

from __future__ import annotations

import functools
import sys
from typing import Any

import cupy
import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from xr_backend.memory.cuda import download
from xr_backend.memory.device_array import products
from xr_backend.memory.device_array.arithmetic import CORRECTED
from xr_backend.memory.device_array.calls import Operation
from xr_backend.memory.device_array.indexing import apart, device_key
from xr_backend.memory.device_array.segments import JOINS, reduce_runs

_REDUCTIONS = {
    "add": cupy.sum,
    "multiply": cupy.prod,
    "maximum": cupy.max,
    "minimum": cupy.min,
    "fmax": cupy.nanmax,
    "fmin": cupy.nanmin,
    "logical_and": cupy.all,
    "logical_or": cupy.any,
}


@functools.lru_cache(1024)
def operation(ufunc: np.ufunc, method: str) -> Operation:
    work, parameters = _METHODS[method]
    name = ufunc.__name__ + ("" if method == "__call__" else f".{method}")
    on_device: Any = functools.partial(work, ufunc) if _counterpart(ufunc) else None
    if ufunc is np.matmul and method == "__call__":
        on_device = _matmul
    prefix = "numpy." if getattr(np, ufunc.__name__, None) is ufunc else ""
    return Operation(prefix + name, getattr(ufunc, method), on_device, parameters, method == "at")


@functools.lru_cache(1024)
def _counterpart(ufunc: np.ufunc) -> Any:
    """CuPy's ufunc for one of NumPy's or SciPy's, and not for another's of the same name."""
    name, found = ufunc.__name__, None
    if getattr(np, name, None) is ufunc:
        found = getattr(cupy, name, None)
    elif getattr(sys.modules.get("scipy.special"), name, None) is ufunc:
        import cupyx.scipy.special

        found = getattr(cupyx.scipy.special, name, None)
    return found if isinstance(found, cupy.ufunc) else None


def _call(ufunc: np.ufunc, *inputs: Any, out: Any = (), where: Any = True, **options: Any) -> Any:
    options = {name: value for name, value in options.items() if name not in ("order", "subok")}
    if ufunc not in CORRECTED or (results := CORRECTED[ufunc](*inputs)) is None:
        mask = {"_where": where} if out and where is not True else {}
        return _counterpart(ufunc)(*inputs, *out, **mask, **options)
    if options.keys() - {"casting"}:
        raise NotImplementedError(f"CuPy lacks it with {', '.join(options)}")
    for target, result in zip(out, results, strict=False):
        cupy.copyto(target, result, where=None if where is True else where, **options)
    return tuple(out or results) if ufunc.nout > 1 else (out or results)[0]


def _matmul(a: Any, b: Any, out: Any = ()) -> Any:
    product = products.matmul(a, b)
    if out and not np.can_cast(product.dtype, out[0].dtype, "same_kind"):
        raise TypeError("out has another type")
    return _deliver(product, out)


def _outer(ufunc: np.ufunc, a: Any, b: Any, **options: Any) -> Any:
    a, b = cupy.asarray(a), cupy.asarray(b)
    return _call(ufunc, a.reshape(a.shape + (1,) * b.ndim), b, **options)


def _at(ufunc: np.ufunc, array: Any, key: Any, values: Any) -> None:
    if ufunc is not np.add and array.dtype.kind == "f":
        raise NotImplementedError("CuPy's treats NaN differently")
    _counterpart(ufunc).at(array, device_key(key, array.shape), apart(values, array))


def _reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = (),
    keepdims: bool = False,
) -> Any:
    dtype = _result_type(ufunc, array, dtype, out)
    if ufunc in (np.add, np.multiply):
        result = _REDUCTIONS[ufunc.__name__](array, axis, dtype, keepdims=keepdims)
    elif reduce := _REDUCTIONS.get(ufunc.__name__):
        result = reduce(array.astype(dtype, copy=False), axis, keepdims=keepdims)
    else:
        result = _reduceat(ufunc, array, [0], axis, dtype)
        result = result if keepdims else result.squeeze(axis)
    return _deliver(result, out)


def _accumulate(
    ufunc: np.ufunc, array: Any, axis: int = 0, dtype: Any = None, out: Any = ()
) -> Any:
    dtype, axis = _result_type(ufunc, array, dtype, out), normalize_axis_index(axis, array.ndim)
    if ufunc in (np.add, np.multiply):
        return _deliver(_counterpart(ufunc).accumulate(array, axis, dtype), out)
    result = array.astype(dtype)
    front, reach = cupy.moveaxis(result, axis, 0), 1
    while reach < len(front):  # each pass doubles the values that a result has seen
        front[reach:] = _counterpart(ufunc)(front[:-reach], front[reach:])
        reach *= 2
    return _deliver(result, out)


def _reduceat(
    ufunc: np.ufunc, array: Any, indices: Any, axis: int = 0, dtype: Any = None, out: Any = ()
) -> Any:
    dtype, axis = _result_type(ufunc, array, dtype, out), normalize_axis_index(axis, array.ndim)
    starts = np.array(download(indices) if isinstance(indices, cupy.ndarray) else indices)
    starts, length = starts.astype(np.intp, casting="same_kind"), array.shape[axis]
    if starts.ndim != 1 or starts.min() < 0 or starts.max() >= length:
        raise ValueError("the indices are out of bounds")
    lengths = np.maximum(np.diff(starts, append=length), 1)
    rows = np.arange(lengths.sum()) + np.repeat(starts - np.cumsum(lengths) + lengths, lengths)
    return _deliver(reduce_runs(ufunc.__name__, array, axis, rows, lengths, dtype), out)


def _result_type(ufunc: np.ufunc, array: Any, dtype: Any, out: Any) -> np.dtype:
    """That of NumPy's reduction, if the ufunc may be applied in any order."""
    if ufunc.__name__ not in JOINS:
        raise NotImplementedError("CuPy lacks it")
    target = np.empty(1, out[0].dtype) if out else None
    return ufunc.reduce(np.zeros(1, array.dtype), dtype=dtype, out=target, keepdims=True).dtype


def _deliver(result: Any, out: Any) -> Any:
    if not out:
        return result
    if out[0].shape != result.shape:
        raise ValueError("out has another shape")
    out[0][...] = result
    return out[0]


_METHODS: dict[str, tuple[Any, tuple[str, ...]]] = {
    "__call__": (_call, ()),
    "outer": (_outer, ()),
    "at": (_at, ("a", "key")),
    "reduce": (_reduce, ()),
    "accumulate": (_accumulate, ()),
    "reduceat": (_reduceat, ("array", "indices")),
}
