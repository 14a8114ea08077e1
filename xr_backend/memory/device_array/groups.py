"""Reductions and scans by group, for flox. The labels stay on the host, and the values do not."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from xr_backend.memory.cuda import is_on_device, plain
from xr_backend.memory.device_array.calls import Operation
from xr_backend.memory.device_array.segments import reduce_runs

# For each of flox's names: the ufunc that joins a group's values, and what stands in for a NaN.
_JOINED = {
    **{"sum": ("add", None), "nansum": ("add", 0), "prod": ("multiply", None)},
    **{"nanprod": ("multiply", 1), "any": ("logical_or", None), "all": ("logical_and", None)},
    **{"max": ("maximum", None), "nanmax": ("fmax", None)},
    **{"min": ("minimum", None), "nanmin": ("fmin", None)},
}
_BY_NUMPY = {"median", "quantile", "var", "std"}  # which are given one group at a time


def aggregate(own: Callable[..., Any], labels: Any, array: Any, **options: Any) -> Any:
    """What flox's `own` function gives: along the last axis, a result for each label."""
    name, labels = options["func"], np.asarray(labels)
    if name == "identity":
        return array
    along_last = options.get("axis", -1) in (-1, array.ndim - 1)
    if labels.size and array.dtype.kind in "biuf" and along_last:
        with array.device:
            if (result := _Groups(labels).aggregate(array, **options)) is not None:
                return result
    on_host = Operation(f"flox's {name}", lambda values: own(labels, values, **options), None)
    result = on_host.run(array.device, (array,), {})
    return result.view(type=type(array)) if is_on_device(result) else result


class _Groups:
    def __init__(self, labels: Any) -> None:
        self._rows = np.argsort(labels, kind="stable")
        self._labels, self._lengths = np.unique(labels, return_counts=True)

    def aggregate(
        self,
        array: Any,
        *,
        func: str,
        size: int | None = None,
        fill_value: Any = None,
        dtype: Any = None,
        engine: Any = None,
        axis: int = -1,
        **options: Any,
    ) -> Any:
        """None if `func` is not known here."""
        if func in ("cumsum", "nancumsum", "ffill"):
            return self._scan(func, array, dtype)
        if (found := self._reduce(func, array, dtype, options)) is None:
            return None
        if func in ("nanmax", "nanmin", "nanfirst", "nanlast") and fill_value is not None:
            found = _filled(found, fill_value)
        found = found.astype(dtype or found.dtype, copy=False)
        size = self._labels[-1] + 1 if size is None else size
        if size == len(self._labels):
            return found
        shape = (*found.shape[:-1], size)
        result = np.full_like(found, 0 if fill_value is None else fill_value, shape=shape)
        result[..., self._labels] = found
        return result

    def _reduce(self, name: str, array: Any, dtype: Any, options: dict[str, Any]) -> Any:
        """A result for each label that occurs."""
        skips, stem = name.startswith("nan"), name.removeprefix("nan")
        if name in _JOINED:
            ufunc, gap = _JOINED[name]
            return self._join(ufunc, array if gap is None else _filled(array, gap), dtype)
        if stem == "len":
            return self._join("add", ~np.isnan(array) if skips else np.ones_like(array, bool))
        if stem == "mean":
            total = self._reduce(name.replace("mean", "sum"), array, float, {})
            return total / (self._reduce("nanlen", array, None, {}) if skips else self._lengths)
        if stem in ("first", "last"):
            return self._end(array, stem == "first", skips)
        if stem in _BY_NUMPY:
            reduce = partial(getattr(np, name), axis=-1, **options)
            return np.stack([reduce(array[..., rows]) for rows in self._each()], -1)
        return None

    def _end(self, array: Any, first: bool, skips: bool) -> Any:
        """Each group's first or last value. If it `skips`, a NaN lies beyond the others."""
        length = array.shape[-1]
        beyond = np.isnan(array) * ((length if first else -length) * skips)
        places = self._join("minimum" if first else "maximum", beyond + np.arange(length))
        return np.take_along_axis(array, places % length, -1)

    def _scan(self, name: str, array: Any, dtype: Any) -> Any:
        result = np.empty_like(array, dtype)
        for rows in self._each():
            values = array[..., rows]
            if name == "ffill":
                places = np.where(np.isnan(values), 0, np.arange(len(rows)))
                values = np.take_along_axis(values, np.maximum.accumulate(places, -1), -1)
            else:
                values = getattr(np, name)(values, -1, dtype)
            result[..., rows] = values
        return result

    def _join(self, ufunc: str, array: Any, dtype: Any = None) -> Any:
        wanted = dtype if ufunc in ("add", "multiply") else None
        dtype = getattr(np, ufunc).reduce(np.zeros(1, array.dtype), dtype=wanted).dtype
        joined = reduce_runs(ufunc, plain(array), -1, self._rows, self._lengths, dtype)
        return joined.view(type=type(array))

    def _each(self) -> list[Any]:
        return np.split(self._rows, np.cumsum(self._lengths)[:-1])


def _filled(array: Any, gap: Any) -> Any:
    return np.where(np.isnan(array), gap, array) if array.dtype.kind == "f" else array
