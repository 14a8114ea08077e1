"""A read that ends in the host's memory."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from xr_backend.indexing.selection import Selection
from xr_backend.memory.prototype import fetch_allocator
from xr_backend.read.host.placing import block_decoder
from xr_backend.read.host.sink import BlockSink
from xr_backend.read.host.transform import finish, unpack
from xr_backend.read.loop import read
from xr_backend.read.plan import Plan
from xr_backend.read.source import Source
from xr_backend.read.transform import Transform
from xr_backend.runtime.scratch import fresh
from xr_backend.runtime.threads import CORES


def read_on_host(source: Source, selection: Selection, width: int = CORES) -> NDArray[Any]:
    """The selection's result as a NumPy array, whatever the source's prototype."""
    if not selection.size:
        return np.empty(selection.shape, source.dtype)
    flat = fresh(selection.flat_shape, source.transform.unpacked)
    return selection.arrange(_read_flat(source, selection, width, flat))


def read_into_host(source: Source, selection: Selection, width: int, out: NDArray[Any]) -> None:
    if not selection.size:
        return
    if source.transform.steps or (flat := selection.flat_view(out)) is None:
        out[...] = read_on_host(source, selection, width)
    else:
        _read_flat(source, selection, width, flat)


def keep(source: Source) -> tuple[NDArray[Any], NDArray[np.bool_] | None]:
    """What `source.kept` holds, which is read if it holds nothing yet."""
    assert source.kept is not None
    if source.kept.content is None:
        raw, whole = np.empty(source.shape, source.array.meta.dtype), Selection.whole(source.shape)
        source.kept.content = raw, place_values(source, whole, CORES, raw)
    return source.kept.content


def place_values(
    source: Source,
    selection: Selection,
    width: int,
    flat: NDArray[Any],
    transform: Transform | None = None,
) -> NDArray[np.bool_] | None:
    """Fill the flat block with raw values, or with unpacked ones. Return where its holes are."""
    array = source.array
    plan, sink = Plan.of(array.meta, selection.groups), BlockSink(array, flat, transform)
    decoder, allocate = block_decoder(array, sink), fetch_allocator(source.prototype)
    read(array, plan, decoder, width=width, allocate=allocate, in_parts=True)
    return sink.holes()


def _read_flat(
    source: Source, selection: Selection, width: int, flat: NDArray[Any]
) -> NDArray[Any]:
    """The result is `flat`, unless the transform has steps."""
    if source.kept is None:
        holes = place_values(source, selection, width, flat, source.transform)
    else:
        raw, holes = keep(source)
        flat[...] = unpack(selection.pick(raw), source.transform)
        holes = None if holes is None else selection.pick(holes)
    blank = source.blank
    return finish(flat, source.transform, None if blank is None else holes, blank)
