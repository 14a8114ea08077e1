"""flox's reductions by group, along one axis: folds where they can be, and flox's own where not.

flox would copy each block several times, and make an index as large as it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from dask.array.core import Array

from xr_backend.graph.recipes import folds
from xr_backend.graph.recipes.base import with_recipe
from xr_backend.graph.recipes.elementwise import can_remember
from xr_backend.graph.recipes.steps import Along, Stretch
from xr_backend.indexing import positions as pos


def grouped(own: Callable[..., Any], array: Array, *by: Any, **options: Any) -> Any:
    """`own` is flox's `groupby_reduce`, which also decides the result's type and chunks."""
    result, *groups = own(array, *by, **options)
    if not _is_by_numbers(array, by, options) or not can_remember(result, [array]):
        return result, *groups
    count = len(options["expected_groups"][0])
    if result.shape != (*array.shape[:-1], count):
        return result, *groups
    labels = np.where((by[0] >= 0) & (by[0] < count), by[0], -1).astype(np.intp)
    sizes = np.bincount(labels[labels >= 0], minlength=count)
    if result.chunks[:-1] == array.chunks[:-1] and (how := _as_fold(array, result, sizes, options)):
        in_blocks = folds.Groups(labels, result.chunks[-1])
        result = folds.folded(how, (array.ndim - 1,), groups=in_blocks)[0]

    def cover(wanted: Sequence[range]) -> Sequence[range]:
        """flox fills empty groups in ways that depend on the others."""
        return wanted if sizes.all() else [range(count)]

    def stretch(wanted: Sequence[range]) -> Stretch:
        (some,) = wanted
        rows = np.flatnonzero((labels >= some.start) & (labels < some.stop) | (len(some) == count))
        again = options | {"expected_groups": (pd.RangeIndex(len(some)),)}

        def make(part: Array, _: object) -> Any:
            return grouped(own, part, labels[rows] - some.start, **again)[0]

        return Stretch([pos.compact(rows)], make)

    recipe = Along(array, [array.ndim - 1], cover, stretch)
    return with_recipe(result, recipe, type(array)), *groups


def _is_by_numbers(array: Array, by: Sequence[Any], options: dict[str, Any]) -> bool:
    """Whether the labels are in memory, along the last axis, and number the groups."""
    expected = options.get("expected_groups")
    return (
        len(by) == 1
        and type(by[0]) is np.ndarray
        and by[0].dtype.kind == "i"
        and by[0].shape == array.shape[-1:]
        and options.get("axis") == (-1,)
        and options.get("method") != "blockwise"  # which holds only for the blocks as they are
        and not np.any(options.get("isbin", False))
        and isinstance(expected, tuple)
        and isinstance(expected[0], pd.RangeIndex)
        and expected[0].equals(pd.RangeIndex(len(expected[0])))
    )


def _as_fold(array: Array, result: Array, sizes: Any, options: dict[str, Any]) -> Any:
    name, fill, fewest = options["func"], options.get("fill_value"), options.get("min_count")
    more = dict(options.get("finalize_kwargs") or {})
    ddof = more.pop("ddof", 0)
    if more or not isinstance(name, str) or options.get("dtype") or options.get("reindex"):
        return None
    fewest = int(fill is not None) if fewest is None else fewest
    if fewest:
        counts_nan = array.dtype.kind == "f" and not name.startswith(("nan", "count"))
        if counts_nan or result.dtype.kind != "f" or not (isinstance(fill, float) and fill != fill):
            return None
    elif fill is not None or not sizes.all():
        return None
    how = folds.as_fold(name, array, result.dtype, int(sizes.max()), ddof)
    if how is None or how.conclusion.statistic == "share":
        return None
    if fewest and how.values is not array:  # its tally is not of the array's own values
        return None
    conclusion = replace(how.conclusion, fewest=max(fewest, how.conclusion.fewest))
    return how._replace(conclusion=conclusion)
