"""Sums and means of every frame under a stack of masks."""

from __future__ import annotations

import math
import uuid
from collections.abc import Hashable
from typing import Any, Literal, cast

import numpy as np
import xarray as xr
from dask.array.core import Array, normalize_chunks
from numpy.typing import NDArray

from xr_backend.api.transfer import to_host
from xr_backend.compat.dask_expressions import as_layers, as_xarrays_kind, is_dask_array
from xr_backend.compat.dask_graphs import sliced_array
from xr_backend.compat.xarray_variables import data_of, is_in_memory
from xr_backend.engine.lazy import unwrapped
from xr_backend.engine.variable import with_prototype
from xr_backend.graph.array import from_source
from xr_backend.graph.recipes.stored import layer_of
from xr_backend.masks.graph.plain import plain_totals
from xr_backend.masks.graph.stored import stored_totals
from xr_backend.masks.graph.totals import Weighing, conclude
from xr_backend.memory.prototype import NUMPY, BuiltinPrototype

_DEPTHS = {"sum": 1, "mean": 2}


def apply_masks(
    data: xr.DataArray,
    masks: xr.DataArray,
    *,
    roi: xr.DataArray | None = None,
    how: Literal["sum", "mean"] = "sum",
) -> xr.DataArray:
    """The weighted sum or mean of `data` under each mask, as a lazy DataArray of float64.

    `masks` holds booleans or weights. The dimensions that it shares with `data` are reduced, and
    its others, such as "region", come last in the result. Cells that are NaN, or whose weight is
    zero, do not count. `roi` holds booleans over some of the remaining dimensions of `data`:
    frames where it is false are NaN, and are not read.
    """
    if how not in _DEPTHS:
        raise ValueError(f"how must be 'sum' or 'mean', not {how!r}.")
    _check_values("data", data, "biuf")
    _check_values("masks", masks, "biuf")
    reduced = [dim for dim in data.dims if dim in masks.dims]
    kept = [dim for dim in data.dims if dim not in reduced]
    regions = [dim for dim in masks.dims if dim not in reduced]
    if not reduced:
        raise ValueError(
            f"masks, over {masks.dims}, shares no dimension with data, over {data.dims}. Give the "
            "dimensions to reduce the same names in both."
        )
    _check_aligned("masks", masks, data)

    shape = tuple(masks.sizes[dim] for dim in regions)
    weights = _values(masks.variable.transpose(*regions, *reduced))
    weights = weights.reshape(math.prod(shape), *weights.shape[len(shape) :])
    job = Weighing(weights, data.get_axis_num(reduced), _wanted(roi, data, kept), _DEPTHS[how])

    variable = _with_known_blocks(data.variable)
    totals = _from_chunks(variable, job)
    if totals is None:
        totals = plain_totals(_as_dask(variable), job)
    sums = conclude(totals, shape)
    if not isinstance(data_of(data.variable), Array):
        sums = as_xarrays_kind(sums)
    result = xr.DataArray(sums, dims=(*kept, *regions), attrs=data.attrs)
    result.name = data.name
    return result.assign_coords(_coords(masks, reduced)).assign_coords(_coords(data, reduced))


def _wanted(roi: xr.DataArray | None, data: xr.DataArray, kept: list[Hashable]) -> NDArray[Any]:
    sizes = {dim: data.sizes[dim] for dim in kept}
    if roi is None:
        return np.broadcast_to(True, list(sizes.values()))
    _check_values("roi", roi, "b")
    if others := [dim for dim in roi.dims if dim not in kept]:
        raise ValueError(
            f"roi is over {others}, but it may only choose among frames, along {kept}. To leave "
            "out cells or regions, change masks."
        )
    _check_aligned("roi", roi, data)
    return xr.Variable(roi.dims, _values(roi.variable).copy()).set_dims(sizes).values


def _check_values(name: str, array: Any, kinds: str) -> None:
    if not isinstance(array, xr.DataArray):
        raise TypeError(f"{name} must be a DataArray, not {type(array).__name__}.")
    if ("f" if array.dtype.name == "bfloat16" else array.dtype.kind) not in kinds:
        wanted = "booleans" if kinds == "b" else "booleans or real numbers"
        raise TypeError(f"{name} must hold {wanted}, not {array.dtype}.")


def _check_aligned(name: str, other: xr.DataArray, data: xr.DataArray) -> None:
    remedy = f"Select the same labels in both, or use {name}.reindex_like(data, fill_value=False)."
    try:
        xr.align(data, other, join="exact", copy=False)
    except ValueError as error:
        raise ValueError(f"{name} and data do not align. {remedy} ({error})") from None
    for label, theirs in other.coords.variables.items():
        ours = data.coords.variables.get(label)
        if ours is None or label in data.xindexes or not (ours.ndim and theirs.ndim):
            continue
        if not ours.broadcast_equals(theirs):
            raise ValueError(f"{name} and data do not align: their coordinates {label!r} differ.")


def _values(variable: xr.Variable) -> NDArray[Any]:
    values = np.asarray(to_host(variable.compute().data))
    return values.astype(np.float32) if values.dtype.name == "bfloat16" else values


def _from_chunks(variable: xr.Variable, job: Weighing) -> Array | None:
    """Totals that are summed as chunks are decoded, if the variable allows that."""
    data = data_of(variable)
    lazy = unwrapped(sliced_array(data) if is_dask_array(data) else data)
    layer = layer_of(data if lazy is None else from_source(lazy.source))
    if layer is None:
        return None
    view = layer.view if lazy is None else layer.view.select(lazy.selection)
    return None if view is None else stored_totals(view, job, layer.annotations)


def _as_dask(variable: xr.Variable) -> Array:
    if is_dask_array(data_of(variable)):
        return as_layers(data_of(variable))
    if (lazy := unwrapped(data_of(variable))) is not None:
        return from_source(lazy.source, "auto" if variable.size else -1, lazy.selection)
    preferred = variable.encoding.get("preferred_chunks", {}) if not is_in_memory(variable) else {}
    previous = tuple(preferred.get(dim, size) or 1 for dim, size in variable.sizes.items())
    sizes = "auto" if variable.size else -1
    chunks = normalize_chunks(sizes, variable.shape, None, variable.dtype, previous)
    by_dim = dict(zip(variable.dims, chunks, strict=True))
    chunked = variable.chunk(by_dim, f"data-{uuid.uuid4().hex}", chunked_array_type="dask")
    return as_layers(chunked.data)


def _with_known_blocks(variable: xr.Variable) -> xr.Variable:
    """NumPy may be unable to read the blocks of a user's own prototype, so none is made."""
    lazy, layer = unwrapped(data_of(variable)), layer_of(data_of(variable))
    stored = lazy if layer is None else next(layer.view.source_views())
    if stored is None or isinstance(stored.source.prototype, BuiltinPrototype):
        return variable
    if layer is None:
        return cast(xr.Variable, with_prototype(variable, NUMPY))
    return variable.copy(data=variable.data.with_prototype(NUMPY))


def _coords(array: xr.DataArray, reduced: list[Hashable]) -> xr.Coordinates:
    return array.coords.to_dataset().drop_dims(reduced, errors="ignore").coords
