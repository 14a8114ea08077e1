"""The layers of a Dask array of totals, and the step from totals to a result."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate, pairwise, product
from operator import add
from typing import Any, cast

import dask
import numpy as np
from dask.array.core import Array
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import DataNode, GraphNode, Task, TaskRef
from dask.typing import Key
from numpy.typing import NDArray

from xr_backend.compat.dask_arrays import meta_of
from xr_backend.graph.chunks import Chunks
from xr_backend.indexing import positions as pos
from xr_backend.masks.footprint import Footprint
from xr_backend.memory.cuda import device_of
from xr_backend.memory.prototype import Prototype

Box = tuple[range, ...]
Parts = Callable[[tuple[int, ...], Box, NDArray[np.bool_]], Iterator[tuple[Any, ...]]]
"""Given a block's index, its positions and its wanted frames, the calls whose results add up."""


@dataclass(frozen=True, eq=False)
class Weighing:
    """What is asked of an array. Its dims are numbered as the array's are."""

    masks: NDArray[Any]  # (regions, *reduced)
    reduced: tuple[int, ...]  # ascending
    roi: NDArray[np.bool_]  # over all the other dims
    depth: int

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
    name, tail = f"apply-masks-{uuid.uuid4().hex}", (len(job.masks), job.depth)
    tasks: dict[Key, GraphNode] = {}
    for index, box in boxes(chunks):
        key: Any = (name, *index, 0, 0)
        wanted = pos.take(roi, box)
        calls = parts(index, box, wanted) if wanted.any() else ()
        made = [Task((f"part-{name}", *index, n), *call) for n, call in enumerate(calls)]
        tasks.update((task.key, task) for task in made)
        if made:
            tasks[key] = Task(key, _add, (*wanted.shape, *tail), *(task.ref() for task in made))
        else:
            tasks[key] = Task(key, _untouched, prototype, wanted, tail)

    layers = {str(node.key): MaterializedLayer({node.key: node}) for node in footprints}
    dependencies: dict[str, set[str]] = {key: set() for key in layers}
    dependencies[name] = {*layers, *inputs.layers}
    layers[name] = MaterializedLayer(tasks, {**(annotations or {}), **dask.get_annotations()})
    graph = HighLevelGraph({**inputs.layers, **layers}, {**inputs.dependencies, **dependencies})
    meta = prototype.empty((0,) * (len(chunks) + 2), np.dtype(float))
    return Array(graph, name, (*chunks, *((n,) for n in tail)), meta=meta)


def conclude(totals: Array, regions: tuple[int, ...]) -> Array:
    """The sums or, if the totals have weights, the means, with the regions in this shape."""
    name = f"masked-{uuid.uuid4().hex}"
    tasks: dict[Key, GraphNode] = {}
    for index in np.ndindex(totals.numblocks[:-2]):
        key = (name, *index, *(0 for _ in regions))
        tasks[key] = Task(key, _conclude, TaskRef((totals.name, *index, 0, 0)), regions)
    graph = HighLevelGraph.from_collections(name, tasks, [cast(Any, totals)])
    chunks = (*totals.chunks[:-2], *((n,) for n in regions))
    return Array(graph, name, chunks, meta=meta_of(totals))


def _add(shape: tuple[int, ...], *parts: Any) -> Any:
    with device_of(parts[0]), np.errstate(invalid="ignore", over="ignore"):
        return reduce(add, parts).reshape(shape)


def _untouched(prototype: Prototype, wanted: NDArray[np.bool_], tail: tuple[int, int]) -> Any:
    totals = np.zeros((*wanted.shape, *tail))
    totals[~wanted] = np.nan
    return prototype.from_host(totals)


def _conclude(totals: Any, regions: tuple[int, ...]) -> Any:
    with device_of(totals), np.errstate(invalid="ignore", over="ignore"):
        result = totals[..., 0].copy()
        if totals.shape[-1] == 2:
            result /= np.where(totals[..., 1] == 0, np.float64("nan"), totals[..., 1])
        return result.reshape(totals.shape[:-2] + regions)
