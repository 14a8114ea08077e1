"""A Dask array that remembers what it selects, so that selecting from it narrows the read."""

from __future__ import annotations

import inspect
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import dask
import numpy as np
from dask.array.core import Array, normalize_chunks, unify_chunks
from dask.base import is_dask_collection
from dask.highlevelgraph import HighLevelGraph
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from xr_backend.catalog.metadata import check_objects
from xr_backend.compat.dask_arrays import indexer, meta_of
from xr_backend.graph.chunks import Chunks, outer_chunks, point_chunks, preferred_blocks
from xr_backend.graph.layer import ViewLayer
from xr_backend.graph.nanmean import nanmean
from xr_backend.graph.source_view import SourceView
from xr_backend.graph.views import Joined, View
from xr_backend.indexing.keys import numpy_selection, outer_selection, resolve_key
from xr_backend.indexing.selection import Selection
from xr_backend.memory.cuda import is_on_device, on_their_device
from xr_backend.memory.prototype import Prototype
from xr_backend.read.source import Source

_DEEPEST = 12  # joins within joins. All that walks a view recurses, and so does pickle.


def from_source(source: Source, chunks: Any = None, selection: Selection | None = None) -> Array:
    """The source, or a selection of it, in chunks as Dask spells them; by default, in shards."""
    with source.array.location():
        check_objects(source.array.meta, source.array.options.limits)
    if selection is None or selection.is_whole(source.shape):
        chunks = _normalized(chunks, source)
        view = SourceView.whole(source, chunks)
        if view.suits(chunks):
            return from_view(view, chunks)
        view = SourceView.whole(source, _normalized(None, source))
    else:
        view = SourceView.whole(source, _normalized(None, source)).select(selection)
        chunks = normalize_chunks(chunks, view.shape, dtype=source.dtype)
    return from_view(view.rechunk(chunks), chunks)


def _normalized(chunks: Any, source: Source) -> Chunks:
    spelled_out = isinstance(chunks, tuple) and all(isinstance(each, tuple) for each in chunks)
    if spelled_out and all(chunks) and tuple(map(sum, chunks)) == source.shape:
        return chunks
    preferred = preferred_blocks(source.array.meta, source.dtype.itemsize)
    if chunks is None or isinstance(chunks, Mapping):
        chunks = tuple((chunks or {}).get(axis, size) for axis, size in enumerate(preferred))
    return normalize_chunks(chunks, source.shape, dtype=source.dtype, previous_chunks=preferred)


def from_view(view: View, chunks: Chunks, annotations: Mapping[str, Any] | None = None) -> Array:
    layer = ViewLayer(view, chunks, {**(annotations or {}), **dask.get_annotations()})
    source = next(view.source_views()).source
    meta = source.prototype.empty((0,) * len(chunks), source.dtype)
    if isinstance(meta, np.ndarray) and not chunks:
        meta[...] = np.zeros((), source.dtype)  # Dask computes with a 0-d meta's one value
    # Empty blocks need no source, and `HighLevelGraph.validate` refuses an unused dependency.
    alone = HighLevelGraph({layer.name: layer}, {layer.name: set()})
    return SourceArray(layer.graph() if all(view.shape) else alone, layer.name, chunks, meta=meta)


def layer_of(array: Any) -> ViewLayer | None:
    """The layer that says what `array` stands for, if it is ours and has not been changed."""
    layer = array.dask.layers.get(array.name) if isinstance(array, SourceArray) else None
    return layer if isinstance(layer, ViewLayer) and layer.view.shape == array.shape else None


class _PassesForArray(type):
    """Up to 2026.9, xarray refuses to compute arrays together if a set of their types holds two."""

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is Array

    def __hash__(cls) -> int:
        return hash(Array)


class SourceArray(Array, metaclass=_PassesForArray):
    """Whatever is not a selection gives a plain Dask array. There must be no sibling class: Dask
    refuses arithmetic between two of its subclasses."""

    def with_prototype(self, prototype: Prototype) -> Array | None:
        """The same values read into other blocks, or None if they are no longer the store's."""
        layer = layer_of(self)
        if layer is None:
            return None
        return from_view(layer.view.with_prototype(prototype), self.chunks, layer.annotations)

    def __getitem__(self, key: Any) -> Any:
        items = self._resolve(key)
        if items is not None and _array_ranks(items) in ([], [1]):
            selection = outer_selection(self.shape, key)
            if selection.is_whole(self.shape):
                # As with NumPy, writing to what a list selected leaves the original alone.
                return self.copy() if _array_ranks(items) else self
            if (result := self._select(selection, outer_chunks(self.chunks, items))) is not None:
                return result
        return super().__getitem__(key)

    @property
    def vindex(self) -> Any:
        return indexer(self._select_points)

    def _select_points(self, key: Any) -> Any:
        items = self._resolve(key)
        if items is not None and _array_ranks(items) and not any(item is None for item in items):
            selection = numpy_selection(self.shape, key, points_first=True)
            if (result := self._select(selection, point_chunks(self.chunks, items))) is not None:
                return result
        return super().vindex[key]

    def transpose(self, *axes: Any) -> Any:
        if layer_of(self) is None:
            return super().transpose(*axes)
        if len(axes) == 1 and isinstance(axes[0], Iterable | None):
            axes = () if axes[0] is None else tuple(axes[0])
        order = normalize_axis_tuple(axes or range(self.ndim)[::-1], self.ndim)
        if len(order) != self.ndim:
            raise ValueError("axes don't match array")
        if axes and order == tuple(range(self.ndim)):
            return self
        chunks = tuple(self.chunks[axis] for axis in order)
        return self._select(Selection.transposing(self.shape, order), chunks)

    def rechunk(
        self,
        chunks: Any = "auto",
        threshold: int | None = None,
        block_size_limit: int | None = None,
        balance: bool = False,
        method: Any = None,
    ) -> Any:
        layer = layer_of(self)
        if layer is None or balance or method or not self.size:
            return super().rechunk(chunks, threshold, block_size_limit, balance, method)
        if isinstance(chunks, dict):
            by_axis = {
                normalize_axis_index(axis, self.ndim): sizes for axis, sizes in chunks.items()
            }
            chunks = [by_axis.get(axis) for axis in range(self.ndim)]
        if isinstance(chunks, tuple | list):  # Dask's windows rely on extra axes being ignored
            chunks = tuple(
                old if new is None else new for new, old in zip(chunks, self.chunks, strict=False)
            )
        chunks = normalize_chunks(chunks, self.shape, block_size_limit, self.dtype, self.chunks)
        if chunks == self.chunks or math.isnan(sum(map(sum, chunks))):
            return super().rechunk(chunks)
        return from_view(layer.view.rechunk(chunks), chunks, layer.annotations)

    def copy(self) -> Any:
        if layer_of(self) is None:
            return super().copy()
        return SourceArray(self.dask, self.name, self.chunks, meta=meta_of(self))

    def __reduce__(self) -> Any:
        plain, arguments = super().__reduce__()
        return plain if layer_of(self) is None else SourceArray, arguments

    def __dask_postcompute__(self) -> Any:
        join, arguments = super().__dask_postcompute__()
        if is_on_device(meta_of(self)):  # Dask joins in a thread where another GPU may be current
            return on_their_device, (join,)
        if not self.ndim and self.dtype.kind in "biufcmM" and layer_of(self) is not None:
            return _as_scalar, (join,)
        return join, arguments

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        ours = _FUNCTIONS.get(func)
        if ours is not None and _accepts(ours, args, kwargs):
            result = ours(*args, **kwargs)
            if result is not None:
                return result
        return super().__array_function__(func, types, args, kwargs)

    def _resolve(self, key: Any) -> list[Any] | None:
        """The key's items, or None if Dask should deal with it, if only to raise its own error."""
        given = key if isinstance(key, tuple) else (key,)
        if layer_of(self) is None or any(map(is_dask_collection, given)):
            return None
        try:
            return resolve_key(self.shape, key)
        except (IndexError, TypeError, ValueError):
            return None

    def _select(self, selection: Selection, chunks: Chunks) -> Array | None:
        layer = layer_of(self)
        view = None if layer is None else layer.view.select(selection)
        return None if layer is None or view is None else from_view(view, chunks, layer.annotations)


def _as_scalar(blocks: Any, join: Any) -> Any:
    """One element is a scalar, as in NumPy and Dask, though our block of it is an array."""
    value = join(blocks)
    return value[()] if type(value) is np.ndarray else value


def _array_ranks(items: list[Any]) -> list[int]:
    return [item.ndim for item in items if isinstance(item, np.ndarray)]


def _accepts(function: Any, args: Any, kwargs: Any) -> bool:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def _concatenate(arrays: Sequence[Any], axis: int | None = 0) -> Array | None:
    if axis is None or not all(layer_of(array) is not None for array in arrays):
        return None
    axis = normalize_axis_index(axis, arrays[0].ndim)
    kinds = {
        (
            a.dtype,
            _prototype(a) == _prototype(arrays[0]),
            a.ndim,
            a.shape[:axis],
            a.shape[axis + 1 :],
        )
        for a in arrays
    }
    annotations = _layer(arrays[0]).annotations
    if len(kinds) > 1 or any(_layer(array).annotations != annotations for array in arrays):
        return None
    arrays = [array for array in arrays if array.size]
    if len(arrays) < 2:
        return arrays[0] if arrays else None
    labelled = (
        (array, [-1 - n if dim == axis else dim for dim in range(array.ndim)])
        for n, array in enumerate(arrays)
    )
    _, arrays = unify_chunks(*(item for pair in labelled for item in pair), warn=False)
    along = tuple(size for array in arrays for size in array.chunks[axis])
    chunks = (*arrays[0].chunks[:axis], along, *arrays[0].chunks[axis + 1 :])
    view = Joined.of([_layer(array).view for array in arrays], axis)
    return from_view(view, chunks, annotations) if view.depth <= _DEEPEST else None


def _layer(array: Array) -> ViewLayer:
    return array.dask.layers[array.name]


def _prototype(array: Array) -> Prototype:
    return next(_layer(array).view.source_views()).source.prototype


def _stack(arrays: Sequence[Any], axis: int = 0) -> Array | None:
    if not all(layer_of(array) is not None for array in arrays):
        return None
    axis = normalize_axis_index(axis, arrays[0].ndim + 1)
    return _concatenate([array[(slice(None),) * axis + (None,)] for array in arrays], axis)


def _broadcast_to(array: SourceArray, shape: Any) -> Array | None:
    if not isinstance(shape, tuple) or not array.size or shape == array.shape:
        return None
    if np.broadcast_shapes(array.shape, shape) != shape:
        return None
    old = [*((None,) * (len(shape) - array.ndim)), *array.chunks]
    chunks = tuple(c if c and sum(c) == n else (n,) for c, n in zip(old, shape, strict=True))
    return array._select(Selection.broadcasting(array.shape, shape), chunks)


def _nanmean(a: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Array | None:
    """What was written to the array may be of any class, such as masked, whatever Dask declares."""
    return None if layer_of(a) is None or dtype is not None else nanmean(a, axis, keepdims)


def _transpose(a: SourceArray, axes: Any = None) -> Array:
    """Unlike the method, Dask's function never gives the array itself."""
    return (a.transpose() if axes is None else a.transpose(axes)).copy()


_FUNCTIONS: dict[Any, Any] = {
    np.broadcast_to: _broadcast_to,
    np.concatenate: _concatenate,
    np.nanmean: _nanmean,
    np.stack: _stack,
    np.transpose: _transpose,
}
