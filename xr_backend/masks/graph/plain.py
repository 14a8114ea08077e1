"""Totals of any Dask array, block by block. Blocks that nothing touches are never computed."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from dask.array.core import Array
from dask.task_spec import TaskRef
from numpy.typing import NDArray

from xr_backend.compat.dask_arrays import meta_of
from xr_backend.indexing.grid import Axis
from xr_backend.masks.footprint import Footprint, MaskedAxis
from xr_backend.masks.graph.totals import Box, Weighing, boxes, footprint_node, totals_array
from xr_backend.masks.reduce import reduce_block
from xr_backend.memory.cuda import is_on_device, load_cupy
from xr_backend.memory.cuda_prototype import CuPyPrototype
from xr_backend.memory.prototype import NUMPY, Prototype
from xr_backend.runtime.options import Options


def plain_totals(array: Array, job: Weighing) -> Array:
    order = [*job.kept, *job.reduced]
    nodes, compiled = {}, Options.resolve().kernels == "compiled"
    for index, box in boxes(tuple(array.chunks[dim] for dim in job.reduced)):
        if all(box):
            axes = [MaskedAxis(range(n), n, Axis.regular(n)) for n in map(len, box)]
            if footprint := Footprint.of(job.masks.take(box), axes):
                nodes[index] = footprint_node(footprint)

    def parts(index: tuple[int, ...], box: Box, wanted: NDArray[np.bool_]) -> Iterator[Any]:
        for rest, node in nodes.items():
            place = dict(zip(order, (*index, *rest), strict=True))
            block = TaskRef((array.name, *(place[dim] for dim in range(array.ndim))))
            yield _reduce, block, tuple(order), node.ref(), wanted, job.fold, compiled

    chunks = tuple(array.chunks[dim] for dim in job.kept)
    prototype = _prototype(meta_of(array))
    return totals_array(job, job.roi, chunks, prototype, parts, array.dask, list(nodes.values()))


def _prototype(meta: Any) -> Prototype:
    """On a cluster, the current device is each worker's own, so it is not named."""
    if not is_on_device(meta):
        return NUMPY
    return CuPyPrototype(None if meta.device == load_cupy().cuda.Device() else meta.device.id)


def _reduce(block: Any, order: tuple[int, ...], *arguments: Any) -> Any:
    return reduce_block(block.transpose(order), *arguments)
