"""The chunks and shards of a new variable: given, inherited, set by `.chunk()`, or chosen."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from xarray import Dataset, Variable

from xr_backend.compat.dask_graphs import was_just_chunked
from xr_backend.compat.xarray_variables import data_of
from xr_backend.engine.members import bounds_names
from xr_backend.write.encode.cf import is_time
from xr_backend.write.encode.meaning import counts_dates
from xr_backend.write.plan import layout
from xr_backend.write.plan.layout import Shape

_TINY_BYTES = 2**10
_LABEL_ROOM = 2**16  # steps in a chunk of labels: seven years of hours
_LABEL_BYTES = 2**20
_STEP_ROOM_BYTES = 2**16  # in a chunk of values that begin as one small step


def inherited(variable: Variable) -> dict[str, Any]:
    """The chunks and shards that a variable was read with, if they still apply."""
    encoding = variable.encoding
    if not (preferred := encoding.get("preferred_chunks")):
        read_as, kept = list(variable.dims), {}
    elif _was_rechunked(variable) and not _was_edited(encoding):
        return {}
    else:
        read_as, kept = list(preferred), {"preferred_chunks": preferred}
    if sorted(map(str, read_as)) == sorted(map(str, variable.dims)):
        for key in ("chunks", "shards"):
            sizes = encoding.get(key)
            if np.ndim(np.array(sizes, object)) == 1 and len(sizes or ()) == variable.ndim:
                if not all(isinstance(size, int | np.integer) for size in sizes or ()):
                    break
                kept[key] = tuple(encoding[key][read_as.index(dim)] for dim in variable.dims)
    pairs = zip(kept.get("shards", ()), kept.get("chunks", ()), strict=False)
    if preferred and any(chunk and shard % chunk for shard, chunk in pairs):
        del kept["shards"]  # the user has set other chunks
    return kept


def _was_rechunked(variable: Variable) -> bool:
    """Whether its blocks are neither those that it was opened with, nor slices of those."""
    preferred = variable.encoding["preferred_chunks"]
    for dim, sizes in variable.chunksizes.items():
        opened = preferred.get(dim)
        even = len(set(sizes[:-1])) <= 1 and sizes[-1] <= sizes[0]
        if isinstance(opened, int) and (
            max(sizes) > opened or (even and sizes[0] != min(opened, sum(sizes)))
        ):
            return True
    return False


def _was_edited(encoding: Mapping[Any, Any]) -> bool:
    """Whether the user has set `chunks`: the blocks of an open are whole stored chunks."""
    chunks, preferred = encoding.get("chunks"), encoding["preferred_chunks"].values()
    pairs = zip(chunks if isinstance(chunks, tuple | list) else (), preferred, strict=False)
    return any(isinstance(a, int) and isinstance(b, int) and a and b % a for a, b in pairs)


@dataclass(frozen=True)
class Shaper:
    """What the variables of one dataset have in common."""

    labels: frozenset[Hashable]  # the variables that are read at open, along a dim that may grow
    times: frozenset[Hashable]  # the dims
    template: Mapping[Hashable, int] | None  # the blocks that other processes will fill
    shard_bytes: int

    @classmethod
    def of(cls, dataset: Dataset, *, template: bool, shard_bytes: int) -> Shaper:
        variables, indexes = dataset.variables, set(dataset.xindexes)
        timed = {name for name, variable in variables.items() if _holds_times(variable)}
        times = (timed | {"time"}) & set(dataset.dims)
        leading = {v.dims[0] for name, v in variables.items() if v.dims and name not in indexes}
        bounds = bounds_names([n for v in variables.values() for n in (v.attrs, v.encoding)])
        others = {
            name
            for name in (timed | bounds) & variables.keys()
            if times.intersection(variables[name].dims[:1]) and not template
        }
        blocks = {
            dim: max(sizes) for v in variables.values() for dim, sizes in v.chunksizes.items()
        }
        labels = {name for name in indexes if set(variables[name].dims) <= times | leading} | others
        return cls(frozenset(labels), frozenset(times), blocks if template else None, shard_bytes)

    def shapes(self, name: str, variable: Variable, itemsize: int) -> tuple[Shape, Shape | None]:
        shape, encoding = variable.shape, variable.encoding
        if not shape:
            return (), None
        chunks, shards = (
            None if _is_open(encoding.get(key)) else layout.lengths(encoding[key], key, shape)
            for key in ("chunks", "shards")
        )
        row = itemsize * math.prod(shape[1:])
        is_label = name in self.labels and row * _LABEL_ROOM <= 8 * _LABEL_BYTES
        if is_label and ("preferred_chunks" in encoding or not (chunks or shards)):
            steps = min(_LABEL_ROOM, _LABEL_BYTES // max(1, row))
            return (steps, *(max(1, n) for n in shape[1:])), None  # one request, with no index
        if shards is None:
            chunks, shards = self._chosen(variable, itemsize, chunks)
        elif chunks is None:
            chunks = layout.split(shards, itemsize, [True] * len(shape))
        return chunks, None if encoding.get("shards", "auto") is None else shards

    def _chosen(
        self, variable: Variable, itemsize: int, chunks: Shape | None
    ) -> tuple[Shape, Shape]:
        shape, encoding = variable.shape, variable.encoding
        free = any(isinstance(encoding.get(key), str) for key in ("chunks", "shards"))
        blocked = variable.chunks is not None and not free
        block = tuple(map((self.template or {}).get, variable.dims, shape))
        block = tuple(map(max, variable.chunks or ())) if blocked else block
        step = itemsize * math.prod(shape[1:])
        is_step = shape[0] <= 1 and variable.dims[0] in self.times and block == shape
        if chunks is None and is_step and self.template is None and 0 < step < _STEP_ROOM_BYTES:
            chunks = (_STEP_ROOM_BYTES // step, *shape[1:])
        # A reduction leaves tiny blocks that nobody has asked for.
        meant = itemsize * math.prod(block) >= _TINY_BYTES or was_just_chunked(data_of(variable))
        return layout.choose(
            shape,
            itemsize,
            chunks,
            block,
            grow=self.template is None,
            follow=blocked and meant and "preferred_chunks" not in encoding,
            shard_bytes=self.shard_bytes,
        )


def _is_open(sizes: Any) -> bool:
    return sizes is None or (isinstance(sizes, str) and sizes == "auto")


def _holds_times(variable: Variable) -> bool:
    return is_time(variable) or counts_dates(variable.attrs)
