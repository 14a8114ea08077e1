"""Sums, means and extremes of every frame under a stack of masks."""

from __future__ import annotations

import uuid
from collections.abc import Hashable
from typing import Any, Literal, TypeVar, cast

import numpy as np
import xarray as xr
from dask.array.core import Array, normalize_chunks
from numpy.typing import NDArray

from xr_backend.api.regions import Regions, check_aligned, check_values, is_real, values_of
from xr_backend.compat.dask_expressions import as_layers, as_xarrays_kind, is_dask_array
from xr_backend.compat.dask_graphs import sliced_array
from xr_backend.compat.xarray_variables import data_of, is_in_memory
from xr_backend.engine.lazy import unwrapped
from xr_backend.engine.variable import with_prototype
from xr_backend.graph.array import from_source
from xr_backend.graph.recipes.stored import layer_of
from xr_backend.masks.graph.plain import plain_totals
from xr_backend.masks.graph.stored import stored_totals
from xr_backend.masks.graph.totals import KINDS, Weighing, conclude
from xr_backend.memory.prototype import NUMPY, BuiltinPrototype

Data = TypeVar("Data", xr.DataArray, xr.Dataset)


def apply_masks(
    data: Data,
    masks: xr.DataArray,
    *,
    roi: xr.DataArray | None = None,
    how: Literal["sum", "mean", "min", "max"] = "sum",
    weights: xr.DataArray | None = None,
    is_map: bool | None = None,
) -> Data:
    """Compute the sum, mean, minimum or maximum of each region, such as a mean for each country.

    Cells that are NaN, or whose weight is zero, do not count.

    Parameters
    ----------
    data : DataArray or Dataset
        The values. Of a Dataset, each variable of real numbers that has all the reduced dimensions
        is reduced. Variables with none of them are kept, and the others are dropped.
    masks : DataArray
        Booleans or weights. The dimensions that it shares with `data` are reduced. Its others, such
        as "region", come last in the result. It may instead be a map of region numbers, as
        regionmask gives.
    roi : DataArray, optional
        Booleans over dimensions that are not reduced, such as time. Where it is false, the result
        is NaN and the data is not read.
    how : {"sum", "mean", "min", "max"}, default: "sum"
        The statistic. Sums and means are weighted.
    weights : DataArray, optional
        Weights that multiply every mask, such as the cells' areas.
    is_map : bool, optional
        Whether `masks` is a map of region numbers. By default its values and attributes decide.

    Returns
    -------
    DataArray or Dataset
        Lazy, and float64.

    Examples
    --------
    >>> import numpy as np, xarray as xr, xr_backend as xb
    >>> t2m = xb.open_zarr("era.zarr").t2m
    >>> masks = xr.concat([t2m.lat > 66, abs(t2m.lat) < 23], "region").broadcast_like(t2m.lon)
    >>> area = np.cos(np.deg2rad(t2m.lat))
    >>> xb.apply_masks(t2m, masks, how="mean", weights=area).compute().dims
    ('time', 'region')
    """
    if how not in KINDS:
        raise ValueError(f"how must be 'sum' or 'mean', 'min' or 'max', not {how!r}.")
    if not isinstance(data, xr.Dataset):
        check_values("data", data, "biuf")
    regions = Regions(masks, weights, data, is_map)
    if roi is not None:
        roi = _checked_roi(roi, data, regions.reduced)
    if isinstance(data, xr.DataArray):
        return _applied(data, regions, roi, how)

    result = data.drop_dims(regions.reduced)
    for name, array in data.data_vars.items():
        if is_real(array) and regions.reduced <= set(array.dims):
            result[name] = _applied(array, regions, roi, how)
    return result[[name for name in data.data_vars if name in result]].assign_coords(result.coords)


def _applied(
    data: xr.DataArray, regions: Regions, roi: xr.DataArray | None, how: str
) -> xr.DataArray:
    reduced = tuple(dim for dim in data.dims if dim in regions.reduced)
    kept = [dim for dim in data.dims if dim not in reduced]
    wanted = _wanted(roi, {dim: data.sizes[dim] for dim in kept})
    job = Weighing(*regions.along(reduced), data.get_axis_num(reduced), wanted, how)

    variable = _with_known_blocks(data.variable)
    totals = _from_chunks(variable, job)
    if totals is None:
        totals = plain_totals(_as_dask(variable), job)
    sums = conclude(totals, tuple(regions.sizes.values()), how)
    if not isinstance(data_of(data.variable), Array):
        sums = as_xarrays_kind(sums)
    result = xr.DataArray(sums, dims=(*kept, *regions.sizes), attrs=data.attrs)
    result.name = data.name
    own = data.coords.to_dataset().drop_dims(reduced, errors="ignore").coords
    return result.assign_coords(regions.coords).assign_coords(own)


def _checked_roi(roi: Any, data: Data, reduced: set[Hashable]) -> xr.DataArray:
    check_values("roi", roi, "b")
    kept = [dim for dim in data.dims if dim not in reduced]
    if others := [dim for dim in roi.dims if dim not in kept]:
        raise ValueError(
            f"roi is over {others}, but it may only choose among frames, along {kept}. To leave "
            "out cells or regions, change masks."
        )
    check_aligned("roi", roi, data)
    return xr.DataArray(values_of(roi.variable).copy(), dims=roi.dims)


def _wanted(roi: xr.DataArray | None, sizes: dict[Hashable, int]) -> NDArray[Any]:
    """A variable that lacks a dimension of `roi` is wanted wherever some frame along it is."""
    if roi is None:
        return np.broadcast_to(True, list(sizes.values()))
    return roi.variable.any([dim for dim in roi.dims if dim not in sizes]).set_dims(sizes).values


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
