"""The NumPy functions that our arrays answer themselves. None leaves a call to Dask."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import dask.array as da
import numpy as np

from xr_backend.graph.recipes import joins, products, reductions, windows
from xr_backend.graph.recipes.elementwise import are_operands, elementwise

_ELEMENTWISE = """where clip round around real imag angle fix sinc i0 isclose nan_to_num isreal
iscomplex isneginf isposinf zeros_like ones_like full_like""".split()  # noqa: SIM905
_SETTINGS = {"decimals", "deg", "rtol", "atol", "equal_nan", "fill_value"}
_signature = cache(inspect.signature)


def answer(function: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    if (ours := _FUNCTIONS.get(function)) is None:
        return None
    kwargs = {name: value for name, value in kwargs.items() if name != "out" or value is not None}
    try:
        _signature(ours).bind(*args, **kwargs)
    except TypeError:
        return None
    return ours(*args, **kwargs)


def _elementwise(name: str, *arguments: Any, **options: Any) -> Any:
    if not all(k == "dtype" or (k in _SETTINGS and np.isscalar(v)) for k, v in options.items()):
        return None
    if not arguments or not are_operands(arguments) or (name == "where" and len(arguments) != 3):
        return None
    return elementwise(name, partial(getattr(da, name), **options), *arguments)


def _transpose(a: Any, axes: Any = None) -> Any:
    """Unlike the method, Dask's function never gives the array itself."""
    return (a.transpose() if axes is None else a.transpose(axes)).copy()


def _broadcast_to(array: Any, shape: Any) -> Any:
    if not isinstance(shape, tuple) or not array.size > 0 or shape == array.shape:
        return None
    return array._broadcast(shape) if np.broadcast_shapes(array.shape, shape) == shape else None


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{
        getattr(np, name): partial(_elementwise, name) for name in _ELEMENTWISE if hasattr(np, name)
    },
    **{getattr(np, name): partial(reductions.reduce, name) for name in reductions.NAMES},
    **{getattr(np, name): partial(windows.running, name) for name in windows.RUNNING},
    np.amax: partial(reductions.reduce, "max"),
    np.amin: partial(reductions.reduce, "min"),
    np.broadcast_to: _broadcast_to,
    np.concatenate: joins.concatenate,
    np.einsum: products.einsum,
    np.pad: windows.pad,
    np.stack: joins.stack,
    np.tensordot: products.tensordot,
    np.transpose: _transpose,
}
