"""Where a pass takes its values from: an array that reads any box, or a Dask array's blocks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from xarray import Variable

from xr_backend.compat import dask_graphs
from xr_backend.compat.xarray_variables import data_of
from xr_backend.engine.lazy import unwrapped
from xr_backend.errors import UnsupportedError
from xr_backend.graph.array import from_source
from xr_backend.graph.layer import ViewLayer
from xr_backend.graph.recipes.stored import layer_of
from xr_backend.graph.source_view import SourceView
from xr_backend.graph.views import View
from xr_backend.indexing import positions as pos
from xr_backend.indexing.selection import Selection
from xr_backend.memory.prototype import NUMPY
from xr_backend.read.blocks import read_block
from xr_backend.write.plan.jobs import Job
from xr_backend.write.run import rechunk
from xr_backend.write.run.rechunk import Edges, Grid
from xr_backend.write.shards.writer import on_host


class Readable(Protocol):
    def read(self, box: Sequence[range], width: int) -> NDArray[Any]: ...


@dataclass(frozen=True)
class Input:
    cells: Grid  # what is read, or computed, as one
    readable: Readable | None = None
    blocks: Any = None  # otherwise, a Dask array of any kind


def input_of(job: Job) -> Input:
    """Stored values are read straight to the host, in whatever blocks suit the write."""
    data = data_of(job.variable)
    if (lazy := unwrapped(data)) is not None:
        data = from_source(lazy.source, -1, lazy.selection)
    elif not job.is_chunked:
        return Input(_read_in(job), _Indexed(job.variable))
    if (layer := layer_of(data)) is not None:
        if not layer.annotations:
            view = layer.view.with_prototype(NUMPY)
            return Input(tuple(_edges(view, dim) for dim in range(data.ndim)), _Stored(view))
        data = data.with_prototype(NUMPY)
    if not hasattr(data, "__dask_graph__") or not hasattr(data, "to_delayed"):
        raise UnsupportedError(
            f"Blocks of a {type(data).__module__}.{type(data).__name__} cannot be written. Use "
            "Dask's arrays, with its setting array.query-planning off, or those of dask-array."
        )
    data = dask_graphs.before_rechunk(data)
    cells = tuple(map(rechunk.from_sizes, data.chunks))
    array = dask_graphs.sliced_array(data)
    if array is not None and rechunk.reread(cells, stored := _read_in(job)) > rechunk.MOST_REREAD:
        return Input(stored, _Indexed(Variable(job.variable.dims, array)))
    return Input(cells, blocks=data)


@dataclass(frozen=True)
class _Stored:
    view: View

    def read(self, box: Sequence[range], width: int) -> NDArray[Any]:
        view = self.view.select(Selection.outer(box))
        assert view is not None
        return _read(view, width)


@dataclass(frozen=True)
class _Indexed:
    """A variable that another engine has opened."""

    variable: Variable

    def read(self, box: Sequence[range], width: int) -> NDArray[Any]:
        return np.asarray(on_host(self.variable[tuple(map(pos.as_index, box))].data))


def _read(view: View, width: int) -> NDArray[Any]:
    if isinstance(view, SourceView):
        return read_block(view.source, view.selection, width)
    joined = np.concatenate([_read(part, width) for part in view.parts], view.axis)
    return joined[(*[slice(None)] * view.axis, pos.as_index(view.order))]


def _edges(view: View, dim: int) -> Edges:
    """Where, along one of the view's dims, another stored chunk begins."""
    if isinstance(view, SourceView):
        along = zip(view.selection.indexes, view.source.array.meta.chunks, strict=True)
        runs = [axis.cells_of(pos.as_array(i.positions)) for i, axis in along if i.dims == (dim,)]
    elif dim != view.axis:
        return _edges(view.parts[0], dim)
    else:
        sizes = np.concatenate([np.diff(_edges(part, dim)) for part in view.parts])
        runs = [np.repeat(np.arange(len(sizes)), sizes)[pos.as_index(view.order)]]
    if not runs:  # it is broadcast, or indexed together with others
        return rechunk.regular(view.shape[dim], 1)
    changes = np.any([np.diff(run) != 0 for run in runs], axis=0)
    return np.concatenate([[0], np.flatnonzero(changes) + 1, [view.shape[dim]]])


def largest_shuffle(blocks: Any) -> int:
    """The most values that Dask holds at once for a rechunk that is no longer the last step."""
    pairs = [
        tuple(tuple(map(rechunk.from_sizes, chunks)) for chunks in pair)
        for pair in dask_graphs.rechunks(blocks)
    ]
    for layer in getattr(getattr(blocks, "dask", None), "layers", {}).values():
        if isinstance(layer, ViewLayer) and all(layer.view.shape):
            stored = tuple(_edges(layer.view, dim) for dim in range(len(layer.chunks)))
            pairs.append((stored, tuple(map(rechunk.from_sizes, layer.chunks))))
    return max(
        (
            int(rechunk.largest(after) * times)
            for before, after in pairs
            if all(map(len, map(np.diff, after))) and (times := rechunk.reread(after, before)) > 4
        ),
        default=0,
    )


def _read_in(job: Job) -> Grid:
    """The file's chunks, as far as the encoding tells. If it does not, they are taken for maps."""
    dims, shape, known = job.variable.dims, job.variable.shape, job.read_in
    if len(known) == len(dims) and not known.keys() >= set(dims):  # renamed
        known = dict(zip(dims, known.values(), strict=True))
    first = max(1, len(dims) - 2)
    guess = (*[1] * first, *shape[first:])
    sizes = (int(np.max(size)) for size in map(known.get, dims, guess))
    return tuple(rechunk.regular(n, max(1, size)) for n, size in zip(shape, sizes, strict=True))
