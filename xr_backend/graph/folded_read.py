"""The task that reads and reduces at once."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from xr_backend.graph.fold_tasks import Folding
from xr_backend.graph.tasks import Read, task_width, with_chunks
from xr_backend.indexing import positions as pos
from xr_backend.indexing.grid import Axis
from xr_backend.indexing.positions import Positions
from xr_backend.indexing.selection import Selection, unflatten
from xr_backend.memory.cuda import device_of
from xr_backend.memory.prototype import NUMPY
from xr_backend.read.blocks import packed, read_block
from xr_backend.read.fetch.prefetched import StoredChunks
from xr_backend.read.source import Source
from xr_backend.runtime.scratch import PassingScratch

_SLAB_BYTES = 2**22  # stays in cache, and outweighs what Python spends on a read


@dataclass(frozen=True, eq=False)
class FoldedRead(Read):
    """A read that is only folded. It gives each folding's totals, and makes no block.

    The values stay packed, and pass through memory that the thread reuses.
    """

    dims: tuple[int, ...] = ()  # of the block, that the read's axes are. Either may have more of 1.
    block: tuple[int, ...] = ()  # its shape
    foldings: tuple[Folding, ...] = ()
    room: PassingScratch = field(default_factory=PassingScratch.shared)

    def __call__(self, source: Source, *weights: Any, chunks: StoredChunks | None = None) -> Any:
        raw, transform = packed(with_chunks(source, chunks))
        given = iter(weights)
        each = [next(given) if folding.weighted else None for folding in self.foldings]
        width, whole = task_width(self.task_count), self.selection
        results: list[Any] = []
        long = [axis for axis, length in enumerate(self.shape) if length > 1]
        for slab in self._slabs(raw, _SLAB_BYTES * width):
            selection = whole.then(Selection.outer(slab))
            out = self.room.array(selection.shape, raw.dtype) if raw.prototype == NUMPY else None
            flat = read_block(raw, selection, width, out=out)
            box: list[Positions] = [range(1)] * len(self.block)
            for axis, dim in zip(long, self.dims, strict=True):
                box[dim] = slab[axis]
            with device_of(flat):
                values = unflatten(flat, self.dims, tuple(map(len, box)))
                results = results or [each.start(self.block, flat) for each in self.foldings]
                for folding, totals, its_weights in zip(self.foldings, results, each, strict=True):
                    folding.add(totals, values, transform, its_weights, box)
        return tuple(results)

    def _slabs(self, source: Source, most: int) -> Iterator[tuple[Positions, ...]]:
        """Parts of the read that share no object, since each object is read in one version."""
        cuts: list[list[Positions]] = [[range(length)] for length in self.shape]
        if source.prototype == NUMPY and not source.array.store.remote:
            size = math.prod(self.shape) * source.dtype.itemsize
            for n, segment in enumerate(self.segments):
                axes, positions = segment.axes, segment.positions[0]
                grid = source.array.meta.shards[axes[0]]
                if size > most and isinstance(positions, range) and grid.is_regular:
                    objects = max(1, len(pos.touched(positions, grid.sizes[0])) * most // size)
                    wider = Axis.regular(objects * grid.sizes[0])
                    cuts[n] = [which for _, which in pos.split(positions, wider)]
                    size = size * max(map(len, cuts[n])) // len(positions)
        return product(*cuts)

    def __dask_tokenize__(self) -> object:
        return super().__dask_tokenize__(), self.dims, self.foldings
