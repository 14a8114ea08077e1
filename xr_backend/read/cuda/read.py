"""The read loop, with a device at its end."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from xr_backend.indexing.selection import Selection
from xr_backend.memory import pinned
from xr_backend.memory.cuda import allocating, is_on_device, load_cupy, plain
from xr_backend.memory.lane import Lane
from xr_backend.memory.prototype import Order, fetch_allocator
from xr_backend.read.cuda import upload
from xr_backend.read.cuda.decompress import DecompressSink
from xr_backend.read.cuda.frames import FrameDecoder, Framing, Undecodable, framing_of
from xr_backend.read.cuda.place import Box, Rule, Walk, place
from xr_backend.read.cuda.values import Conversion, Take, dense_box
from xr_backend.read.host.decoders import Decoder, HostDecoder
from xr_backend.read.host.sinks import BlockSink, Sink
from xr_backend.read.loop import read
from xr_backend.read.plan import Plan

if TYPE_CHECKING:
    from xr_backend.read.source import Source

_said: dict[tuple[Any, ...], object] = {}


def read_to_device(
    source: Source, selection: Selection, width: int, order: Order | None = None, out: Any = None
) -> Any:
    """The selection's result in `out`, or else as one of the source's blocks, in `order`."""
    prototype = source.prototype
    if out is None and is_on_device(prototype.empty((0,), source.dtype)):
        out = prototype.empty(selection.shape, source.dtype, order or "C")
    if not is_on_device(out):  # memory that only its prototype can reach
        block = prototype.from_host(np.asarray(source.read_on_host(selection, width), order=order))
        if out is None:
            return block
        out[...] = block
    elif selection.size:
        with allocating(out.device.id, selection.shape, source.dtype):
            _fill_result(source, selection, width, plain(out))
    return out


def read_tiles(
    source: Source, plan: Plan, take: Take, width: int, wrap: Callable[[Sink], Sink] = lambda s: s
) -> None:
    """Bring each tile of the plan to the current device, and give `take` its `Values`.

    `take` is called one tile at a time, from any thread, with a copy stream current. What it
    queues there follows the work on the caller's stream, and is done when this returns. `wrap`
    may put a sink of its own before the one that uploads.
    """
    array, conversion = source.array, Conversion(source)
    nbytes = plan.decoded_items * conversion.uploaded.itemsize
    decoder: Decoder
    sink: upload.UploadSink | DecompressSink
    with Lane() as lane:
        if framing := _framing(source, conversion):
            decoder = FrameDecoder(array.meta, framing)
            sink = DecompressSink(array, framing, conversion, lane, take, nbytes)
        else:
            decoder = HostDecoder(array.meta)
            sink = upload.UploadSink(conversion, lane, take, nbytes)
        allocate = fetch_allocator(source.prototype)
        read(array, plan, decoder, wrap(sink), width=width, allocate=allocate)
        sink.flush()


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
    with Lane() as lane, lane.turn():
        place(Box(flat.data.ptr, spread), Box.of(result), Rule.copying(result.dtype))


def _fill(source: Source, selection: Selection, width: int, flat: Any) -> None:
    array, conversion = source.array, Conversion(source)
    plan, raw = Plan.of(array.meta, selection.groups), conversion.uploaded
    nbytes = flat.size * raw.itemsize
    simple = conversion.on_device and not conversion.blank and not _framing(source, conversion)
    if nbytes > upload.BATCH_BYTES or not simple:
        return read_tiles(source, plan, lambda values: values.put(flat), width)

    # One batch holds it all, so the host lays it out: that spares a kernel for each tile.
    buffer = pinned.POOL.take(nbytes)[:nbytes]
    sink = BlockSink(array, buffer.view(raw).reshape(flat.shape), None)
    allocate = fetch_allocator(source.prototype)
    read(array, plan, HostDecoder(array.meta), sink, width=width, allocate=allocate)
    with Lane() as lane, lane.turn() as turn:
        if source.unpack is None and raw.isnative and flat.flags.c_contiguous:
            turn.upload(buffer, flat)
        else:
            data = turn.upload(buffer)
            box = dense_box(data.data.ptr, flat.shape, raw.itemsize)
            place(box, Box.of(flat), conversion.rule(raw))


def _framing(source: Source, conversion: Conversion) -> Framing | None:
    """How nvCOMP is to decode the chunks; None if the host is."""
    array = source.array
    if array.options.decompress != "device":
        return None
    try:
        if array.options.chunk_cache:
            raise Undecodable("chunk_cache keeps decoded chunks on the host")
        if not conversion.on_device:
            raise Undecodable("its attributes call for a decoding step that runs on the host")
        return framing_of(array.meta)
    except Undecodable as reason:
        mine = object()
        if _said.setdefault((array.store.identity, str(reason)), mine) is mine:
            warnings.warn(
                f"Variable {array.path!r} of {array.store.name!r}, like any other of its kind, is "
                f"decompressed on the host, despite decompress='device': {reason}.",
                RuntimeWarning,
                stacklevel=1,
            )
        return None
