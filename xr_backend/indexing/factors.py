"""A selection as two: one that takes each wanted value once, and one that arranges those."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from xr_backend.indexing import positions as pos
from xr_backend.indexing.positions import Positions
from xr_backend.indexing.selection import Index, Selection


def factored(selection: Selection, covered: Mapping[int, range]) -> tuple[Selection, Selection]:
    """The first has a dim for each group of axes, in their order, unless the group has one point.

    Each axis that is `covered` is a group by itself, and keeps that stretch, which must hold its
    positions. The second transposes, repeats and broadcasts, and picks within those stretches.
    """
    given = selection.indexes
    free = (Index.at(0) if axis in covered else index for axis, index in enumerate(given))
    shape: list[int] = []
    first: dict[int, Index] = {}
    second: list[Index] = []
    for axes, dims, points in Selection(selection.shape, tuple(free)).groups:
        if (stretch := covered.get(axes[0])) is not None:
            (dims, positions), points = given[axes[0]], (stretch,)
            second.append(Index(dims, pos.shift(positions, -stretch.start)))
        else:
            points, places = _distinct(points)
            if len(points[0]) == 1:
                first |= {axis: Index.at(int(p[0])) for axis, p in zip(axes, points, strict=True)}
                continue
            if len(dims) > 1:
                places = pos.as_array(places).reshape([selection.shape[dim] for dim in dims])
            second.append(Index(dims, places))
        first |= {axis: Index((len(shape),), p) for axis, p in zip(axes, points, strict=True)}
        shape.append(len(points[0]))
    return (
        Selection(tuple(shape), tuple(first[axis] for axis in range(len(given)))),
        Selection(selection.shape, tuple(second)),
    )


def _distinct(points: Sequence[Positions]) -> tuple[tuple[Positions, ...], Positions]:
    """Each point once, and where each of the given ones is among those."""
    count = len(points[0])
    if not any(isinstance(positions, range) for positions in points):
        labels = pos.label_rows([*map(pos.as_array, points)])
        _, which, places = np.unique(labels, return_index=True, return_inverse=True)
        if len(which) < count:
            return tuple(pos.pick(positions, which) for positions in points), places
    return tuple(pos.pick(positions, range(count)) for positions in points), range(count)
