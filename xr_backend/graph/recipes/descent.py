"""Going down through recipes with a selection, to see what it reads or to make it."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import cache

import dask
import numpy as np
from dask.array.core import Array

from xr_backend.graph.chunks import (
    Chunks,
    axis_of,
    sizes_along,
)
from xr_backend.graph.costs import cells_touched
from xr_backend.graph.recipes.base import (
    Constant,
    Join,
    Need,
    Recipe,
    recipe_of,
)
from xr_backend.graph.recipes.selected import Selected, by_dask
from xr_backend.graph.recipes.steps import Elementwise, split
from xr_backend.graph.recipes.stored import Stored, view_array
from xr_backend.indexing import positions as pos
from xr_backend.indexing.factors import factored
from xr_backend.indexing.positions import Positions
from xr_backend.indexing.selection import Index, Selection

_MOST_COPIES = 16  # of each step, on average. A stencil in a loop would ask for ever more.


class Descent:
    """It takes each selection of each step once."""

    def __init__(self) -> None:
        self._built: dict[Hashable, Array] = {}
        self.token = cache(_token)
        self.factored = cache(_factored)

    def leaves(
        self, array: Array, selection: Selection, *, widen: bool
    ) -> dict[Stored, list[Selection]] | None:
        """What is taken of each view; with `widen`, where each step makes whole blocks, as in
        Dask. None if the steps would be made too often."""
        found: dict[Stored, list[Selection]] = defaultdict(list)
        seen: set[Hashable] = set()
        steps: set[Recipe] = set()
        todo = [(array, selection)]
        while todo:
            array, selection = todo.pop()
            if (recipe := recipe_of(array)) is None or array.size == 1:
                continue
            recipe = recipe.outline if isinstance(recipe, Elementwise) else recipe
            if widen:
                selection = _widened(selection, array)
            if (key := (recipe, self.token(selection))) in seen:
                continue
            seen.add(key)
            steps.add(recipe)
            if len(seen) > _MOST_COPIES * (len(steps) + 8):
                return None
            if isinstance(recipe, Stored):
                found[recipe].append(selection)
            elif recipe.operands:
                needs, _ = self._step(
                    recipe, Need(array, selection, (None,) * len(selection.shape))
                )
                todo += [need[:2] for need in needs]
        return found

    def build(self, need: Need) -> Array:
        array, selection, chunks = need
        same = (new in (None, old) for new, old in zip(chunks, array.chunks, strict=False))
        if selection.is_whole(array.shape) and all(same):
            return array
        if (recipe := recipe_of(array)) is None or isinstance(recipe, Constant) or array.size == 1:
            return by_dask(*need)
        if (key := (recipe, self.token(selection), chunks)) not in self._built:
            if isinstance(recipe, Stored):
                result = _stored(recipe, need)
            else:
                needs, join = self._step(recipe, need)
                operands = [*map(self.build, needs)]
                with dask.annotate(**recipe.annotations):
                    result = join(*operands).astype(array.dtype)
            self._built[key] = result
        return self._built[key]

    def _step(self, recipe: Recipe, need: Need) -> tuple[list[Need], Join]:
        array, selection, chunks = need
        if isinstance(recipe, Selected):
            return [Need(recipe.operands[0], recipe.selection.then(selection), chunks)], _itself
        scattered = _scattered_axis(array, selection, recipe.core)
        core = recipe.core if scattered is None else ()
        wanted = [_hull(selection.indexes[axis].positions) for axis in core]
        covered = tuple(zip(core, recipe.cover(wanted), strict=True)) if core else ()
        first, rest = self.factored(selection, covered)
        stretches = {first.indexes[axis].dims[0] for axis in core}
        sizes = tuple(
            chunks[dims[0]]
            if dims and dim not in stretches and pos.is_all(at, first.shape[dim])
            else None
            for dim, (dims, at) in enumerate(rest.indexes)
        )
        if scattered is None:
            needs, join = recipe.needs(first, sizes)
        else:
            pieces, join = split(first, sizes, scattered, axis_of(array.chunks[scattered]))
            needs = [Need(array, *piece[1:]) for piece in pieces]
        return needs, lambda *operands: by_dask(join(*operands), rest, chunks)


def _scattered_axis(array: Array, selection: Selection, core: Sequence[int]) -> int | None:
    """A core axis along which points lie in a few blocks. Each block then gets a stretch for its
    own points, where one stretch for them all would read blocks that none of them is in."""
    for group in (group for group in selection.groups if len(group.axes) > 1) if core else ():
        for axis, positions in zip(group.axes, group.positions, strict=True):
            blocks = cells_touched(positions, axis_of(array.chunks[axis]))
            if axis in core and 1 < len(blocks) <= _MOST_COPIES:
                return axis
    return None


def _token(selection: Selection) -> Hashable:
    each = (at if isinstance(at, range) else at.tobytes() for _, at in selection.indexes)
    return selection.shape, *(dims for dims, _ in selection.indexes), *each


def _itself(array: Array) -> Array:
    return array


def _factored(
    selection: Selection, covered: tuple[tuple[int, range], ...]
) -> tuple[Selection, Selection]:
    """If the second would only transpose, the first is the selection itself: a step between two
    others would hide them from a fold. It always has a dim, since arithmetic on scalars is not
    that on arrays."""
    first, rest = factored(selection, dict(covered))
    if not first.shape:
        only = Index((0,), range(1)) if selection.shape == (1,) else Index.at(0)
        return Selection((1,), first.indexes), Selection(rest.shape, (only,))
    pairs = zip(rest.indexes, first.shape, strict=True)
    is_whole = all(pos.is_all(at, length) for (_, at), length in pairs)
    if is_whole and not covered and sorted(rest.flat_dims) == [*range(len(rest.shape))]:
        return selection, Selection.whole(selection.shape)
    return first, rest


def _hull(positions: Positions) -> range:
    ends = (positions[0], positions[-1]) if isinstance(positions, range) else positions
    return range(int(np.min(ends)), int(np.max(ends)) + 1)


def _stored(recipe: Stored, need: Need) -> Array:
    array, selection, chunks = need
    layer = recipe.layer
    if (view := recipe.select(selection)) is None:
        return by_dask(*need)
    sizes = (each or _natural(array.chunks, selection, dim) for dim, each in enumerate(chunks))
    return view_array(type(array), view, tuple(sizes), layer.annotations, late=True)


def _natural(chunks: Chunks, selection: Selection, dim: int) -> tuple[int, ...]:
    """Sizes along a dim of the selection that are like those of the array's blocks."""
    along = [(n, index) for n, index in enumerate(selection.indexes) if dim in index.dims]
    if len(along) == 1 and isinstance(positions := along[0][1].positions, range):
        return sizes_along(chunks[along[0][0]], positions)
    length = selection.shape[dim]
    size = min(length, math.prod(max(chunks[n]) for n, _ in along)) if along else length
    return (size,) * (length // size) + (length % size,) * bool(length % size)


def _widened(selection: Selection, array: Array) -> Selection:
    """All of the blocks that it touches."""
    along: list[Positions] = []
    for (_, positions), sizes, length in zip(
        selection.indexes, array.chunks, array.shape, strict=True
    ):
        grid = axis_of(sizes)
        blocks = cells_touched(positions, grid)
        if isinstance(blocks, range) and blocks.step == 1:
            along.append(range(grid.start(blocks[0]), min(grid.start(blocks.stop), length)))
        else:
            starts = map(grid.start, blocks := pos.as_array(blocks).tolist())
            stops = (min(grid.start(block + 1), length) for block in blocks)
            along.append(np.concatenate([*map(np.arange, starts, stops)]))
    return Selection.outer(along)
