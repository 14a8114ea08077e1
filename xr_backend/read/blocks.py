"""From a selection of a source to one of its prototype's blocks, wherever those live."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from xr_backend.indexing.selection import Selection
from xr_backend.memory.cuda import is_on_device
from xr_backend.memory.cuda_prototype import CuPyPrototype
from xr_backend.memory.prototype import NUMPY, Order
from xr_backend.read.cuda.place import rule_of
from xr_backend.read.host.read import read_into_host, read_on_host
from xr_backend.read.source import Source
from xr_backend.read.transform import Transform
from xr_backend.runtime.threads import CORES


def read_block(
    source: Source,
    selection: Selection,
    width: int = CORES,
    *,
    order: Order | None = None,
    out: Any = None,
) -> Any:
    """The selection's result, decoded on `width` cores.

    It is `out` if that is given, else in `order`, else in the order that is fastest.
    """
    prototype = source.prototype
    if out is None:
        if prototype == NUMPY and order is None:
            return read_on_host(source, selection, width)
        if not _can_be_filled(source):
            return prototype.from_host(
                np.asarray(read_on_host(source, selection, width), order=order)
            )
        out = prototype.empty(selection.shape, source.dtype, order or "C")
    if is_on_device(out):
        from xr_backend.read.cuda.read import read_into_device

        read_into_device(source, selection, width, out)
    elif (view := prototype.host_view(out)) is not None:
        read_into_host(source, selection, width, view)
    elif selection.size:
        out[...] = prototype.from_host(read_on_host(source, selection, width))
    return out


def packed(source: Source) -> tuple[Source, Transform]:
    """The source's values as they are stored, and what a kernel must still do to them.

    Where no kernel could, they are its own values, and nothing is left to do.
    """
    transform = source.transform
    if transform.unpacks and not transform.steps and source.blank is None:
        stored = source.array.meta.dtype
        if source.prototype == NUMPY or rule_of(transform, stored) is not None:
            return replace(source, transform=Transform.identity(stored)), transform
    return source, Transform.identity(source.dtype)


def _can_be_filled(source: Source) -> bool:
    """Whether we can reach the memory of its blocks, and not only the prototype can."""
    if isinstance(prototype := source.prototype, CuPyPrototype):
        return True
    sample = prototype.empty((1,), source.dtype)
    return is_on_device(sample) or prototype.host_view(sample) is not None
