"""Estimates of what a view decodes, as quick for a million chunks as for one."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from xr_backend.graph.source_view import SourceView
from xr_backend.graph.views import View
from xr_backend.indexing import positions as pos
from xr_backend.indexing.grid import Axis
from xr_backend.indexing.positions import Positions
from xr_backend.indexing.selection import Group, Selection
from xr_backend.read.parts import Parting, decoded_bytes
from xr_backend.read.plan import Plan


def decoded_items(view: View, *, in_parts: bool = False) -> int:
    """The values of the chunks that it touches, or of the parts that would be read of them."""
    total = 0.0
    for each in view.source_views():
        if each.selection.size:
            grid = each.source.array.meta.chunks
            count = math.prod(_touched(group, grid) for group in each.selection.groups)
            items = math.prod(max(axis.sizes) for axis in grid)
            total += count * items * (share_decoded(each) if in_parts else 1)
    return int(total)


def share_decoded(view: SourceView) -> float:
    """How much of each chunk is decoded, going by the first."""
    array = view.source.array
    if not Parting.of(array):
        return 1
    plan = Plan.of(array.meta, list(_in_first_chunk(view.selection, array.meta.chunks)))
    return decoded_bytes(array, plan) / max(1, plan.decoded_items * array.meta.dtype.itemsize)


def _in_first_chunk(selection: Selection, grid: Sequence[Axis]) -> Iterator[Group]:
    for group in selection.groups:
        for n, axis in enumerate(group.axes):
            which = next(pos.split(group.positions[n], grid[axis]))[1]
            group = group._replace(positions=tuple(pos.pick(p, which) for p in group.positions))
        yield group


def _touched(group: Group, grid: Sequence[Axis]) -> int:
    if len(group.axes) == 1:
        return len(cells_touched(group.positions[0], grid[group.axes[0]]))
    pairs = zip(group.axes, map(pos.as_array, group.positions), strict=True)
    return len(np.unique(pos.label_rows([grid[axis].cells_of(each) for axis, each in pairs])))


def cells_touched(positions: Positions, axis: Axis) -> Positions:
    """In ascending order."""
    if isinstance(positions, range) and abs(positions.step) <= min(axis.sizes):
        low, high = sorted((positions[0], positions[-1]))
        return range(axis.cell_of(low), axis.cell_of(high) + 1)
    return pos.distinct(axis.cells_of(pos.as_array(positions).ravel()))
