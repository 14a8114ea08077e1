"""What is measured: the first frames of one variable, and the work that is done on them."""

from __future__ import annotations

import math
import os
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from xr_backend.api.masks import apply_masks
from xr_backend.catalog.stored import StoredArray
from xr_backend.compat.xarray_variables import data_of
from xr_backend.engine.entrypoint import Entrypoint
from xr_backend.engine.lazy import unwrapped
from xr_backend.errors import NotFoundError
from xr_backend.indexing.selection import Selection
from xr_backend.read.plan import Plan
from xr_backend.stores.local import LocalStore

OURS, ZARR = "xr_backend", "zarr"
STEPS = {"full-read": 1, "masked-sum": 1, "every-10th": 10, "every-100th": 100}
"""Each workload, and the step by which it goes through the frames."""


@dataclass(frozen=True)
class Subject:
    """A frame is one position along the variable's first dimension."""

    store: str
    keywords: dict[str, Any]  # for either engine
    name: str
    array: StoredArray
    frames: int
    blocks: dict[str, tuple[int, ...]]  # our Dask chunks, which zarr-python is given too

    @classmethod
    def find(cls, store: str, name: str | None, max_bytes: int, **keywords: Any) -> Subject:
        """The variable `name`, or else the largest, up to `max_bytes` of decoded values."""
        keywords |= {"decode_times": False, "decode_timedelta": False, "cache": False}
        dataset = _open(store, Entrypoint, prototype="numpy", variables=name, **keywords)
        fit = {
            str(key): (field, lazy.source.array)
            for key, field in dataset.data_vars.items()
            if field.ndim and field.size and field.dtype.kind in "biuf"
            if name in (None, key) and (lazy := unwrapped(data_of(field.variable))) is not None
        }
        if not fit:
            raise NotFoundError(
                "There is no data variable of real numbers to measure here. Choose one with "
                "--variable and --group; xr-backend info lists them."
            )
        name = max(fit, key=lambda key: fit[key][0].nbytes)
        field, array = fit[name]
        frames = min(len(field), max(1, max_bytes * len(field) // field.nbytes))
        shard = array.meta.shards[0]
        if frames < len(field):  # the ceiling reads whole files
            frames = shard.start(shard.cell_of(frames)) or frames
        chunked = _open(store, Entrypoint, prototype="numpy", variables=name, chunks={}, **keywords)
        blocks = {str(dim): sizes for dim, sizes in chunked[name].chunksizes.items()}
        return cls(store, keywords, name, array, frames, blocks)

    @property
    def is_local(self) -> bool:
        return isinstance(self.array.store, LocalStore)

    def shape(self, workload: str) -> tuple[int, ...]:
        return len(range(0, self.frames, STEPS[workload])), *self.array.meta.shape[1:]

    def nbytes(self, workload: str) -> int:
        """Of the values that the workload uses, in their stored type."""
        return math.prod(self.shape(workload)) * self.array.meta.dtype.itemsize

    def files(self, workload: str) -> list[str]:
        """Those that hold the workload's values."""
        if not isinstance(store := self.array.store, LocalStore):
            return []
        if self.array.meta.in_one_object:
            return [store.root]
        frames = range(0, self.frames, STEPS[workload])
        selection = Selection.outer([frames, *map(range, self.array.meta.shape[1:])])
        keys = (self.array.key(tile.cell) for tile in Plan.of(self.array.meta, selection.groups))
        return list(filter(os.path.isfile, (os.path.join(store.root, key) for key in keys)))

    def open(self, engine: str, *, dask: bool, **options: Any) -> xr.DataArray:
        keywords = self.keywords | options | {"chunks": self.blocks if dask else None}
        if engine == OURS:
            return _open(self.store, Entrypoint, variables=self.name, **keywords)[self.name]
        return _open(self.store, engine, **keywords)[self.name]


def lazy_result(field: xr.DataArray, workload: str, engine: str) -> xr.DataArray:
    """The mask covers the last two dimensions, but not the frames' if there is another."""
    if workload != "masked-sum":
        return field[:: STEPS[workload]]
    dims = field.dims[1:][-2:] or field.dims
    mask = xr.DataArray(np.ones([field.sizes[dim] for dim in dims], bool), dims=dims)
    return apply_masks(field, mask) if engine == OURS else field.weighted(mask).sum(dims)


def _open(store: str, engine: Any, **keywords: Any) -> xr.Dataset:
    with warnings.catch_warnings(action="ignore"):  # they would come again with every run
        return xr.open_dataset(store, engine=engine, **keywords)
