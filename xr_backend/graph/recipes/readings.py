"""Seeing through the steps that a fold can take itself, down to the array that they start from.

xarray's `count` is `(~isnan(x)).sum()`, and its `sum` is `where(isnan(x), 0, x).sum()`. Taken as
folds of `x`, they make no block of their own, and work from packed values.
"""

from __future__ import annotations

import math
import sys
from typing import Any, NamedTuple

import numpy as np
from dask.array.core import Array

from xr_backend.graph.recipes.base import recipe_of
from xr_backend.graph.recipes.steps import Elementwise
from xr_backend.reduce.fold import Fold, Kind

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_OPERATORS = dict(
    zip(
        ["less", "less_equal", "greater", "greater_equal", "equal", "not_equal"],
        _MIRRORED,
        strict=True,
    )
)
_NUMBERS = Fold(Kind.SUM)


class Reading(NamedTuple):
    """The values of `base` that count in this sum."""

    base: Array
    fold: Fold

    def negated(self) -> Reading:
        return Reading(self.base, self.fold._replace(outside=not self.fold.outside))


def uncast(array: Array) -> Array:
    """The array before any casts that changed no value."""
    name, (operand, *_) = _step(array)
    exact = name == "astype" and np.can_cast(operand.dtype, array.dtype, "safe")
    return uncast(operand) if exact and not _is_long(operand) else array


def indicator(array: Array) -> Reading | None:
    """If the array is 1 where the values of another count, and 0 elsewhere."""
    array = uncast(array)
    name, arguments = _step(array)
    name = _OPERATORS.get(name, name)
    if array.dtype != bool:
        return None
    if name in ("invert", "logical_not"):
        found = indicator(arguments[0])
        return found and found.negated()
    if name in ("and", "bitwise_and", "logical_and"):
        return _both(*(indicator(each) if isinstance(each, Array) else None for each in arguments))
    if name in ("isnan", "isfinite") and arguments[0].dtype.kind == "f":
        most, base = sys.float_info.max, uncast(arguments[0])
        finite = Reading(base, _NUMBERS._replace(low=-most, high=most))
        return finite if name == "isfinite" else Reading(base, _NUMBERS).negated()
    if name not in _MIRRORED:
        return None
    if isinstance(arguments[0], Array):
        return _compared(name, *arguments)
    return _compared(_MIRRORED[name], *arguments[::-1])


def zeroed(array: Array) -> Reading | None:
    """If the array has the values of another where those count, and 0 elsewhere."""
    name, arguments = _step(uncast(array))
    if name != "where" or not isinstance(arguments[0], Array):
        return None
    if (found := indicator(arguments[0])) is None:
        return None
    for kept, other, reading in ((*arguments[1:], found), (*arguments[:0:-1], found.negated())):
        if isinstance(kept, Array) and uncast(kept).name == found.base.name and _is_zero(other):
            return reading if kept.shape == array.shape and not _is_long(kept) else None
    return None


def _step(array: Array) -> tuple[str, list[Any]]:
    recipe = recipe_of(array)
    return (recipe.name, recipe.arguments) if isinstance(recipe, Elementwise) else ("", [None])


def _is_long(array: Array) -> bool:
    """Whether float64 cannot hold all its values."""
    return array.dtype.kind in "iu" and array.dtype.itemsize == 8


def _is_zero(argument: Any) -> bool:
    if isinstance(argument, Array):
        return _step(uncast(argument))[0] == "zeros_like"
    return bool(argument == 0)


def _both(first: Reading | None, second: Reading | None) -> Reading | None:
    if not first or not second or first.base.name != second.base.name:
        return None
    a, b = first.fold, second.fold
    joined = a._replace(low=max(a.low, b.low), high=min(a.high, b.high))
    return None if a.outside or b.outside else Reading(first.base, joined)


def _compared(operator: str, array: Array, other: Any) -> Reading | None:
    """NumPy rounds a Python number to the array's type before it compares."""
    if other is None or isinstance(other, Array) or _is_long(array):
        return None
    if not {array.dtype.kind, np.asarray(other).dtype.kind} <= {*"biuf"}:
        return None
    if (dtype := np.result_type(array.dtype, other)).itemsize > 8:
        return None
    with np.errstate(over="ignore"):
        limit = float(dtype.type(other) if dtype.kind == "f" else other)
    if not math.isfinite(limit):
        return None
    low, high = {
        "lt": (-math.inf, math.nextafter(limit, -math.inf)),
        "le": (-math.inf, limit),
        "gt": (math.nextafter(limit, math.inf), math.inf),
        "ge": (limit, math.inf),
    }.get(operator, (limit, limit))
    return Reading(uncast(array), Fold(Kind.SUM, low, high, outside=operator == "ne"))
