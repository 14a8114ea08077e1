"""NumPy's statistics as folds: which fold each is, and the array that computes it."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, NamedTuple

import dask
import numpy as np
from dask.array.core import Array
from dask.array.utils import meta_from_array
from dask.highlevelgraph import HighLevelGraph
from numpy.typing import NDArray

from xr_backend.compat.dask_arrays import meta_of, new_array
from xr_backend.graph.chunks import BATCH_BYTES, none_empty
from xr_backend.graph.fold_layer import Blocks, FoldLayer, Reduction
from xr_backend.graph.fold_tasks import Conclusion, Folding, Statistic
from xr_backend.graph.layer import source_layers
from xr_backend.graph.recipes.base import heft_of, is_known
from xr_backend.graph.recipes.batching import batched, rebuilt
from xr_backend.graph.recipes.readings import indicator, uncast, zeroed
from xr_backend.graph.recipes.stored import layer_of
from xr_backend.indexing.selection import Selection
from xr_backend.memory.cuda import device_of, is_on_device
from xr_backend.reduce.extremes import Extreme
from xr_backend.reduce.fold import MOST_AXES, Fold, Kind
from xr_backend.runtime.options import Options

DEEP = 16  # the values of each total, from which on the totals are small beside them

_KINDS: dict[str, tuple[Kind, Statistic]] = {
    "count": (Kind.SUM, "count"),
    "sum": (Kind.SUM, "sum"),
    "mean": (Kind.SUM, "mean"),
    "min": (Kind.MIN, "extreme"),
    "max": (Kind.MAX, "extreme"),
    "var": (Kind.MOMENTS, "var"),
    "std": (Kind.MOMENTS, "std"),
}


class Folded(NamedTuple):
    """A statistic of an array, as a fold of it or of one that it was made from."""

    values: Array
    fold: Fold | Extreme
    conclusion: Conclusion


class Groups(NamedTuple):
    labels: NDArray[np.intp]  # along the last axis, counting from 0; negative for none
    sizes: tuple[int, ...]  # of the result's blocks


def as_fold(name: str, array: Array, dtype: np.dtype, depth: int, ddof: Any = 0) -> Folded | None:
    """NumPy's function of this name, or "count", over at most `depth` values for each result.

    None if float64 could not hold what it gives, or if the array's blocks may be of any class.
    """
    stem = name.removeprefix("nan")
    if stem not in _KINDS or not can_fold(array) or dtype.char not in "?bBhHiIlLqQfd":
        return None
    kind, statistic = _KINDS[stem]
    values = uncast(array) if can_fold(uncast(array)) else array
    skips = name == "count" or (stem != name and values.dtype.kind == "f")
    fold, fewest = Fold(kind) if skips else Fold.of_all(kind), skips and statistic == "extreme"
    if stem in ("sum", "mean") and (found := indicator(array)) and can_fold(found.base):
        (values, fold), statistic = found, "count" if stem == "sum" else "share"
    elif name == "sum" and (found := zeroed(array)) and can_fold(found.base):
        values, fold = found
    largest = 256**values.dtype.itemsize * (depth if stem == "sum" else 1)
    if dtype.kind in "iu" and statistic in ("sum", "extreme") and largest > 2**53:
        return None
    return Folded(values, fold, Conclusion(statistic, dtype, ddof, int(fewest), depth))


def as_extreme(name: str, array: Array) -> Folded | None:
    """NumPy's min, max, nanmin or nanmax, unless the values are packed or on a GPU."""
    stem, view = name.removeprefix("nan"), layer_of(array)
    if stem not in ("min", "max") or array.dtype == bool or is_on_device(meta_of(array)):
        return None
    if view is not None and any(each.source.transform.unpacks for each in view.view.source_views()):
        return None
    ufunc = f"f{stem}" if stem != name and array.dtype.kind == "f" else f"{stem}imum"
    return Folded(array, Extreme(ufunc, array.dtype), Conclusion("extreme", array.dtype))


def can_fold(array: Array) -> bool:
    return (
        is_known(array)
        and (type(meta_of(array)) is np.ndarray or is_on_device(meta_of(array)))
        and array.dtype.char in "?bBhHiIlLqQfd"
        and array.dtype.isnative
        and 0 < array.ndim <= MOST_AXES
        and all(map(none_empty, array.chunks))
    )


def folded(
    how: Folded,
    axes: tuple[int, ...],
    weights: tuple[Array, Selection] | None = None,
    groups: Groups | None = None,
) -> tuple[Array, int]:
    """The result, and its heft. `weights` come with what arranges them along the values' axes."""
    values = _in_batches(how.values, axes, deepen=groups is None)
    arrays: list[Any] = [values]
    if weights is not None:
        pairs = zip(values.chunks, weights[1].shape, strict=True)
        arrays.append(rebuilt(*weights, tuple(sizes if n > 1 else (1,) for sizes, n in pairs)))
    compiled = Options.resolve().kernels == "compiled"
    folding = Folding(how.fold, axes, weights is not None, compiled)
    if any(isinstance(layer, FoldLayer) for x in arrays[1:] for layer in x.dask.layers.values()):
        folding = replace(folding, waits=True)
    blocks = [Blocks(array.name, array.chunks) for array in arrays]
    reduction = Reduction(
        blocks[0],
        blocks[1] if weights is not None else None,
        replace(folding, groups=groups.labels) if groups else folding,
    )
    view = layer_of(values)
    annotations = {**((view is not None and view.annotations) or {}), **dask.get_annotations()}
    layer = FoldLayer(
        reduction, how.conclusion, groups.sizes if groups else None, view, annotations
    )
    graph = HighLevelGraph.from_collections(layer.name, layer, arrays[view is not None :])
    if view is not None:
        sources = source_layers(each.source for each in view.view.source_views())
        graph = HighLevelGraph(
            {**sources, **graph.layers},
            {name: set() for name in sources}
            | {**graph.dependencies, layer.name: {*sources, *graph.dependencies[layer.name]}},
        )
    shape = tuple(values.shape[axis] for axis in reduction.kept)
    shape += (sum(groups.sizes),) if groups else ()
    with device_of(like := meta_of(values)):
        meta = meta_from_array(like, len(shape), how.conclusion.dtype)
    return new_array(graph, layer.name, layer.chunks, shape, meta), heft_of(values)


def _in_batches(values: Array, axes: tuple[int, ...], *, deepen: bool) -> Array:
    """A read that is folded makes no block, so it may be larger, to give fewer totals."""
    size = BATCH_BYTES
    if deepen and layer_of(values) is not None:
        depth = int(math.prod(values.chunksize[axis] for axis in axes))
        size = max(size, heft_of(values) * -(-DEEP // depth))
    return batched(values, axes, size)
