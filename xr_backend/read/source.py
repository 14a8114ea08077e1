"""A stored array together with what its values become: unpacked, decoded, and on a device."""

from __future__ import annotations

import uuid
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from dask.tokenize import tokenize
from numpy.typing import NDArray

from xr_backend.catalog.stored import StoredArray
from xr_backend.indexing.selection import Selection
from xr_backend.memory.prototype import NUMPY, Order, Prototype, fetch_allocator
from xr_backend.read.host.decoders import HostDecoder
from xr_backend.read.host.sinks import BlockSink
from xr_backend.read.host.unpack import Unpack
from xr_backend.read.loop import read
from xr_backend.read.plan import Plan
from xr_backend.runtime.scratch import fresh
from xr_backend.runtime.threads import CORES

Step = Callable[[NDArray[Any]], NDArray[Any]]


class Kept:
    """Room for all the raw values of a small array, and where its holes are."""

    content: tuple[NDArray[Any], NDArray[np.bool_] | None] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Kept, ()


@dataclass(frozen=True, eq=False)
class Source:
    array: StoredArray
    dtype: np.dtype  # of the blocks
    prototype: Prototype = NUMPY
    unpack: Unpack | None = None
    finish: tuple[Step, ...] = ()  # element-wise, on the host, after `unpack`
    token: str = field(default_factory=lambda: uuid.uuid4().hex)  # new with each open
    kept: Kept | None = None  # for what xarray reads again and again while it opens a dataset

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.meta.shape

    @property
    def has_nan(self) -> bool:
        return self.dtype.kind in "fc" or self.dtype.name == "bfloat16"

    def with_prototype(self, prototype: Prototype) -> Source:
        if prototype == self.prototype:
            return self
        return replace(self, prototype=prototype, token=tokenize(self.token, prototype))

    def read(
        self,
        selection: Selection,
        width: int = CORES,
        *,
        order: Order | None = None,
        out: Any = None,
    ) -> Any:
        """The selection's result as one of the prototype's blocks, decoded on `width` cores.

        It is `out` if that is given, else in `order`, else in the order that is fastest.
        """
        prototype = self.prototype
        if prototype == NUMPY and order is None and out is None:
            return self.read_on_host(selection, width)
        if prototype.host_view(prototype.empty((1,), self.dtype) if out is None else out) is None:
            from xr_backend.read.cuda.read import read_to_device

            return read_to_device(self, selection, width, order, out)
        block = prototype.empty(selection.shape, self.dtype, order or "C") if out is None else out
        if selection.size:
            view = prototype.host_view(block)
            assert view is not None
            if self.finish or (flat := selection.flat_view(view)) is None:
                view[...] = self.read_on_host(selection, width)
            else:
                self._fill(flat, selection, width)
        return block

    def read_on_host(self, selection: Selection, width: int = CORES) -> NDArray[Any]:
        """The selection's result as a NumPy array."""
        if not selection.size:
            return np.empty(selection.shape, self.dtype)
        flat = fresh(selection.flat_shape, (self.unpack or self.array.meta).dtype)
        return selection.arrange(self._fill(flat, selection, width))

    def _fill(self, flat: NDArray[Any], selection: Selection, width: int) -> NDArray[Any]:
        """Read into the flat block. The result is that block, unless there are finishing steps."""
        if self.kept is None:
            holes = self._read_into(flat, selection, self.unpack, width)
        else:
            raw, holes = self.keep()
            flat[...] = self.unpack(selection.pick(raw)) if self.unpack else selection.pick(raw)
            holes = None if holes is None else selection.pick(holes)
        if holes is None or (nothing := self._not_a_value()) is None:
            return self._finished(flat)
        if not self.finish:
            flat[holes] = nothing
            return flat
        result = np.full(flat.shape, nothing, self.dtype)
        if (present := flat[~holes]).size:  # a step may refuse the fill value, as for a date
            values = self._finished(present)
            result = result.astype(values.dtype, copy=False)
            result[~holes] = values
        return result

    def _finished(self, values: NDArray[Any]) -> NDArray[Any]:
        for step in self.finish:
            values = np.asarray(step(values))
        return values

    def keep(self) -> tuple[NDArray[Any], NDArray[np.bool_] | None]:
        """What `kept` holds, which is read if it holds nothing yet."""
        assert self.kept is not None
        if self.kept.content is None:
            raw = np.empty(self.shape, self.array.meta.dtype)
            self.kept.content = raw, self._read_into(raw, Selection.whole(self.shape), None, CORES)
        return self.kept.content

    def _read_into(
        self, flat: NDArray[Any], selection: Selection, unpack: Unpack | None, width: int
    ) -> NDArray[np.bool_] | None:
        array = self.array
        plan, sink = Plan.of(array.meta, selection.groups), BlockSink(array, flat, unpack)
        allocate = fetch_allocator(self.prototype)
        read(array, plan, HostDecoder(array.meta), sink, width=width, allocate=allocate)
        return sink.holes()

    def _not_a_value(self) -> Any:
        """What marks a missing value of our dtype, if anything does."""
        if self.dtype.kind in "mM":
            return np.array("NaT", self.dtype)
        if self.dtype.kind == "O":  # times in other calendars, unless the stored type is objects
            return None if self.array.meta.dtype.kind in "OSUT" else np.nan
        return np.nan if self.has_nan else None
