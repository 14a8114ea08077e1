"""The layers of a Dask array of totals, and the step from totals to a result."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise, product
from typing import Any, cast

import dask
import numpy as np
from dask.array import blockwise
from dask.array.core import Array
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import DataNode, GraphNode, Task, TaskRef
from dask.typing import Key
from numpy.typing import NDArray

from xr_backend.compat.dask_arrays import meta_of
from xr_backend.graph.chunks import Chunks
from xr_backend.indexing import positions as pos
from xr_backend.masks.footprint import Footprint
from xr_backend.masks.stack import Masks
from xr_backend.memory.cuda import device_of
from xr_backend.memory.prototype import Prototype
from xr_backend.reduce.fold import Fold, Kind

KINDS = {"sum": Kind.SUM, "mean": Kind.SUM, "min": Kind.MIN, "max": Kind.MAX}

Box = tuple[range, ...]
Parts = Callable[[tuple[int, ...], Box, NDArray[np.bool_]], Iterator[tuple[Any, ...]]]
"""Given a block's index, its positions and its wanted frames, the calls whose results add up."""


@dataclass(frozen=True, eq=False)
class Weighing:
    """What is asked of an array. Its dims are numbered as the array's are."""

    masks: Masks
    footprints: dict[str, DataNode]  # of the masks, which stores and variables that are alike share
    reduced: tuple[int, ...]  # ascending
    roi: NDArray[np.bool_]  # over all the other dims
    how: str

    @property
    def fold(self) -> Fold:
        return Fold(KINDS[self.how], masks=True)

    @property
    def kept(self) -> list[int]:
        return [dim for dim in range(len(self.reduced) + self.roi.ndim) if dim not in self.reduced]


def footprint_node(footprint: Footprint) -> DataNode:
    """Hashing the masks for a name would take as long as all else that is done to them."""
    return DataNode(f"masks-{uuid.uuid4().hex}", footprint)


def boxes(chunks: Chunks) -> Iterator[tuple[tuple[int, ...], Box]]:
    """The index of each block, and its positions along each dim."""
    spans = [[range(*ends) for ends in pairwise(accumulate(c, initial=0))] for c in chunks]
    return zip(product(*(range(len(c)) for c in chunks)), product(*spans), strict=True)


def totals_array(
    job: Weighing,
    roi: NDArray[np.bool_],
    chunks: Chunks,
    prototype: Prototype,
    parts: Parts,
    inputs: HighLevelGraph,
    footprints: Sequence[DataNode],
    annotations: Mapping[str, Any] | None = None,
) -> Array:
    """Totals with these `chunks` of frames. A block with no frame in `roi` needs no part."""
    name, tail = f"apply-masks-{uuid.uuid4().hex}", (len(job.masks), job.fold.planes)
    tasks: dict[Key, GraphNode] = {}
    for index, box in boxes(chunks):
        key: Any = (name, *index, 0, 0)
        wanted = pos.take(roi, box)
        calls = parts(index, box, wanted) if wanted.any() else ()
        made = [Task((f"part-{name}", *index, n), *call) for n, call in enumerate(calls)]
        tasks.update((task.key, task) for task in made)
        if made:
            tasks[key] = Task(
                key, _add, job.fold, (*wanted.shape, *tail), *(task.ref() for task in made)
            )
        else:
            tasks[key] = Task(key, _untouched, job.fold, prototype, wanted, tail)

    layers = {str(node.key): MaterializedLayer({node.key: node}) for node in footprints}
    dependencies: dict[str, set[str]] = {key: set() for key in layers}
    dependencies[name] = {*layers, *inputs.layers}
    layers[name] = MaterializedLayer(tasks, {**(annotations or {}), **dask.get_annotations()})
    graph = HighLevelGraph({**inputs.layers, **layers}, {**inputs.dependencies, **dependencies})
    meta = prototype.empty((0,) * (len(chunks) + 2), np.dtype(float))
    return Array(graph, name, (*chunks, *((n,) for n in tail)), meta=meta)


def conclude(totals: Array, regions: tuple[int, ...], how: str) -> Array:
    """The results, with the regions in this shape."""
    name = f"masked-{uuid.uuid4().hex}"
    tasks: dict[Key, GraphNode] = {}
    for index in np.ndindex(totals.numblocks[:-2]):
        key = (name, *index, *(0 for _ in regions))
        tasks[key] = Task(key, _conclude, TaskRef((totals.name, *index, 0, 0)), regions, how)
    graph = HighLevelGraph.from_collections(name, tasks, [cast(Any, totals)])
    chunks = (*totals.chunks[:-2], *((n,) for n in regions))
    return Array(graph, name, chunks, meta=meta_of(totals))


def merged(fold: Fold, first: Array, second: Array) -> Array:
    axes = range(first.ndim)
    return blockwise(
        partial(_add, fold, None), axes, first, axes, second, axes, meta=meta_of(first)
    )


def _add(fold: Fold, shape: tuple[int, ...] | None, *parts: Any) -> Any:
    with device_of(parts[0]):
        totals = np.moveaxis(fold.merged(*(np.moveaxis(part, -1, 0) for part in parts)), 0, -1)
        return totals.reshape(shape or totals.shape)


def _untouched(
    fold: Fold, prototype: Prototype, wanted: NDArray[np.bool_], tail: tuple[int, int]
) -> Any:
    totals = np.moveaxis(fold.start((*wanted.shape, tail[0]), wanted), 0, -1).copy()
    totals[~wanted] = np.nan
    return prototype.from_host(totals)


def _conclude(totals: Any, regions: tuple[int, ...], how: str) -> Any:
    with device_of(totals), np.errstate(invalid="ignore", over="ignore"):
        tally, result = totals[..., 0], totals[..., 1].copy()
        if how != "sum":
            result /= np.where(tally == 0, np.float64("nan"), tally if how == "mean" else 1.0)
        return result.reshape(totals.shape[:-2] + regions)
