"""From the places of an object's chunks to the ranges to fetch. Pure: it needs no store.

Python runs several times slower between two decodes, which sweep the processor's caches, and holds
the GIL meanwhile. So this is worked out for the whole object at once, before the first.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from xr_backend.catalog.index import Table
from xr_backend.codecs.blosc_blocks import Span
from xr_backend.read.plan import Tile
from xr_backend.read.stages import Pieces

Extents: TypeAlias = Callable[[Tile], Table]
"""Gives a row for each chunk of a tile's stack: its offset and size."""


class Ranges(NamedTuple):
    """A batch of tiles, and the byte ranges that are fetched for it at once."""

    tiles: list[Tile]
    spans: Sequence[Span] = ()  # the (start, stop) of each request
    places: NDArray[np.int64] = np.empty((3, 0), np.int64)  # as in `Pieces`
    largest: int = 0  # no chunk is stored in more bytes

    def pieces(self, data: list[memoryview]) -> list[Pieces]:
        """Each tile's chunks, given the bytes of the spans."""
        if len(self.tiles) == 1:
            return [Pieces(data, self.places)]
        edges = accumulate([tile.count for tile in self.tiles], initial=0)
        return [Pieces(data, self.places[:, start:stop]) for start, stop in pairwise(edges)]


def plan_ranges(tiles: Sequence[Tile], extents: Extents, least: int, max_gap: int) -> list[Ranges]:
    """The tiles in the object's order, in batches that end once they hold `least` bytes.

    Chunks up to `max_gap` bytes apart share a span.
    """
    found = [(extents(tile), tile) for tile in tiles]
    if len(tiles) == tiles[0].count == 1:  # the rest takes as long as decoding a small chunk
        ((offset, size),) = found[0][0].tolist()
        spans, place = ([], [-1] * 3) if size < 0 else ([(offset, offset + size)], [0, 0, size])
        return [Ranges([*tiles], spans, np.array(place)[:, None], size)]
    found.sort(key=lambda each: each[0][0, 0])
    offsets, sizes = np.concatenate([entries for entries, _ in found]).T
    edges = list(accumulate([tile.count for _, tile in found], initial=0))
    firsts, held = [], least
    for number, size in enumerate(np.add.reduceat(sizes, edges[:-1]).tolist()):
        if held >= least:
            firsts.append(number)
            held = 0
        held += size
    firsts.append(len(found))
    bounds = [edges[number] for number in firsts]
    batch_spans, places = _merge(offsets, sizes, bounds, max_gap)
    largest = int(sizes.max())
    return [
        Ranges([tile for _, tile in found[first:last]], own, places[:, start:stop], largest)
        for (first, last), (start, stop), own in zip(
            pairwise(firsts), pairwise(bounds), batch_spans, strict=True
        )
    ]


def _merge(
    offsets: NDArray[np.int64], sizes: NDArray[np.int64], bounds: list[int], max_gap: int
) -> tuple[list[list[Span]], NDArray[np.int64]]:
    """The spans of each batch, whose chunks lie between two `bounds`, and the chunks' places."""
    numbers = np.arange(len(bounds))
    batch = numbers[:-1].repeat([stop - start for start, stop in pairwise(bounds)])
    order = np.lexsort((offsets, batch))
    order = order[sizes[order] >= 0]
    batch, starts = batch[order], offsets[order]
    stops = starts + sizes[order]

    opens = np.ones(len(order), bool)
    opens[1:] = (starts[1:] - stops[:-1] > max_gap) | (batch[1:] != batch[:-1])
    heads, span = opens.nonzero()[0], opens.cumsum() - 1
    origins, first_spans = starts[heads], batch[heads].searchsorted(numbers)
    spans = list(zip(origins.tolist(), np.maximum.reduceat(stops, heads).tolist(), strict=True))

    places = np.full((3, len(offsets)), -1, np.int64)
    places[:, order] = span - first_spans[batch], starts - origins[span], stops - origins[span]
    return [spans[start:stop] for start, stop in pairwise(first_spans.tolist())], places
