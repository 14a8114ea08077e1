"""Fetching from a server: many threads wait, and pass what arrives to the few that compute."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import Any

from xr_backend.read.fetch.objects import Batch, borrow
from xr_backend.read.fetch.visits import Fetch, Visit
from xr_backend.read.plan import Tile
from xr_backend.read.stages import Part, Pieces
from xr_backend.runtime import threads


class FromServer(Fetch):
    def run(self) -> None:
        self._side_by_side(lambda wanted: self.read(wanted, self.width), *self.objects())

    def deliver(self, visit: Visit, whole: list[Tile], parted: list[Tile], width: int) -> None:
        def deliver(batch: Batch) -> None:
            weight = self.weigh(visit, batch)
            with borrow(self.index.array, weight) if weight else nullcontext():
                pieces = visit.found.fetch(batch, self.allocate)
                self.compute(visit, list(zip(batch.tiles, pieces, strict=True)))

        batches = visit.batches(whole, parted)
        self._side_by_side(deliver, batches, len(batches))

    def weigh(self, visit: Visit, batch: Batch) -> int:
        return visit.found.weight(batch)

    def compute(self, visit: Visit, jobs: list[tuple[Tile, Pieces | Part]]) -> None:
        threads.compute_on_pool(visit.hand_on, jobs, min(len(jobs), self.width))

    def _side_by_side(self, function: Callable[[Any], None], items: Iterable[Any], n: int) -> None:
        threads.wait_each(function, items, min(n, self.index.array.options.remote.concurrency))
