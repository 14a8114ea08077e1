"""What one of our Dask arrays stands for: a selection of a source, or such views joined."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from dask.task_spec import Task, TaskRef

from xr_backend.graph.names import digest
from xr_backend.graph.source_view import Cached, Cuts, NewChunks, Reads, SourceView
from xr_backend.graph.tasks import Gather
from xr_backend.indexing import positions as pos
from xr_backend.indexing.grid import Axis
from xr_backend.indexing.positions import Positions
from xr_backend.indexing.selection import Index, Selection
from xr_backend.memory.prototype import Prototype


@dataclass(frozen=True, eq=False)
class Joined(Cached):
    """Views laid end to end along `axis`, and then taken in this `order`, which has each once.

    A part is never joined along the same axis, so only a change of axis makes a view deeper.
    """

    parts: tuple[View, ...]
    axis: int
    order: Positions

    @classmethod
    def of(cls, views: Sequence[View], axis: int, order: Positions | None = None) -> Joined:
        parts: list[View] = []
        orders: list[Positions] = []
        length = 0
        for view in views:
            own: Positions = range(view.shape[axis])
            if isinstance(view, Joined) and view.axis == axis:
                parts += view.parts
                own = view.order
            else:
                parts.append(view)
            orders.append(pos.shift(own, length))
            length += len(own)
        laid: Positions = range(length)
        if not all(isinstance(each, range) and each.step == 1 for each in orders):
            laid = np.concatenate([*map(pos.as_array, orders)])
        return cls(tuple(parts), axis, pos.pick(laid, range(length) if order is None else order))

    @cached_property
    def depth(self) -> int:
        """How many joins lie between this and its furthest `SourceView`."""
        return 1 + max(part.depth if isinstance(part, Joined) else 0 for part in self.parts)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return _with(self.parts[0].shape, self.axis, len(self.order))

    @cached_property
    def token(self) -> str:
        return digest(tuple(part.token for part in self.parts), self.axis, self.order)

    def source_views(self) -> Iterator[SourceView]:
        for part in self.parts:
            yield from part.source_views()

    def select(self, second: Selection) -> View | None:
        """None for indexers of several dimensions along the joined axis."""
        if not second.size:
            return next(self.source_views()).select(second)
        dims, positions = second.indexes[self.axis]
        if len(dims) > 1:
            return None
        parts, places = [], []
        for part, which, inside in self._locate(positions):
            some = second
            if len(which) < len(positions):
                some = second.then(Selection.outer(_with(map(range, second.shape), dims[0], which)))
            some = Selection(some.shape, _with(some.indexes, self.axis, Index(dims, inside)))
            view = part if some.is_whole(part.shape) else part.select(some)
            if view is None:
                return None
            parts.append(view)
            places.append(pos.as_array(which))
        if len(parts) == 1:
            return parts[0]
        return Joined.of(parts, dims[0], pos.compact(np.concatenate(places).argsort(kind="stable")))

    def rechunk(self, chunks: NewChunks) -> Joined:
        across = _with(chunks, self.axis, None)
        return replace(self, parts=tuple(part.rechunk(across) for part in self.parts))

    def with_prototype(self, prototype: Prototype) -> Joined:
        return replace(self, parts=tuple(part.with_prototype(prototype) for part in self.parts))

    def block(self, box: Sequence[Positions], reads: Reads, cuts: Cuts | None) -> Task | TaskRef:
        """As `SourceView.block`."""
        found = list(self._locate(box[self.axis]))
        blocks = [part.block(_with(box, self.axis, at), reads, cuts) for part, _, at in found]
        if len(blocks) == 1:
            return blocks[0]
        shape = tuple(map(len, box))
        along = tuple((which, range(len(which))) for _, which, _ in found)
        moves = _with((((range(n), range(n)),) for n in shape), self.axis, along)
        prototype = next(self.source_views()).source.prototype
        return Task(None, Gather(prototype, shape, tuple(range(len(shape))), moves), *blocks)

    @cached_property
    def _edges(self) -> Axis:
        return Axis.from_sizes(part.shape[self.axis] for part in self.parts)

    def _locate(self, positions: Positions) -> Iterator[tuple[View, Positions, Positions]]:
        """Each part that holds some of the positions, which it holds, and where."""
        positions = pos.pick(self.order, positions)
        for n, which in pos.split(positions, self._edges):
            yield self.parts[n], which, pos.shift(pos.pick(positions, which), -self._edges.start(n))


View: TypeAlias = SourceView | Joined


def _with(items: Any, place: int, item: Any) -> tuple[Any, ...]:
    """The items as a tuple, with another in one place."""
    return tuple(item if n == place else each for n, each in enumerate(items))
