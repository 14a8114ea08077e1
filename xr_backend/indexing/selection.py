"""Which element of an array goes where in a result.

One form holds every kind of indexing, transposing and broadcasting, and any chain of them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xr_backend.indexing.positions import Positions, as_array, compact, is_all, pick


class Index(NamedTuple):
    """The positions along one axis of the array, as they vary over some of the result's dims."""

    dims: tuple[int, ...]  # ascending
    positions: Positions  # with an axis for each of `dims`; one position if there are none

    @classmethod
    def at(cls, position: int) -> Index:
        return cls((), range(position, position + 1))

    @classmethod
    def of(cls, dims: Sequence[int], positions: NDArray[np.intp]) -> Index:
        """From an array with an axis for each of `dims`, on which length 1 means constant."""
        varying = tuple(dim for dim, n in zip(dims, positions.shape, strict=True) if n != 1)
        if len(varying) > 1:
            return cls(varying, positions.squeeze())
        return cls(varying, compact(positions.reshape(-1)))

    def spread(self, dims: Sequence[int]) -> NDArray[np.intp]:
        """The positions with an axis for each of `dims`, which include ours."""
        positions = as_array(self.positions)
        lengths = dict(zip(self.dims, positions.shape, strict=False))
        return positions.reshape([lengths.get(dim, 1) for dim in dims])


class Group(NamedTuple):
    """Axes of the array that are indexed together, by one flat list of points."""

    axes: tuple[int, ...]
    dims: tuple[int, ...]
    positions: tuple[Positions, ...]  # for each axis, all of one length

    @property
    def length(self) -> int:
        return len(self.positions[0])


@dataclass(frozen=True, eq=False)
class Selection:
    """A result of this `shape`, with an `Index` for each axis of the array.

    A read fills the *flat block*, which has one axis for each of `groups`: the outer product of
    their points. `arrange` makes the result of that.
    """

    shape: tuple[int, ...]
    indexes: tuple[Index, ...]

    @classmethod
    def outer(cls, positions: Sequence[Positions]) -> Selection:
        indexes = tuple(Index((dim,), along) for dim, along in enumerate(positions))
        return cls(tuple(map(len, positions)), indexes)

    @classmethod
    @lru_cache(maxsize=64)
    def whole(cls, shape: tuple[int, ...]) -> Selection:
        return cls.outer([range(length) for length in shape])

    @classmethod
    def transposing(cls, shape: Sequence[int], order: Sequence[int]) -> Selection:
        dims = [list(order).index(axis) for axis in range(len(shape))]
        indexes = (Index((dim,), range(n)) for dim, n in zip(dims, shape, strict=True))
        return cls(tuple(shape[axis] for axis in order), tuple(indexes))

    @classmethod
    def broadcasting(cls, shape: Sequence[int], to: Sequence[int]) -> Selection:
        dims = enumerate(shape, len(to) - len(shape))
        indexes = (Index((dim,), range(n)) if n == to[dim] else Index.at(0) for dim, n in dims)
        return cls(tuple(to), tuple(indexes))

    def then(self, second: Selection) -> Selection:
        """What `second` selects from this one's result."""

        def follow(index: Index) -> Index:
            outer = [second.indexes[dim] for dim in index.dims]
            if not outer:
                return index
            if len(outer) == 1 and len(outer[0].dims) <= 1:
                return Index(outer[0].dims, pick(index.positions, outer[0].positions))
            dims = sorted({dim for each in outer for dim in each.dims})
            spread, known = tuple(each.spread(dims) for each in outer), index.positions
            if isinstance(known, range):
                return Index.of(dims, spread[0] * known.step + known.start)
            return Index.of(dims, np.asarray(known[spread]))

        return Selection(second.shape, tuple(map(follow, self.indexes)))

    def is_whole(self, shape: Sequence[int]) -> bool:
        """Whether the result is the array itself."""
        return self.shape == tuple(shape) and all(
            index.dims == (axis,) and is_all(index.positions, shape[axis])
            for axis, index in enumerate(self.indexes)
        )

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def groups(self) -> tuple[Group, ...]:
        """The axes, joined where they vary over the same dims, in order of their first axis."""
        linked: list[tuple[set[int], set[int]]] = []
        for axis, index in enumerate(self.indexes):
            axes, dims = {axis}, set(index.dims)
            for other in [other for other in linked if other[1] & dims]:
                linked.remove(other)
                axes, dims = axes | other[0], dims | other[1]
            linked.append((axes, dims))
        ordered = sorted((tuple(sorted(axes)), tuple(sorted(dims))) for axes, dims in linked)
        return tuple(self._group(axes, dims) for axes, dims in ordered)

    def _group(self, axes: tuple[int, ...], dims: tuple[int, ...]) -> Group:
        if len(axes) == 1 and len(dims) <= 1:
            return Group(axes, dims, (self.indexes[axes[0]].positions,))
        shape = [self.shape[dim] for dim in dims]
        spread = (np.broadcast_to(self.indexes[axis].spread(dims), shape) for axis in axes)
        return Group(axes, dims, tuple(positions.ravel() for positions in spread))

    @property
    def flat_shape(self) -> tuple[int, ...]:
        return tuple(group.length for group in self.groups)

    @property
    def flat_dims(self) -> tuple[int, ...]:
        """The result's dims in the order that the flat block holds them."""
        return tuple(dim for group in self.groups for dim in group.dims)

    def pick(self, array: NDArray[Any]) -> NDArray[Any]:
        """The flat block, from an array that is in memory."""
        index: dict[int, Any] = {}
        for n, group in enumerate(self.groups):
            shape = (-1, *(1 for _ in self.groups[n + 1 :]))
            index.update(
                zip(group.axes, (as_array(p).reshape(shape) for p in group.positions), strict=True)
            )
        return array[(*(index[axis] for axis in range(array.ndim)), ...)]

    def arrange(self, flat: Any) -> Any:
        """The result, from the flat block. A view, unless it broadcasts."""
        block = unflatten(flat, self.flat_dims, self.shape)
        return block if flat.size == self.size else block.copy()

    def flat_view(self, result: Any) -> Any | None:
        """The flat block as a view of `result`, or None where no view can be relied on."""
        dims = list(self.flat_dims)
        if math.prod(self.flat_shape) != self.size or any(len(g.dims) > 1 for g in self.groups):
            return None
        free = [dim for dim in range(len(self.shape)) if dim not in dims]
        return result.transpose(dims + free).reshape(self.flat_shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return Selection, (self.shape, self.indexes)


def unflatten(flat: Any, dims: Sequence[int], shape: tuple[int, ...]) -> Any:
    """A result of `shape` from a NumPy or CuPy block that holds these dims. The rest repeat."""
    order = [*dims, *(dim for dim in range(len(shape)) if dim not in dims)]
    block = flat.reshape([shape[dim] if dim in dims else 1 for dim in order])
    block = block.transpose([order.index(dim) for dim in range(len(shape))])
    return block if block.shape == shape else np.broadcast_to(block, shape)
