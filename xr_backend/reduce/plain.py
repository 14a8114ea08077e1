"""A fold, carried out by NumPy. It is the kernels' oracle, and stands in where they cannot run."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from xr_backend.read.host.transform import unpack
from xr_backend.reduce.fold import Fold, Job, Kind

_PIECE_ITEMS = 2**19  # are widened to float64 at a time


def add_plainly(job: Job) -> None:
    fold, totals, values, transform, weights, terms = job
    if terms is None:
        return _add_in_pieces(job)
    for patch, slot, start, stop in terms.table.T.tolist():
        cells = slice(stop - start) if terms.cells is None else terms.cells[start:stop]
        taken = values[..., patch - terms.first_patch, :][..., cells]
        listed = weights is not None and weights.shape[-1] > 1
        some = weights[..., start:stop] if listed else weights
        if stop > start:
            _add_in_pieces(Job(fold, totals[..., slot : slot + 1], taken, transform, some))


def _add_in_pieces(job: Job) -> None:
    fold, totals, values, transform, weights, _ = job
    if values.size <= _PIECE_ITEMS:
        wide = unpack(values, transform).astype(transform.dtype, copy=False).astype(np.float64)
        axes = tuple(axis for axis, length in enumerate(totals.shape[1:]) if length == 1)
        with np.errstate(invalid="ignore", over="ignore"):
            return fold.merge(totals, _totals(fold, wide, weights, axes))
    axis = int(np.argmax(values.shape)) - values.ndim
    middle = values.shape[axis] // 2
    for half in (slice(middle), slice(middle, None)):
        key = (..., half, *[slice(None)] * (-1 - axis))
        own, some, theirs = (
            array if array is None or array.shape[axis] == 1 else array[key]
            for array in (totals, values, weights)
        )
        _add_in_pieces(Job(fold, own, some, transform, theirs))


def _totals(fold: Fold, values: NDArray[Any], weights: Any, axes: tuple[int, ...]) -> Any:
    counts = ((values >= fold.low) & (values <= fold.high)) != fold.outside
    if fold.masks and weights is not None:
        counts &= weights != 0
    if fold.kind == Kind.SUM:
        planes = [counts, np.where(counts, values, 0)]
        planes = planes if weights is None else [plane * weights for plane in planes]
        return np.array([plane.sum(axes, np.float64, keepdims=True) for plane in planes])
    tally = counts.sum(axes, keepdims=True)
    if fold.kind == Kind.MAX:
        return np.array([tally, values.max(axes, keepdims=True, initial=-np.inf, where=counts)])
    least = values.min(axes, keepdims=True, initial=np.inf, where=counts)
    if fold.kind == Kind.MIN:
        return np.array([tally, least])
    first = np.where(tally == 0, 0, least)
    distances = np.where(counts, values - first, 0)
    mean = distances.sum(axes, keepdims=True) / np.maximum(tally, 1)
    squares = np.where(counts, distances - mean, 0) ** 2
    return np.array([tally, first, mean, squares.sum(axes, keepdims=True)])
