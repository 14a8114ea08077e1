"""Planning which bytes of a shard to fetch together, and in what order to take the shards."""

import numpy as np
import pytest

from xr_backend.indexing.grid import Axis
from xr_backend.indexing.selection import Selection
from xr_backend.read.fetch.ranges import plan_ranges
from xr_backend.read.plan import Plan

CELL = [Axis.regular(1)] * 3


@pytest.mark.parametrize("seed", range(60))
def test_each_tile_gets_its_bytes_with_bounded_waste(seed):
    rng = np.random.default_rng(seed)
    counts = tuple(rng.integers(1, 7, 3).tolist())
    sizes = rng.integers(0, 30, counts).ravel()
    room, order = sizes + rng.choice([0, 0, 0, 5, 50], sizes.size), rng.permutation(sizes.size)
    table = np.empty((sizes.size, 2), np.int64)
    table[order] = np.stack([room.cumsum() - room, sizes], axis=1)
    table[rng.random(sizes.size) < 0.1] = table[0]  # chunks may share their bytes
    table[rng.random(sizes.size) < rng.choice([0, 0.3, 1])] = -1
    stored = memoryview(rng.bytes(room.sum()))

    wanted = [np.unique(rng.integers(0, n, 2 * n)) for n in counts]
    (shard,) = Plan(Selection.outer(wanted).groups, [*map(Axis.regular, counts)], CELL)
    tiles, gap = shard.cut(int(rng.integers(1, 20))), int(rng.choice([0, 10]))
    batches = plan_ranges(
        tiles, lambda tile: tile.pick(table.reshape(*counts, 2)), int(rng.integers(1, 300)), gap
    )

    assert sorted(id(tile) for batch in batches for tile in batch.tiles) == sorted(map(id, tiles))
    for batch in batches:
        found = batch.pieces([stored[start:stop] for start, stop in batch.spans])
        entries = [table[tile.numbers(counts)].tolist() for tile in batch.tiles]
        found = [pieces.tolist() for pieces in found]
        assert found == [[None if n < 0 else stored[at : at + n] for at, n in e] for e in entries]
        present = {(at, n) for each in entries for at, n in each if n >= 0}
        most = sum(n for _, n in present) + gap * (len(present) - len(batch.spans))
        assert sum(stop - start for start, stop in batch.spans) <= most


@pytest.mark.parametrize("ways", [1, 2, 3, 7, 100])
def test_a_spread_plan_has_each_shard_once(ways):
    plan = Plan(Selection.whole((5, 2, 3)).groups, CELL, CELL)
    cells = [tile.cell for tile in plan.spread(ways)]
    assert sorted(cells) == list(np.ndindex(5, 2, 3))
    assert (cells[1] == (0, 0, 1)) == (ways in (1, 100))
