"""NumPy's functions, and the methods of its arrays. Most are CuPy's of the same name."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import cupy
import numpy as np

from xr_backend.memory.device_array import amended, indexing, products, quantiles
from xr_backend.memory.device_array.calls import Operation

Function = Callable[..., Any]

_QUANTILES = np.quantile, np.nanquantile, np.percentile, np.nanpercentile
# Those that CuPy lacks, or does otherwise than NumPy. None sends one to the host.
_OWN: dict[Function, Function | None] = {
    np.take: indexing.take,
    np.take_along_axis: indexing.take_along_axis,
    np.put: indexing.put,
    np.put_along_axis: indexing.put_along_axis,
    np.einsum: products.einsum,
    np.tensordot: products.tensordot,
    np.dot: products.dot,
    **{each: partial(quantiles.quantile, each) for each in _QUANTILES},
    **{each: partial(quantiles.median, each) for each in (np.median, np.nanmedian)},
    np.pad: amended.pad,
    np.unravel_index: amended.unravel_index,
    np.angle: amended.angle,
    np.broadcast_arrays: amended.broadcast_arrays,
    np.histogram: amended.histogram,
    np.clip: amended.clip,
    np.argmax: partial(amended.arg, cupy.ndarray.argmax),
    np.argmin: partial(amended.arg, cupy.ndarray.argmin),
    np.nanstd: partial(amended.nanspread, cupy.nanstd),
    np.nanvar: partial(amended.nanspread, cupy.nanvar),
    np.nanargmax: partial(amended.nanarg, cupy.nanargmax),
    np.nanargmin: partial(amended.nanarg, cupy.nanargmin),
    np.unstack: lambda x, axis=0: tuple(cupy.moveaxis(x, axis, 0)),
    np.apply_along_axis: None,  # a launch for each row is slower than a download
    # CuPy goes by way of a Fourier transform, in which one NaN spoils every value.
    **dict.fromkeys((np.convolve, np.correlate, np.polymul)),
}
_OWN_METHODS = {
    f.__name__: _OWN[f] for f in (np.argmax, np.argmin, np.clip, np.dot, np.put, np.take)
}
_OWN_METHODS["astype"] = amended.astype
_IN_PLACE = {np.copyto, np.fill_diagonal, np.place, np.put, np.put_along_axis, np.putmask}
_IN_PLACE_METHODS = {"fill", "partition", "put", "sort"}

# Parameters that cannot be found by inspection, in some release of NumPy.
_PARAMETERS = {
    "astype": ("a", "dtype"),
    "concatenate": ("arrays", "axis", "out", "dtype"),
    "dot": ("a", "b", "out"),
    "empty_like": ("prototype", "dtype", "order", "subok", "shape"),
    "copyto": ("dst",),
    **dict.fromkeys(("fill", "putmask"), ("a",)),
    "ravel_multi_index": ("multi_index", "dims"),
    "unravel_index": ("indices", "shape"),
    **dict.fromkeys(("empty", "zeros"), ("shape", "dtype")),
    **dict.fromkeys(("array", "asarray", "asanyarray", "ascontiguousarray"), ("a", "dtype")),
}


@functools.lru_cache(1024)
def operation(function: Function) -> Operation:
    package, *path = (name := f"{function.__module__}.{function.__name__}").split(".")
    theirs = functools.reduce(lambda x, name: getattr(x, name, None), path, cupy)
    on_device = _OWN.get(function, theirs if package == "numpy" else None)
    if on_device is not None:
        on_device = partial(_without_defaults, on_device, _defaults(function))
    return Operation(name, function, on_device, _parameters(function), function in _IN_PLACE)


def method(name: str) -> Operation:
    function = getattr(np, name, None)
    on_device = _OWN_METHODS.get(name) or getattr(cupy.ndarray, name)
    return Operation(
        f"numpy.ndarray.{name}",
        getattr(np.ndarray, name),
        partial(_without_defaults, on_device, {} if name == "astype" else _defaults(function)),
        _PARAMETERS[name] if name in _PARAMETERS else _parameters(function),
        name in _IN_PLACE_METHODS,
    )


def _without_defaults(
    work: Function, defaults: dict[str, Any], /, *args: Any, **options: Any
) -> Any:
    """CuPy lacks many of NumPy's options, but has no need of one that is at its default."""
    given = {
        name: value
        for name, value in options.items()
        if name not in defaults
        or type(value) is not type(defaults[name])
        or value != defaults[name]
    }
    return work(*args, **given)


def _signature(function: Any) -> list[inspect.Parameter]:
    try:
        return [*inspect.signature(function).parameters.values()]
    except (TypeError, ValueError):
        return []


def _parameters(function: Any) -> tuple[str, ...]:
    names = (p.name for p in _signature(function) if p.kind <= p.POSITIONAL_OR_KEYWORD)
    return _PARAMETERS.get(function.__name__, tuple(names))


def _defaults(function: Any) -> dict[str, Any]:
    return {p.name: p.default for p in _signature(function) if p.default is not p.empty}
