"""A read that keeps nothing but what is damaged or absent."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import suppress
from itertools import pairwise, product

import numpy as np
from numpy.typing import NDArray

from xr_backend.catalog.formats import forget_index
from xr_backend.catalog.metadata import ArrayMeta
from xr_backend.catalog.netcdf.metadata import FileMeta
from xr_backend.catalog.stored import StoredArray
from xr_backend.check.findings import Finding, Region, finding_of
from xr_backend.codecs.chain import Chain
from xr_backend.codecs.sharding import WholeShard
from xr_backend.errors import XrBackendError
from xr_backend.indexing.grid import Axis
from xr_backend.indexing.selection import Selection
from xr_backend.read.host.decoder import decode_tile
from xr_backend.read.loop import read
from xr_backend.read.plan import Plan, Tile
from xr_backend.read.stages import Decoder, Part, Pieces

_TILE_BYTES = 2**21
_BOX_BYTES = 2**24


class ShardCheck(Decoder):
    """Decodes all of one stored object, or a box of a file's chunks, and keeps only findings."""

    def __init__(self, array: StoredArray, region: Region) -> None:
        self._array, self._region = array, region
        self._cell = self._cell_of(region)
        self._key = array.key(self._cell)
        self._any_present = False
        self._holes: list[Iterator[Region] | list[Region]] = []
        self.tile_items = _TILE_BYTES // max(1, array.meta.dtype.itemsize)
        self.damaged: list[Finding] = []
        self.missing: list[Finding] = []

    def run(self, width: int) -> None:
        """A server that fails or refuses is an error, since that says nothing of the data."""
        array, path = self._array, self._array.path
        wanted = Selection.outer([range(along.start, along.stop) for along in self._region])
        forget_index(array, self._cell)
        try:
            read(array, Plan.of(array.meta, wanted.groups), self, width=width)
        except XrBackendError as error:
            if array.store.is_outage(error):
                raise
            self.damaged = [finding_of(error, path, self._region)]
            return
        if self._any_present:
            holes = (region for some in self._holes for region in some)
            self.missing = [Finding(path, self._key_of(r), r, "A chunk is absent.") for r in holes]
        else:
            self.missing = [Finding(path, self._key, self._region, "All of it is absent.")]

    def decode(self, tile: Tile, pieces: Pieces | Part, version: Hashable | None) -> None:
        """A tile that fails is decoded chunk by chunk."""
        assert isinstance(pieces, Pieces)
        meta, chunks = self._array.meta, pieces.tolist()
        self._any_present |= any(piece is not None for piece in chunks)
        if len(chunks) > 1:
            with suppress(XrBackendError):
                return self._note(tile, decode_tile(meta, tile, chunks).holes)
        for chunk, piece in zip(tile.cut(1), chunks, strict=True):
            try:
                self._note(chunk, decode_tile(meta, chunk, [piece]).holes)
            except XrBackendError as error:
                error.key = self._key_of(region := self._place(chunk, 0))
                self.damaged.append(finding_of(error, self._array.path, region))

    def _cell_of(self, region: Region) -> tuple[int, ...]:
        return tuple(map(Axis.cell_of, self._array.meta.shards, [each.start for each in region]))

    def _key_of(self, region: Region) -> str:
        return self._array.key(self._cell_of(region))

    def _note(self, tile: Tile, holes: NDArray[np.bool_] | None) -> None:
        if holes is None:
            return
        if holes.size <= tile.count:  # lazily, since an absent object is listed as one
            absent = np.broadcast_to(holes.reshape(-1), tile.count)
            self._holes.append(self._place(tile, n) for n in _where(absent))
            return
        for number in _where(holes.reshape(tile.count, -1).any(axis=1)):
            self._holes.append(list(_boxes(holes[number], self._place(tile, number))))

    def _place(self, tile: Tile, number: int) -> Region:
        """Where a chunk of the tile's stack lies in the array."""
        place = []
        numbers = np.unravel_index(number, tile.layout) if tile.runs else ()
        grids = self._array.meta.shards
        for run, n, grid, along in zip(tile.runs, numbers, grids, self._region, strict=True):
            start = grid.start(run.cell[0]) + int(run.chunks[0][n]) * run.sizes[0]
            place.append(slice(start, min(start + run.sizes[0], along.stop)))
        return tuple(place)


def _where(mask: NDArray[np.bool_]) -> Iterator[int]:
    yield from np.flatnonzero(mask).tolist()


def _boxes(mask: NDArray[np.bool_], region: Region) -> Iterator[Region]:
    """Boxes that cover the true part of a mask, which starts where `region` does."""
    mask = mask[tuple(slice(along.stop - along.start) for along in region)]
    edges = []
    for axis, along in enumerate(region):
        others = tuple(n for n in range(mask.ndim) if n != axis)
        starts = [0, *(n + 1 for n in _where(np.diff(mask, axis=axis).any(axis=others)))]
        edges.append([*(along.start + n for n in starts), along.stop])
        mask = mask.take(starts, axis)
    for cell in np.argwhere(mask).tolist():
        yield tuple(slice(along[n], along[n + 1]) for along, n in zip(edges, cell, strict=True))


def check_grid(array: StoredArray) -> list[Axis]:
    """A cell for each check: a stored object, or enough of a file's chunks for a large request."""
    meta = array.meta
    if not isinstance(meta, FileMeta) or meta.layout.by_library:  # which stops at the first fault
        return list(meta.shards)
    grid, room = [], max(1, _BOX_BYTES // max(1, array.largest_chunk))
    for axis, count in zip(meta.chunks[::-1], meta.grid_shape[::-1], strict=True):
        grid.append(Axis.regular(axis.sizes[0] * max(1, min(room, count))))
        room //= max(1, count)
    return grid[::-1]


def regions(array: StoredArray) -> Iterator[Region]:
    if not all(array.meta.shape):  # its other axes may be of any length
        return iter(())
    axes = zip(check_grid(array), array.meta.shape, strict=True)
    edges = [[*map(axis.start, range(axis.count(length))), length] for axis, length in axes]
    return product(*([slice(*pair) for pair in pairwise(along)] for along in edges))


def has_checksums(meta: ArrayMeta) -> bool:
    """Whether a changed byte anywhere in a stored object would be noticed."""
    return _guards(meta.chain) and (meta.sharding is None or _guards(meta.sharding.index_chain))


def _guards(chain: Chain) -> bool:
    if any(codec.detects_damage for codec in chain.compressors):
        return True
    inner = chain.serializer
    return isinstance(inner, WholeShard) and all(
        map(_guards, (inner.chain, inner.sharding.index_chain))
    )
