"""A Dask array that remembers how it was made, so that selecting from it narrows the read."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
from dask.array.core import Array, normalize_chunks
from dask.base import is_dask_collection
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from xr_backend.catalog.metadata import check_objects
from xr_backend.compat.dask_arrays import indexer, meta_of, recast
from xr_backend.graph import hooks
from xr_backend.graph.arithmetic import Arithmetic
from xr_backend.graph.chunks import Chunks, length_of, outer_chunks, point_chunks, preferred_blocks
from xr_backend.graph.layer import ViewLayer
from xr_backend.graph.recipes.base import recipe_of, with_recipe
from xr_backend.graph.recipes.batching import batched
from xr_backend.graph.recipes.narrowing import narrowed
from xr_backend.graph.recipes.selected import as_selection
from xr_backend.graph.recipes.stored import Stored, layer_of, view_array
from xr_backend.graph.source_view import SourceView
from xr_backend.graph.views import View
from xr_backend.indexing import positions as pos
from xr_backend.indexing.keys import numpy_selection, outer_selection, resolve_key
from xr_backend.indexing.selection import Selection
from xr_backend.memory.cuda import is_on_device, on_their_device
from xr_backend.memory.prototype import Prototype
from xr_backend.read.source import Source

hooks.install()


def from_source(source: Source, chunks: Any = None, selection: Selection | None = None) -> Array:
    """The source, or a selection of it, in chunks as Dask spells them; by default, in shards."""
    with source.array.location():
        check_objects(source.array.meta, source.array.options.limits)
    if selection is None or selection.is_whole(source.shape):
        chunks = _normalized(chunks, source)
        view = SourceView.whole(source, chunks)
        if view.suits(chunks):
            return view_array(SourceArray, view, chunks)
        view = SourceView.whole(source, _normalized(None, source))
    else:
        view = SourceView.whole(source, _normalized(None, source)).select(selection)
        chunks = normalize_chunks(chunks, view.shape, dtype=source.dtype)
    return view_array(SourceArray, view.rechunk(chunks), chunks)


def _normalized(chunks: Any, source: Source) -> Chunks:
    spelled_out = isinstance(chunks, tuple) and all(isinstance(each, tuple) for each in chunks)
    if spelled_out and all(chunks) and tuple(map(length_of, chunks)) == source.shape:
        return chunks
    preferred = preferred_blocks(source.array.meta, source.dtype.itemsize)
    if chunks is None or isinstance(chunks, Mapping):
        chunks = tuple((chunks or {}).get(axis, size) for axis, size in enumerate(preferred))
    return normalize_chunks(chunks, source.shape, dtype=source.dtype, previous_chunks=preferred)


class _PassesForArray(type):
    """Up to 2026.9, xarray refuses to compute arrays together if a set of their types holds two."""

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is Array

    def __hash__(cls) -> int:
        return hash(Array)


class SourceArray(Arithmetic, metaclass=_PassesForArray):
    """A step that has no recipe gives a plain Dask array. There must be no sibling class: Dask
    refuses arithmetic between two of its subclasses."""

    def with_prototype(self, prototype: Prototype) -> Array | None:
        """The same values read into other blocks, or None if they are not just the store's."""
        layer = layer_of(self)
        return (
            None
            if layer is None
            else _like(layer, layer.view.with_prototype(prototype), self.chunks)
        )

    def __getitem__(self, key: Any) -> Any:
        items = self._resolve(key)
        if items is None or _array_ranks(items) not in ([], [1]):
            return super().__getitem__(key)
        selection = outer_selection(self.shape, key)
        if selection.is_whole(self.shape):
            # As with NumPy, writing to what a list selected leaves the original alone.
            return self.copy() if _array_ranks(items) else self
        return self._select(
            selection, partial(outer_chunks, self.chunks, items), partial(_indexed, items)
        )

    @property
    def vindex(self) -> Any:
        return indexer(self._select_points)

    def _select_points(self, key: Any) -> Any:
        items = self._resolve(key)
        if items is None or not _array_ranks(items) or any(item is None for item in items):
            return super().vindex[key]
        selection = numpy_selection(self.shape, key, points_first=True)
        chunks = partial(point_chunks, self.chunks, items)
        return self._select(selection, chunks, lambda plain: plain.vindex[key])

    def transpose(self, *axes: Any) -> Any:
        if recipe_of(self) is None:
            return super().transpose(*axes)
        if len(axes) == 1 and isinstance(axes[0], Iterable | None):
            axes = () if axes[0] is None else tuple(axes[0])
        order = normalize_axis_tuple(axes or range(self.ndim)[::-1], self.ndim)
        if len(order) != self.ndim:
            raise ValueError("axes don't match array")
        if axes and order == tuple(range(self.ndim)):
            return self
        chunks = tuple(self.chunks[axis] for axis in order)
        return self._select(
            Selection.transposing(self.shape, order),
            lambda: chunks,
            partial(np.transpose, axes=order),
        )

    def _broadcast(self, shape: tuple[int, ...]) -> Any:
        old = [*((None,) * (len(shape) - self.ndim)), *self.chunks]
        chunks = tuple(
            c if c and length_of(c) == n else (n,) for c, n in zip(old, shape, strict=True)
        )
        selection = Selection.broadcasting(self.shape, shape)
        return self._select(selection, lambda: chunks, partial(np.broadcast_to, shape=shape))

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
            result = super().rechunk(chunks, threshold, block_size_limit, balance, method)
            return as_selection(result, self, Selection.whole(self.shape))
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
        return _like(layer, layer.view.rechunk(chunks), chunks)

    def copy(self) -> Any:
        return super().copy() if recipe_of(self) is None else recast(self, SourceArray)

    def __copy__(self) -> Any:
        return self.copy()

    def __reduce__(self) -> Any:
        """Only a view stays one: any other recipe would bring a graph for each of its steps."""
        plain, arguments = super().__reduce__()
        return plain if layer_of(self) is None else _unpickled, arguments

    def compute(self, **kwargs: Any) -> Any:
        return Array.compute(batched(self), **kwargs)

    def __dask_postcompute__(self) -> Any:
        join, arguments = super().__dask_postcompute__()
        if is_on_device(meta_of(self)):  # Dask joins in a thread where another GPU may be current
            return on_their_device, (join,)
        if not self.ndim and self.dtype.kind in "biufcmM" and layer_of(self) is not None:
            return _as_scalar, (join,)
        return join, arguments

    def _resolve(self, key: Any) -> list[Any] | None:
        """The key's items, or None if Dask should deal with it, if only to raise its own error."""
        given = key if isinstance(key, tuple) else (key,)
        if recipe_of(self) is None or any(map(is_dask_collection, given)):
            return None
        try:
            return resolve_key(self.shape, key)
        except (IndexError, TypeError, ValueError):
            return None

    def _select(
        self, selection: Selection, chunks: Callable[[], Chunks], plainly: Callable[[Any], Any]
    ) -> Array:
        """`plainly` takes it from a plain Dask array, whose result has these `chunks`."""
        if (layer := layer_of(self)) is None:
            result = narrowed(self, selection, chunks)
        else:
            view = layer.view.select(selection)
            result = None if view is None else _like(layer, view, chunks())
        if result is not None:
            return result.copy()
        return as_selection(plainly(recast(self, Array)), self, selection)


def _like(layer: ViewLayer, view: View, chunks: Chunks) -> Array:
    return view_array(SourceArray, view, chunks, layer.annotations, late=layer.late)


def _unpickled(*arguments: Any) -> Array:
    array = Array(*arguments)
    return with_recipe(array, Stored(array.dask.layers[array.name]), SourceArray)


def _indexed(items: list[Any], array: Array) -> Array:
    """Dask mistakes some keys that hold None, or that begin beyond an end."""
    key = [pos.as_index(each) if isinstance(each, range) else each for each in items]
    key = [each for each in key if each is not ...]
    taken = array[tuple(each for each in key if each is not None)]
    widening = [None if each is None else slice(None) for each in key if type(each) is not int]
    return taken[tuple(widening)] if None in widening else taken


def _as_scalar(blocks: Any, join: Any) -> Any:
    """One element is a scalar, as in NumPy and Dask, though our block of it is an array."""
    value = join(blocks)
    return value[()] if type(value) is np.ndarray else value


def _array_ranks(items: list[Any]) -> list[int]:
    return [item.ndim for item in items if isinstance(item, np.ndarray)]
