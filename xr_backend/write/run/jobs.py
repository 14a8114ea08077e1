"""Getting each variable's values into its array."""

from __future__ import annotations

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from dask.array.core import Array, normalize_chunks
from xarray import Variable
from xarray.core.indexing import ExplicitlyIndexed

from xr_backend.arrays import threads
from xr_backend.arrays.selection import Selection
from xr_backend.engine.lazy import wrappers
from xr_backend.engine.variable import with_prototype
from xr_backend.graph.array import SourceArray
from xr_backend.memory.cuda import is_on_device
from xr_backend.memory.prototype import NUMPY
from xr_backend.stores.base import Store
from xr_backend.write.plan import layout
from xr_backend.write.run import graph as writing
from xr_backend.write.shards.writer import Writer, on_host


@dataclass(frozen=True, eq=False)
class Job:
    variable: Variable
    writer: Writer
    box: Sequence[range]
    overwrites: bool = False  # values that are there already

    def into(self, store: Store) -> Job:
        array = replace(self.writer.array, store=store)
        return replace(self, writer=replace(self.writer, array=array))

    @property
    def is_dask(self) -> bool:
        return isinstance(self.variable._data, Array)

    @property
    def is_lazy(self) -> bool:
        *_, inner = wrappers(self.variable._data)
        unread = isinstance(self.variable._data, ExplicitlyIndexed) and not is_on_device(inner)
        return self.is_dask or (unread and not self.variable._in_memory)

    def check(self) -> None:
        """Raise now if values that are in host memory do not fit."""
        values, array, pack = self.variable._data, self.writer.array, self.writer.pack
        if pack and isinstance(values, np.ndarray) and values.dtype != array.meta.dtype:
            flags: Any = ["external_loop", "buffered", "refs_ok"]
            with array.location():
                for part in np.nditer(values, flags, buffersize=2**17):
                    pack(np.asarray(part))

    def write(self) -> None:
        values = np.asarray(on_host(self.variable.data))
        self.writer.write(Selection.outer(self.box), values)

    def graph(self) -> Array:
        """Stored values are read straight to the host, and a few shards at a time."""
        variable, meta = self.variable, self.writer.array.meta
        start = [along.start for along in self.box]
        if not self.is_dask:
            shard = tuple(max(axis.sizes) for axis in meta.shards)
            items = layout.SHARD_BYTES // max(1, variable.dtype.itemsize)
            block = normalize_chunks(layout.fit(meta.shape, shard, shard, items), variable.shape)
            chunks = writing.aligned(block, meta.shards, start)
            if (stored := with_prototype(variable, NUMPY)) is not None:
                variable = stored
            variable = variable.chunk(dict(zip(variable.dims, chunks, strict=True)), _unique())
        data: Any = variable.data
        if isinstance(data, SourceArray) and (hosted := data.with_prototype(NUMPY)) is not None:
            data = hosted
        return writing.writing(data, self.writer, start)


def run(jobs: Sequence[Job], width: int | None) -> None:
    """`width` is that of a remote store. Values in memory replace stored ones last of all."""

    def write_each(chosen: list[Job]) -> None:
        each = threads.wait_each if width else threads.compute_each
        each(Job.write, chosen, min(len(chosen), width or 1))

    loaded = [job for job in jobs if not job.is_lazy]
    write_each([job for job in loaded if not job.overwrites])
    writing.run([job.graph() for job in jobs if job.is_lazy])
    write_each([job for job in loaded if job.overwrites])


def _unique() -> str:
    return f"read-{uuid.uuid4().hex}"
