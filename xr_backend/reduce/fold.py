"""What a reduction keeps while it goes through the values. C, CUDA and NumPy each carry it out."""

from __future__ import annotations

from enum import IntEnum
from math import inf
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xr_backend.memory.cuda import is_on_device
from xr_backend.read.transform import Transform
from xr_backend.runtime.scratch import fresh

MOST_AXES = 8


class Kind(IntEnum):
    """*Totals* are float64 planes. The first tallies the values that count, and then comes:"""

    SUM = 0  # their sum. This kind alone multiplies both planes by weights.
    MIN = 1
    MAX = 2
    MOMENTS = 3  # one of them, their mean's distance from that, and their squared deviations


class Fold(NamedTuple):
    """The values from `low` to `high` count, or else all that are `outside` those, as NaN is."""

    kind: Kind
    low: float = -inf
    high: float = inf
    outside: bool = False
    masks: bool = False  # whether values of weight 0 never count

    @classmethod
    def of_all(cls, kind: Kind) -> Fold:
        return cls(kind, inf, -inf, outside=True)

    @property
    def planes(self) -> int:
        return 4 if self.kind == Kind.MOMENTS else 2

    def start(self, shape: tuple[int, ...], like: Any) -> Any:
        """The totals of no values, where `like` lives."""
        totals = _room((self.planes, *shape), like)
        totals[:1].fill(0)
        totals[1:].fill({Kind.MIN: inf, Kind.MAX: -inf}.get(self.kind, 0))
        return totals

    def merged(self, first: Any, *others: Any) -> Any:
        """The totals of them all, which leaves each as it is."""
        if not others:
            return first
        totals = _room(first.shape, first)
        totals[...] = first
        for more in others:
            self.merge(totals, more)
        return totals

    def merge(self, totals: Any, more: Any) -> None:
        """Add `more` to the totals, in place."""
        with np.errstate(invalid="ignore", over="ignore"):
            if self.kind == Kind.SUM:
                totals += more
                return
            if self.kind == Kind.MOMENTS:
                _merge_moments(*(each[n, ...] for each in (totals, more) for n in range(4)))
            else:
                best = np.minimum if self.kind == Kind.MIN else np.maximum
                best(totals[1:], more[1:], out=totals[1:])
            totals[:1] += more[:1]


def _room(shape: tuple[int, ...], like: Any) -> Any:
    return type(like)(shape, float) if is_on_device(like) else fresh(shape, np.dtype(float))


def _merge_moments(*planes: Any) -> None:
    """Chan, Golub and LeVeque's update. Means are distances from a value, to keep their digits."""
    tally, first, mean, squares, more, other, its_mean, its_squares = planes
    np.copyto(first, other, where=tally == 0)
    delta = np.where(more == 0, 0.0, other - first + (its_mean - mean))
    move = delta * (more / np.maximum(tally + more, 1.0))
    mean += move
    squares += its_squares + delta * (move * tally)


class Terms(NamedTuple):
    """Which values go to which totals, where that is more than leaving out axes.

    The values then end in an axis of patches and one of cells, and the totals in one of slots.
    A term takes a stretch of a list, which has a weight and a cell for each entry.
    """

    table: (
        Any  # a column for each term: its patch, its slot, and where its stretch starts and stops
    )
    cells: Any  # of each entry; None if each term takes the first cells of its patch
    longest: int  # of the stretches
    first_patch: int = 0  # the number that the table gives the values' first
    one_each: bool = False  # whether each term's slot is its own number

    @classmethod
    def of_groups(cls, slots: NDArray[np.intp]) -> Terms:
        """From the slot of each cell, which is negative if it has none."""
        cells = slots.argsort(kind="stable")
        edges = slots[cells].searchsorted(np.arange(slots.max() + 2))
        numbers = np.arange(len(edges) - 1)
        table = np.array([0 * numbers, numbers, edges[:-1], edges[1:]])
        return cls(table, cells, int(np.diff(edges).max(initial=0)), one_each=True)


class Job(NamedTuple):
    """Add the values, once they are transformed, to the totals, which have length 1 on the axes
    that are reduced. The weights are float64 and broadcast. All arrays live in one place."""

    fold: Fold
    totals: Any
    values: Any
    transform: Transform
    weights: Any = None
    terms: Terms | None = None

    @property
    def is_one_term(self) -> bool:
        return self.terms is _ONE_TERM

    def with_terms(self) -> Job:
        """The same with one term, if it has none."""
        if self.terms is not None:
            return self
        return self._replace(
            totals=self.totals[..., None],
            values=self.values[..., None, None],
            weights=None if self.weights is None else self.weights[..., None],
            terms=_ONE_TERM,
        )


_ONE_TERM = Terms(np.array([[0], [0], [0], [1]]), None, 1)
