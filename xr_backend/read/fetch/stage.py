"""The fetch stage: it goes through a plan's objects, and hands on each tile's stored chunks."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeAlias

from xr_backend.catalog.index import ChunkIndex, chunk_index
from xr_backend.catalog.stored import StoredArray
from xr_backend.catalog.zarr.consolidated import MAY_BE_STALE
from xr_backend.errors import CorruptDataError, MissingChunkError, XrBackendError
from xr_backend.read.fetch.objects import Batch, StoredObject, Wanted, borrow, open_object
from xr_backend.read.fetch.prefetched import Job, Prefetched, StoredChunks, share_out
from xr_backend.read.parts import Parting
from xr_backend.read.plan import Plan, Tile
from xr_backend.read.stages import Part, Pieces
from xr_backend.runtime import threads
from xr_backend.runtime.scratch import Scratch
from xr_backend.stores.base import Allocate, Changed

_FETCHED = Scratch()
_ABSENT = StoredObject()
_ATTEMPTS = 4

Use: TypeAlias = Callable[[Tile, Pieces | Part, Hashable | None], None]
"""Takes a tile's stored chunks, which are valid until it returns, and their object's version."""

Recall: TypeAlias = Callable[[Tile, Hashable], bool]
"""Deals with one chunk of this version without its bytes, if it can, and says whether it did."""


def fetch(
    array: StoredArray,
    plan: Plan,
    use: Use,
    *,
    tile_items: int,
    width: int,
    allocate: Allocate | None = None,
    recall: Recall | None = None,
    parting: Parting | None = None,
) -> None:
    """Cut the plan into tiles of about `tile_items` values, and `use` each, on `width` cores."""
    kind = (
        _FromMemory if isinstance(array, Prefetched) else _Remote if array.store.remote else _Local
    )
    with _blaming_metadata(array):
        kind(chunk_index(array), use, tile_items, width, allocate, recall, parting).run(plan)


def can_prefetch(array: StoredArray) -> bool:
    """Whether it is worth fetching chunks before they can be decoded. A cache may hold them."""
    return array.store.remote and not array.options.chunk_cache


def prefetch(array: StoredArray, plan: Plan) -> StoredChunks:
    """Fetch the wanted values now, to decode later. The caller then answers for the memory."""
    chunks = StoredChunks()

    def keep(tile: Tile, pieces: Pieces | Part, version: Hashable | None) -> None:
        chunks.jobs.append((tile, pieces))

    with _blaming_metadata(array):
        _Prefetch(chunk_index(array), keep, plan.decoded_items, 1, parting=Parting.of(array)).run(
            plan
        )
    return chunks


@dataclass
class _Fetch:
    """What all kinds of fetch share. They differ in which threads wait, and which compute."""

    index: ChunkIndex
    use: Use
    tile_items: int
    width: int
    allocate: Allocate | None = None
    recall: Recall | None = None
    parting: Parting | None = None

    def run(self, plan: Plan) -> None:
        raise NotImplementedError

    def _objects(self, plan: Plan, ways: int = 1) -> tuple[Iterable[Wanted], int]:
        """What is wanted of each stored object, and how many of those there are."""
        located = ((tile, self.index.locate(tile.cell)) for tile in plan.spread(ways))
        if not self.index.shares_objects:
            return ([each] for each in located), len(plan)
        objects: dict[Hashable, Wanted] = {}
        for tile, address in located:
            name = tile.cell if address.size is None else address.key
            objects.setdefault(name, []).append((tile, address))
        return objects.values(), len(objects)

    def _read(self, wanted: Wanted, width: int) -> None:
        """Read one version of the object, starting again if it changes before any is used."""
        whole, parted = [tile for tile, _ in wanted], []
        if self.parting:
            splits = list(map(self.parting.split, whole))
            whole, parted = ([tile for each in splits for tile in each[n]] for n in (0, 1))
        for attempt in range(1, _ATTEMPTS + 1):
            visit = _Visit(self)
            try:
                visit.found = open_object(self.index, wanted, self.allocate, for_parts=bool(parted))
                return self._deliver(visit, visit.batches(whole, parted), width)
            except XrBackendError as error:
                if isinstance(error, Changed | CorruptDataError):
                    self.index.forget(wanted[0][1])
                if not isinstance(error, Changed) or visit.begun or attempt == _ATTEMPTS:
                    with self.index.array.location(self.index.array.key(wanted[0][0].cell)):
                        raise
            finally:
                visit.found.close()

    def _deliver(self, visit: _Visit, batches: list[Batch], width: int) -> None:
        raise NotImplementedError

    def cut(self, tile: Tile) -> list[Tile]:
        return tile.cut(max(1, self.tile_items // math.prod(tile.chunk_shape)))

    def hand_on(self, tile: Tile, pieces: Pieces | Part, version: Hashable | None) -> None:
        threads.check_interrupt()
        try:
            self.use(tile, pieces, version)
        except XrBackendError:
            with self.index.array.location(self.index.array.key(tile.cell)):
                raise


@dataclass
class _Visit:
    """One attempt at one object."""

    fetch: _Fetch
    found: StoredObject = _ABSENT
    begun: bool = False  # whether values of this version may have reached the sink

    def batches(self, whole: list[Tile], parted: list[Tile]) -> list[Batch]:
        tiles = [each for tile in whole for each in self._still_needed(tile)]
        batches = [*self.found.batches(tiles)] if tiles else []
        if parted and self.fetch.parting:
            batches += self.found.parts(parted, self.fetch.parting)
        return batches

    def _still_needed(self, wanted: Tile) -> list[Tile]:
        recall, version = self.fetch.recall, self.found.version
        if recall is None or version is None:
            return self.fetch.cut(wanted)
        tiles = [tile for tile in wanted.cut(1) if not recall(tile, version)]
        self.begun |= len(tiles) < wanted.count
        return tiles

    def hand_on(self, job: Job) -> None:
        self.begun = True
        self.fetch.hand_on(*job, self.found.version)


class _Local(_Fetch):
    """A thread fetches a batch into its own buffer, and uses it while that is in cache."""

    def run(self, plan: Plan) -> None:
        objects, count = self._objects(plan, self.width)

        def read(numbered: tuple[int, Wanted]) -> None:
            # A thread keeps an object to itself until there are too few left to go round.
            width = self.width if count - numbered[0] <= self.width else 1
            self._read(numbered[1], width)

        threads.compute_each(read, enumerate(objects), min(count, self.width))

    def _deliver(self, visit: _Visit, batches: list[Batch], width: int) -> None:
        def deliver(batch: Batch) -> None:
            _FETCHED.start_over()
            pieces = visit.found.fetch(batch, self.allocate or _FETCHED.allocate)
            for job in zip(batch.tiles, pieces, strict=True):
                visit.hand_on(job)

        threads.compute_each(deliver, batches, min(len(batches), width))


class _Remote(_Fetch):
    """Many threads wait for the server, and pass what arrives to the few that compute."""

    def run(self, plan: Plan) -> None:
        objects, count = self._objects(plan)
        self._side_by_side(lambda wanted: self._read(wanted, self.width), objects, count)

    def _deliver(self, visit: _Visit, batches: list[Batch], width: int) -> None:
        def deliver(batch: Batch) -> None:
            weight = visit.found.weight(batch)
            with borrow(self.index.array, weight) if weight else nullcontext():
                pieces = visit.found.fetch(batch, self.allocate)
                self._compute(visit, list(zip(batch.tiles, pieces, strict=True)))

        self._side_by_side(deliver, batches, len(batches))

    def _compute(self, visit: _Visit, jobs: list[Job]) -> None:
        threads.compute_on_pool(visit.hand_on, jobs, min(len(jobs), self.width))

    def _side_by_side(self, function: Callable[[Any], None], items: Iterable[Any], n: int) -> None:
        threads.wait_each(function, items, min(n, self.index.array.options.remote.concurrency))


class _Prefetch(_Remote):
    """There is nothing to compute, so it does not queue behind those that decode."""

    def _compute(self, visit: _Visit, jobs: list[Job]) -> None:
        threads.compute_each(visit.hand_on, jobs, 1)


class _FromMemory(_Fetch):
    def run(self, plan: Plan) -> None:
        array = self.index.array
        assert isinstance(array, Prefetched)
        # All are cut first: between two decodes, Python runs several times slower.
        cut = (share_out(array.meta, job, self.cut(job[0])) for job in array.chunks.jobs)
        jobs = [job for some in cut for job in some]
        width = min(len(jobs), self.width)
        threads.compute_each(lambda job: self.hand_on(job[0], job[1], None), jobs, width)


@contextmanager
def _blaming_metadata(array: StoredArray) -> Iterator[None]:
    try:
        yield
    except (CorruptDataError, MissingChunkError) as error:
        error.args += (MAY_BE_STALE,) if array.consolidated else ()
        raise
