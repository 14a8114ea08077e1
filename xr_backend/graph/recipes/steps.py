"""The kinds of step that a selection passes through, and what each needs of its operands."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from dask.array.core import Array

from xr_backend.compat.dask_arrays import sliced_sizes
from xr_backend.graph.recipes.base import Join, Part, Recipe, Wanted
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
        self._reduced = [1] * -min(0, *(min(each, default=0) for each in places))
        for operand, each in zip(operands, places, strict=True):
            for place, length in zip(each, operand.shape, strict=True):
                if place < 0:
                    self._reduced[place] = max(length, self._reduced[place])

    def parts(self, selection: Selection, chunks: Wanted) -> tuple[list[Part], Join]:
        pairs = zip(self.operands, self._places, strict=True)
        return [self._part(*pair, selection, chunks) for pair in pairs], self._join

    def _part(
        self, operand: Array, places: Sequence[int], selection: Selection, chunks: Wanted
    ) -> Part:
        if not self._reduced and operand.ndim == len(selection.indexes) and 1 not in operand.shape:
            return Part(operand, selection, chunks)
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
        first = 0 if self._reduced else min(used, default=len(shape))
        dims = range(first, len(shape))
        moved = (Index(tuple(dim - first for dim in each), at) for each, at in indexes)
        return Part(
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
        ndim = max(operand.ndim for operand in operands)
        places = [range(ndim - operand.ndim, ndim) for operand in operands]
        super().__init__(lambda *arrays: again(*filled(arrays)), operands, places)
        self.name, self.arguments = name, filled(self.operands)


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

    def parts(self, selection: Selection, chunks: Wanted) -> tuple[list[Part], Join]:
        (operand,), indexes, shape = self.operands, list(selection.indexes), list(selection.shape)
        stretches: Any = [indexes[axis].positions for axis in self.core]
        needed, make = self._stretch(stretches)
        dims = tuple(indexes[axis].dims[0] for axis in self.core if axis < operand.ndim)
        for axis, dim, positions in zip(self.core, dims, needed, strict=False):
            indexes[axis], shape[dim] = Index((dim,), positions), len(positions)
        ndim = len(shape) - (len(indexes) - operand.ndim)
        part = Selection(tuple(shape[:ndim]), tuple(indexes[: operand.ndim]))
        return [Part(operand, part, chunks[:ndim])], lambda array: make(array, dims)


class Concatenated(Recipe):
    """Operands laid end to end along `axis`, which is a new one if they are `stacked`."""

    def __init__(
        self, operands: Sequence[Array], axis: int, dtype: np.dtype, *, stacked: bool
    ) -> None:
        super().__init__(operand for operand in operands if operand.size)
        self._axis, self._dtype, self._stacked = axis, dtype, stacked
        self._edges = Axis.from_sizes(1 if stacked else x.shape[axis] for x in self.operands)

    def parts(self, selection: Selection, chunks: Wanted) -> tuple[list[Part], Join]:
        dims, positions = selection.indexes[self._axis]
        found = list(pos.split(positions, self._edges))
        parts = [self._part(*each, selection, chunks) for each in found]

        def join(*arrays: Array) -> Array:
            cast = [array.astype(self._dtype) for array in arrays]
            if len(cast) == 1:
                return cast[0]
            order: list[Positions] = [*map(range, selection.shape)]
            places = np.concatenate([pos.as_array(which) for _, which in found])
            order[dims[0]] = pos.compact(places.argsort())
            joined: Any = np.concatenate(cast, dims[0])
            return by_dask(joined, Selection.outer(order), chunks)

        return parts, join

    def _part(self, number: int, which: Positions, selection: Selection, chunks: Wanted) -> Part:
        dims, positions = selection.indexes[self._axis]
        wanted = list(chunks)
        if len(which) < len(positions):
            some: list[Positions] = [*map(range, selection.shape)]
            some[dims[0]], sizes = which, chunks[dims[0]]
            selection = selection.then(Selection.outer(some))
            key = pos.as_index(which)
            wanted[dims[0]] = sliced_sizes(sizes, key) if sizes and isinstance(key, slice) else None
        indexes = list(selection.indexes)
        inside = pos.shift(indexes[self._axis].positions, -self._edges.start(number))
        indexes[self._axis : self._axis + 1] = [] if self._stacked else [Index(dims, inside)]
        return Part(self.operands[number], Selection(selection.shape, tuple(indexes)), (*wanted,))
