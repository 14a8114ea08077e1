"""A read that ends on a GPU."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xr_backend.indexing.selection import Selection
from xr_backend.memory import pinned
from xr_backend.memory.cuda import allocating, load_cupy, plain
from xr_backend.memory.cuda import upload as upload_values
from xr_backend.memory.prototype import fetch_allocator
from xr_backend.memory.stream import ReadStream
from xr_backend.read.cuda import upload
from xr_backend.read.cuda.choice import choose, transforms_on_device
from xr_backend.read.cuda.decompress import NvcompDecoder
from xr_backend.read.cuda.place import Box, Rule, Walk, place
from xr_backend.read.cuda.values import DeviceSink, convert, dense_box
from xr_backend.read.fetch.chunk_files import has_chunk_files
from xr_backend.read.host.decoder import HostDecoder
from xr_backend.read.host.read import place_values, read_on_host
from xr_backend.read.loop import read
from xr_backend.read.plan import Plan
from xr_backend.read.source import Source
from xr_backend.read.stages import Decoder

_said: dict[tuple[Any, ...], object] = {}


def read_into_device(source: Source, selection: Selection, width: int, out: Any) -> None:
    """Fill a CuPy array with the selection's result."""
    if not selection.size:
        return
    with allocating(out.device.id, selection.shape, source.dtype):
        if runs_on_device(source):
            _fill_result(source, selection, width, plain(out))
        else:
            upload_values(read_on_host(source, selection, width), out)


def runs_on_device(source: Source) -> bool:
    """Whether its values can be made there. It says once if chunks cannot be decompressed there."""
    if (choice := choose(source)).refused:
        _say_once(source, choice.reason)
    return transforms_on_device(source)


def read_tiles(
    source: Source, plan: Plan, sink: DeviceSink, width: int, *, whole: bool = False
) -> None:
    """Bring each tile of the plan to the current device: what is wanted, or the `whole` of it.

    What the sink queues follows the work on the caller's stream, and is done when this returns.
    """
    array = source.array
    quickest = plan.as_one_shard() if has_chunk_files(array) else plan
    nbytes = quickest.decoded_items * array.meta.dtype.itemsize
    with ReadStream() as stream:
        uploader = upload.Uploader(source, stream, sink, nbytes, whole)
        decoder: Decoder = (host := HostDecoder(array, uploader))
        if framing := choose(source).framing:
            decoder = NvcompDecoder(source, framing, stream, sink, nbytes, host)
        allocate = fetch_allocator(source.prototype)
        read(array, plan, decoder, width=width, allocate=allocate, in_parts=not whole, joins=True)
        uploader.flush()


def _fill_result(source: Source, selection: Selection, width: int, result: Any) -> None:
    flat = selection.flat_view(result)
    if flat is not None and flat.data.ptr == result.data.ptr:
        return _fill(source, selection, width, flat)
    flat = load_cupy().empty(selection.flat_shape, result.dtype)
    _fill(source, selection, width, flat)
    dims = selection.flat_dims
    lengths = [selection.shape[dim] for dim in dims]
    walks = dict(zip(dims, dense_box(0, lengths, flat.itemsize).walks, strict=True))
    spread = [walks.get(dim, Walk(range(n), 0)) for dim, n in enumerate(selection.shape)]
    with ReadStream() as stream, stream.submit():
        place([(Box(flat.data.ptr, spread), Box.of(result))], Rule.copying(result.dtype))


def _fill(source: Source, selection: Selection, width: int, flat: Any) -> None:
    meta = source.array.meta
    nbytes = flat.size * meta.dtype.itemsize
    if nbytes > upload.BATCH_BYTES or source.blank is not None or choose(source).framing:
        plan = Plan.of(meta, selection.groups)
        return read_tiles(source, plan, lambda batch: batch.put(flat), width)

    # One batch holds it all, so the host lays it out: that spares Python's work for each tile.
    buffer = pinned.POOL.take(nbytes)[:nbytes]
    place_values(source, selection, width, buffer.view(meta.dtype).reshape(flat.shape))
    with ReadStream() as stream, stream.submit():
        _upload_flat(source, buffer, flat)


def _upload_flat(source: Source, buffer: NDArray[np.uint8], flat: Any) -> None:
    """Its scratch memory is free for the lane's next batch as soon as this returns."""
    if not source.transform.unpacks and flat.flags.c_contiguous:
        return pinned.upload(buffer, flat.data)
    raw, data = source.array.meta.dtype, load_cupy().empty(len(buffer), np.uint8).data
    pinned.upload(buffer, data)
    convert([(dense_box(data.ptr, flat.shape, raw.itemsize), Box.of(flat))], source, raw)


def _say_once(source: Source, reason: str) -> None:
    array, mine = source.array, object()
    if _said.setdefault((array.store.identity, reason), mine) is mine:
        warnings.warn(
            f"Variable {array.path!r} of {array.store.name!r}, like any other of its kind, is "
            f"decompressed on the host, despite decompress='device': {reason}.",
            RuntimeWarning,
            stacklevel=1,
        )
