"""What all kinds of fetch share: going through a plan's objects, one version of each."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from xr_backend.catalog.index import BatchIndex, ChunkIndex, RangeIndex
from xr_backend.catalog.metadata import ArrayMeta
from xr_backend.errors import CorruptDataError, XrBackendError
from xr_backend.read.fetch.joined import InBatches, InOneFile
from xr_backend.read.fetch.objects import Batch, StoredObject, Wanted, open_object
from xr_backend.read.parts import Parting
from xr_backend.read.plan import Plan, Tile
from xr_backend.read.stages import Decoder, Part, Pieces
from xr_backend.runtime import threads
from xr_backend.runtime.location import Location
from xr_backend.stores.base import Allocate, Changed, NoParts

_ABSENT = StoredObject()
_ATTEMPTS = 4


@dataclass
class Fetch:
    """The kinds differ in which threads wait, and which compute."""

    index: ChunkIndex
    plan: Plan
    decoder: Decoder
    width: int
    allocate: Allocate | None = None
    parting: Parting | None = None

    def run(self) -> None:
        raise NotImplementedError

    def deliver(self, visit: Visit, whole: list[Tile], parted: list[Tile], width: int) -> None:
        """Bring the object's tiles to the decoder."""
        raise NotImplementedError

    def objects(self, ways: int = 1) -> tuple[Iterable[Wanted], int]:
        """What is wanted of each stored object, and how many of those there are."""
        located = ((tile, self.index.locate(tile.cell)) for tile in self.plan.spread(ways))
        if not self.index.shares_objects:
            return ([each] for each in located), len(self.plan)
        objects: dict[Hashable, Wanted] = {}
        for tile, address in located:
            name = tile.cell if address.size is None else address.key
            objects.setdefault(name, []).append((tile, address))
        return objects.values(), len(objects)

    def read(self, wanted: Wanted, width: int) -> None:
        """Read one version of the object, starting again if it changes before any is used."""
        whole, parted = [tile for tile, _ in wanted], []
        if self.parting:
            splits = list(map(self.parting.split, whole))
            whole, parted = ([tile for each in splits for tile in each[n]] for n in (0, 1))
        for attempt in range(1, _ATTEMPTS + 1):
            visit = Visit(self)
            try:
                visit.found = self._open(wanted, for_parts=bool(parted))
                return self.deliver(visit, whole, parted, width)
            except XrBackendError as error:
                if isinstance(error, Changed | CorruptDataError):
                    self.index.forget(wanted[0][1])
                if again := isinstance(error, NoParts) and bool(parted):
                    whole, parted = [tile for tile, _ in wanted], []
                if not (again or isinstance(error, Changed)) or visit.begun or attempt == _ATTEMPTS:
                    with self._location(wanted[0][0]):
                        raise
            finally:
                visit.found.close()

    def _open(self, wanted: Wanted, *, for_parts: bool) -> StoredObject:
        if isinstance(self.index, RangeIndex):
            return InOneFile(self.index)
        if isinstance(self.index, BatchIndex):
            return InBatches(self.index)
        return open_object(self.index, wanted, self.allocate, for_parts=for_parts)

    def cut(self, tile: Tile, most_items: int = 0) -> list[Tile]:
        """Into tiles of the decoder's size, or larger ones if each core still gets several."""
        items = self.decoder.tile_items
        if most_items := most_items or self.decoder.most_items:
            share = self.plan.decoded_items // (1 if self.width == 1 else 2 * self.width)
            items = max(items, min(most_items, share))
        return tile.cut(max(1, items // math.prod(tile.chunk_shape)))

    def hand_on(self, tile: Tile, pieces: Pieces | Part, version: Hashable | None) -> None:
        threads.check_interrupt()
        try:
            self.decoder.decode(tile, pieces, version)
        except XrBackendError:
            with self._location(tile, _first_damaged(self.index.array.meta, tile, pieces)):
                raise

    def _location(self, tile: Tile, number: int = 0) -> Location:
        array = self.index.array
        return array.location(array.key(tile.object_cell(array.meta, number)))


def _first_damaged(meta: ArrayMeta, tile: Tile, pieces: Pieces | Part) -> int:
    """Which chunk of the stack does not decode, where each has a key of its own."""
    if meta.sharding is None and tile.count > 1 and isinstance(pieces, Pieces):
        for number, piece in enumerate(pieces.tolist()):
            try:
                if piece is not None:
                    meta.chain.decode([piece], tile.chunk_shape)
            except XrBackendError:
                return number
    return 0


@dataclass
class Visit:
    """One attempt at one object."""

    fetch: Fetch
    found: StoredObject = _ABSENT
    begun: bool = False  # whether values of this version may have reached the sink

    def batches(self, whole: list[Tile], parted: list[Tile]) -> list[Batch]:
        tiles = [each for tile in whole for each in self._still_needed(tile)]
        batches = [*self.found.batches(tiles)] if tiles else []
        if parted and self.fetch.parting:
            batches += self.found.parts(parted, self.fetch.parting)
        return batches

    def hand_on(self, job: tuple[Tile, Pieces | Part]) -> None:
        self.begun = True
        self.fetch.hand_on(*job, self.found.version)

    def _still_needed(self, wanted: Tile) -> list[Tile]:
        version = self.found.version
        if version is None or not self.fetch.index.array.options.chunk_cache:
            return self.fetch.cut(wanted)
        tiles = [tile for tile in wanted.cut(1) if not self.fetch.decoder.recall(tile, version)]
        self.begun |= len(tiles) < wanted.count
        return tiles
