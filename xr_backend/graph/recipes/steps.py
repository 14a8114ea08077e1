"""The kinds of step that a selection passes through, and what each needs of its operands."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from dask.array.core import Array

from xr_backend.graph.chunks import sizes_along
from xr_backend.graph.recipes.base import Constant, Join, Need, Recipe, Wanted, recipe_of
from xr_backend.graph.recipes.selected import by_dask
from xr_backend.indexing import positions as pos
from xr_backend.indexing.grid import Axis
from xr_backend.indexing.positions import Positions
from xr_backend.indexing.selection import Index, Selection


class Mapped(Recipe):
    """Each value comes from the operands' at its own position, and all along some other axes.

    For each axis of an operand, `places` has the result's axis, or counts from -1 among the
    reduced ones. `join` takes operands that broadcast to the result's dims and then those.
    """

    def __init__(
        self, join: Join, operands: Sequence[Array], places: Sequence[Sequence[int]]
    ) -> None:
        super().__init__(operands)
        self._join, self._places = join, places
        self._reduced = [1] * -min([0, *(place for each in places for place in each)])
        for operand, each in zip(operands, places, strict=True):
            for place, length in zip(each, operand.shape, strict=True):
                if place < 0:
                    self._reduced[place] = max(length, self._reduced[place])

    def needs(self, selection: Selection, chunks: Wanted) -> tuple[list[Need], Join]:
        pairs = zip(self.operands, self._places, strict=True)
        return [self._need(*pair, selection, chunks) for pair in pairs], self._join

    def _following(self, axis: int | None) -> Iterable[tuple[Array, int | None]]:
        if axis is None:
            return super()._following(axis)
        pairs = zip(self.operands, self._places, strict=True)
        own = ((operand, places.index(axis)) for operand, places in pairs if axis in places)
        return [(operand, n) for operand, n in own if operand.shape[n] > 1]

    def _need(
        self, operand: Array, places: Sequence[int], selection: Selection, chunks: Wanted
    ) -> Need:
        in_step = list(places) == [*range(len(selection.indexes))] and 1 not in operand.shape
        if in_step and not self._reduced:
            return Need(operand, selection, chunks)
        shape, chunks = (*selection.shape, *self._reduced), (*chunks, *[None] * len(self._reduced))
        indexes = [
            Index.at(0)
            if length == 1
            else selection.indexes[place]
            if place >= 0
            else Index((len(shape) + place,), range(length))
            for place, length in zip(places, operand.shape, strict=True)
        ]
        used = {dim for index in indexes for dim in index.dims}
        first = 0 if self._reduced else min(used, default=len(shape) - bool(operand.ndim))
        dims = range(first, len(shape))
        moved = (Index(tuple(dim - first for dim in each), at) for each, at in indexes)
        return Need(
            operand,
            Selection(tuple(shape[dim] if dim in used else 1 for dim in dims), tuple(moved)),
            tuple(chunks[dim] if dim in used else None for dim in dims),
        )


class Elementwise(Mapped):
    """`name` is that of a NumPy function, whose `arguments` are the operands and any constants."""

    def __init__(self, name: str, arguments: Sequence[Any], again: Callable[..., Array]) -> None:
        which = [n for n, each in enumerate(arguments) if isinstance(each, Array)]
        constants = [None if n in which else each for n, each in enumerate(arguments)]

        def filled(arrays: Sequence[Array]) -> list[Any]:
            given = dict(zip(which, arrays, strict=True))
            return [given.get(n, each) for n, each in enumerate(constants)]

        operands = [arguments[n] for n in which]
        self._ndim = max(operand.ndim for operand in operands)
        super().__init__(lambda *arrays: again(*filled(arrays)), operands, self._placed(operands))
        self.name, self.arguments = name, filled(self.operands)

    @cached_property
    def outline(self) -> Mapped:
        """A step that needs the same of the views, and skips all element-wise steps on the way."""
        found: dict[Recipe, Array] = {}
        for operand in self.operands:
            recipe = recipe_of(operand)
            for each in recipe.outline.operands if isinstance(recipe, Elementwise) else [operand]:
                if (own := recipe_of(each)) and not isinstance(own, Constant):
                    found[own] = each
        return Mapped(self._join, [*found.values()], self._placed(found.values()))

    def _placed(self, operands: Iterable[Array]) -> list[range]:
        return [range(self._ndim - operand.ndim, self._ndim) for operand in operands]


class Stretch(NamedTuple):
    """How to make a stretch along each core axis."""

    needed: Sequence[Positions]  # of the operand, along those of the axes that it has
    make: Callable[[Array, tuple[int, ...]], Array]  # from those, given the dims that they are


class Along(Recipe):
    """A step that mixes values along its `core` axes only. Any new axes come last, and are core.

    Dask makes its blocks, in whatever sizes it likes, so nothing is `known` of them.
    """

    def __init__(
        self,
        operand: Array,
        core: Sequence[int],
        cover: Callable[[Sequence[range]], Sequence[range]],
        stretch: Callable[[Sequence[range]], Stretch],
    ) -> None:
        super().__init__([operand])
        self.core, self._cover, self._stretch, self.known = tuple(core), cover, stretch, False

    def cover(self, stretches: Sequence[range]) -> Sequence[range]:
        return self._cover(stretches)

    def needs(self, selection: Selection, chunks: Wanted) -> tuple[list[Need], Join]:
        (operand,), indexes, shape = self.operands, list(selection.indexes), list(selection.shape)
        stretches: Any = [indexes[axis].positions for axis in self.core]
        needed, make = self._stretch(stretches)
        dims = tuple(indexes[axis].dims[0] for axis in self.core if axis < operand.ndim)
        for axis, dim, positions in zip(self.core, dims, needed, strict=False):
            indexes[axis], shape[dim] = Index((dim,), positions), len(positions)
        ndim = len(shape) - (len(indexes) - operand.ndim)
        need = Selection(tuple(shape[:ndim]), tuple(indexes[: operand.ndim]))
        return [Need(operand, need, chunks[:ndim])], lambda array: make(array, dims)


class Concatenated(Recipe):
    """Operands laid end to end along `axis`, which is a new one if they are `stacked`."""

    def __init__(
        self, operands: Sequence[Array], axis: int, dtype: np.dtype, *, stacked: bool
    ) -> None:
        super().__init__(operand for operand in operands if operand.size)
        self._axis, self._dtype, self._stacked = axis, dtype, stacked
        self._edges = Axis.from_sizes(1 if stacked else x.shape[axis] for x in self.operands)

    def needs(self, selection: Selection, chunks: Wanted) -> tuple[list[Need], Join]:
        pieces, join = split(selection, chunks, self._axis, self._edges)
        needs = []
        for number, some, wanted in pieces:
            indexes = list(some.indexes)
            dims, positions = indexes.pop(self._axis)
            if not self._stacked:
                indexes.insert(
                    self._axis, Index(dims, pos.shift(positions, -self._edges.start(number)))
                )
            needs.append(Need(self.operands[number], Selection(some.shape, tuple(indexes)), wanted))
        return needs, lambda *arrays: join(*(array.astype(self._dtype) for array in arrays))


def split(
    selection: Selection, chunks: Wanted, axis: int, edges: Axis
) -> tuple[list[tuple[int, Selection, Wanted]], Join]:
    """What it takes from each cell along an axis, whose index has at most one dim, and a function
    that joins those."""
    dims, positions = selection.indexes[axis]
    found = list(pos.split(positions, edges))
    if len(found) == 1:
        return [(found[0][0], selection, chunks)], lambda array: array
    (dim,) = dims

    def along(some: Positions) -> Selection:
        return Selection.outer(
            [some if n == dim else range(k) for n, k in enumerate(selection.shape)]
        )

    def sizes(some: Positions) -> Wanted:
        own = (
            sizes_along(all_of, some)
            if (all_of := chunks[dim]) and isinstance(some, range)
            else None
        )
        return (*chunks[:dim], own, *chunks[dim + 1 :])

    def join(*arrays: Any) -> Array:
        order = np.concatenate([pos.as_array(which) for _, which in found]).argsort()
        return by_dask(np.concatenate(arrays, dim), along(pos.compact(order)), chunks)  # type: ignore[arg-type]

    return [(n, selection.then(along(which)), sizes(which)) for n, which in found], join
