"""Finding labels among stored ones. Both are as they would be stored. Pure arithmetic."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray


def slack(stored: NDArray[Any], given: np.dtype) -> float:
    """How far rounding, in the coarser of two float types, may have moved a label.

    It stays far below the distance between neighbours.
    """
    if stored.dtype.kind != "f" or not (finite := stored[np.isfinite(stored)]).size:
        return 0.0
    eps = max(float(np.finfo(each).eps) for each in (stored.dtype, given) if each.kind == "f")
    gaps = np.diff(np.unique(finite).astype(np.float64)) if stored.ndim == 1 else np.empty(0)
    return min(4 * eps * float(np.abs(finite).max()), gaps.min(initial=np.inf) / 100)


def same(stored: NDArray[Any], given: NDArray[Any], tolerance: float) -> NDArray[np.bool_]:
    equal = (stored == given) | ((stored != stored) & (given != given))
    with np.errstate(invalid="ignore"):
        return np.asarray(equal | (np.abs(stored - given) <= tolerance) if tolerance else equal)


def blurred(stored: NDArray[Any], given: NDArray[Any], cast: NDArray[Any]) -> NDArray[np.bool_]:
    """Which of the new labels a `cast` to the stored type moves well towards a neighbour."""
    if given.dtype.kind != "f" or cast.dtype.kind != "f":
        return np.zeros(given.shape, bool)
    gaps = np.diff(np.unique(np.concatenate([stored, given])))
    return np.abs(cast - given) > np.nanmin(gaps, initial=np.inf) / 4


def positions(stored: NDArray[Any], given: NDArray[Any], tolerance: float) -> NDArray[np.intp]:
    """Where each given label is, or -1 if it is nowhere or in several places."""
    plain: Any = np.float64 if stored.dtype.kind == "f" else None
    index = pd.Index(np.asarray(stored, object if stored.dtype.kind in "ST" else plain))
    wanted = pd.Index(np.asarray(given, object if stored.dtype.kind in "ST" else plain))
    single = pd.Series(np.arange(len(index)), index)[~index.duplicated(keep=False)]
    if tolerance:
        single = single[single.index.notna()].sort_index()
        found = single.index.get_indexer(wanted, method="nearest", tolerance=tolerance)
    else:
        found = single.index.get_indexer(wanted)
    return np.append(single.to_numpy(np.intp), -1)[found]


def is_order(found: NDArray[np.intp]) -> bool:
    """Whether these `positions` are each of the first so many, once."""
    return bool(np.array_equal(np.sort(found), np.arange(len(found))))
