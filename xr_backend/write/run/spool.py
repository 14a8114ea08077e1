"""Values between two passes of a rechunk: an object for each block of the first, in pieces.

Pieces are plain bytes, in the order of the second pass's blocks, so arithmetic finds each.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xr_backend.codecs.base import as_bytes
from xr_backend.errors import StoreError
from xr_backend.read.host import stacks
from xr_backend.runtime import threads
from xr_backend.runtime.options import Options
from xr_backend.runtime.scratch import Scratch, fresh
from xr_backend.stores.base import Absent
from xr_backend.stores.local import LocalStore
from xr_backend.write.commit.area import Area
from xr_backend.write.run.rechunk import Edges, Grid
from xr_backend.write.shards.patch import Pack

_PIECE = Scratch()
_PACKED_AT_ONCE = 2**17


@dataclass(frozen=True, eq=False)
class Spool:
    area: Area
    name: str
    options: Options
    written_in: Grid
    read_in: Grid
    dtype: np.dtype
    pack: Pack | None = None  # to `dtype`

    def write(self, box: Sequence[range], values: NDArray[Any], width: int) -> None:
        cell = [
            int(np.searchsorted(e, along.start))
            for e, along in zip(self.written_in, box, strict=True)
        ]
        self.area.put(self._key(cell), self._pieces(box, values))

    def read(self, box: Sequence[range], width: int) -> NDArray[Any]:
        block = fresh(tuple(map(len, box)), self.dtype)
        store = self.area.store

        def fetch(met: Sequence[tuple[int, range, range]]) -> None:
            cell, holder, piece = zip(*met, strict=True)
            into = block[_slices(piece, box)]
            start = _offset(piece, holder) * self.dtype.itemsize
            allocate = (lambda _: as_bytes(into)) if into.flags.c_contiguous else None
            key = self.area.key(self._key(cell))
            try:
                with store.open(key) as reader:
                    data = reader.read(start, start + into.nbytes, allocate)
            except Absent:
                data = memoryview(b"")
            if len(data) != into.nbytes:
                raise StoreError(
                    f"The temporary store {store.name!r} lacks {key!r}, or some of it. On a "
                    "cluster, give temp_store= a place that every worker sees."
                )
            found = np.frombuffer(data, self.dtype).reshape(into.shape)
            if not np.may_share_memory(found, into):
                into[...] = found

        pieces = product(*map(_meetings, self.written_in, box))
        store.for_each(fetch, pieces, self.options, width)
        return block

    def remove(self) -> None:
        store = self.area.store
        if store.lists_cheaply:  # freeing a file's pages takes a core
            keys = list(store.keys(self.area.key(self.name)))
            threads.compute_each(store.delete, keys, threads.CORES)
        store.delete_tree(self.area.key(self.name))

    def _key(self, cell: Sequence[int]) -> str:
        return f"{self.name}/{'.'.join(map(str, cell))}"

    def _pieces(self, box: Sequence[range], values: NDArray[Any]) -> Iterator[memoryview]:
        """A local file takes each before the next is made. Other stores hold them all."""
        reuse = isinstance(self.area.store, LocalStore)
        for met in product(*map(_meetings, self.read_in, box)):
            part = values[_slices([piece for _, _, piece in met], box)]
            piece = (
                _PIECE.array(part.shape, self.dtype) if reuse else np.empty(part.shape, self.dtype)
            )
            for slab in stacks.slabs(part.shape, _PACKED_AT_ONCE if self.pack else part.size):
                stacks.place(self.pack(part[slab]) if self.pack else part[slab], piece[slab], None)
            yield as_bytes(piece)


def _meetings(edges: Edges, along: range) -> list[tuple[int, range, range]]:
    """Each cell that the range meets: its number, all of it, and what the two have in common."""
    first = int(np.searchsorted(edges, along.start, "right")) - 1
    met = edges[first : np.searchsorted(edges, along.stop, "left") + 1].tolist()
    return [
        (n, range(start, stop), range(max(start, along.start), min(stop, along.stop)))
        for n, (start, stop) in enumerate(pairwise(met), first)
    ]


def _offset(piece: Sequence[range], block: Sequence[range]) -> int:
    """How many of the block's values come before the piece."""
    return sum(
        math.prod(map(len, piece[:axis]))
        * (piece[axis].start - block[axis].start)
        * math.prod(map(len, block[axis + 1 :]))
        for axis in range(len(block))
    )


def _slices(piece: Sequence[range], box: Sequence[range]) -> tuple[slice, ...]:
    return tuple(
        slice(p.start - b.start, p.stop - b.start) for p, b in zip(piece, box, strict=True)
    )
