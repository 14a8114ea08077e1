"""Zarr v3's lists of codecs."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xr_backend.catalog.metadata import check_chunk_size
from xr_backend.catalog.zarr import documents as d
from xr_backend.catalog.zarr import plugins, registry
from xr_backend.codecs import dtypes
from xr_backend.codecs.base import ArrayCodec, BytesCodec, Codec, Serializer, Shape
from xr_backend.codecs.chain import Chain
from xr_backend.codecs.extra import ExtraArrayCodec, ExtraBytesCodec, ExtraSerializer
from xr_backend.codecs.filters import OnArrays
from xr_backend.codecs.foreign import Pcodec, Zfp
from xr_backend.codecs.numeric import BitRound
from xr_backend.codecs.plain import Plain, Transpose
from xr_backend.codecs.sharding import Sharding, WholeShard
from xr_backend.codecs.strings import VLen
from xr_backend.errors import MetadataError
from xr_backend.runtime.options import Limits

ARRAY_CODECS = {"transpose", "bitround", "scale_offset", "cast_value", *registry.FILTERS}
SERIALIZERS = {"bytes", "vlen-utf8", "vlen-bytes", "sharding_indexed", "pcodec", "zfpy"}
INDEX_CODECS = [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}]


@dataclass(frozen=True)
class Given:
    """What a codec is given to encode."""

    fill: NDArray[Any]
    largest: Shape  # the largest length along each axis, since chunks may differ
    unit: Shape  # along each axis, what divides every length
    limits: Limits
    extra: Collection[str] = ()  # the user's `extra_codecs`
    depth: int = 0  # of the shards around it


def parse_chain(codecs: Any, given: Given) -> Chain:
    entries = d.sequence(codecs, "codecs")
    given.limits.check("codecs", len(entries), "The number of codecs")
    filters: list[ArrayCodec] = []
    compressors: list[BytesCodec] = []
    serializer: Serializer | None = None
    first = given
    for n, entry in enumerate(entries):
        name, config = d.extension(entry, "A codec")
        if (codec := _codec(name, config, given)) is None:
            wanted = plugins.is_named(name, given.extra) or plugins.runs_code(name)
            if d.skippable(entry) and not wanted:
                continue
            codec = _extra(name, config, given, serializer, entries[n + 1 :])
        if isinstance(codec, ArrayCodec) and serializer is None:
            filters.append(codec)
            largest, unit = codec.encoded_shape(given.largest), codec.encoded_shape(given.unit)
            if len(unit) != len(given.unit) and given.largest != given.unit:
                unit = (1,) * len(unit)
            given = replace(given, fill=codec.encoded_fill(given.fill), largest=largest, unit=unit)
        elif isinstance(codec, Serializer) and serializer is None:
            serializer = codec
        elif isinstance(codec, Pcodec | Zfp):  # v3 counts these as serializers
            if serializer is not None:
                serializer = None
                break
            serializer, compressors = Plain(codec.dtype, codec.dtype), [codec]
        elif isinstance(codec, BytesCodec) and serializer is not None:
            compressors.append(codec)
        else:
            serializer = None
            break
    if serializer is None:
        order = "array codecs, then one serializer such as 'bytes', then compressors"
        raise d.malformed("codecs", order, [d.extension(e, "A codec")[0] for e in entries])
    filters = _without_identities(filters)
    chain = Chain(first.fill.dtype, tuple(filters), serializer, tuple(compressors), given.limits)
    if given.depth or not is_divisible(chain):
        for each in (first, given):
            check_chunk_size(each.largest, each.fill.dtype, given.limits)
    return chain


def _without_identities(filters: list[ArrayCodec]) -> list[ArrayCodec]:
    return [f for f in filters if not isinstance(f, Transpose) or list(f.order) != sorted(f.order)]


def is_divisible(chain: Chain) -> bool:
    """Whether the chain makes shards whose chunks can be read one by one."""
    return (
        isinstance(chain.serializer, WholeShard)
        and not chain.compressors
        and all(isinstance(codec, Transpose) for codec in chain.filters)
    )


def divide(chain: Chain) -> tuple[Shape, Chain, Sharding]:
    """The chunks, codecs and index of a divisible chain's shards, in the array's own axes."""
    shard = chain.serializer
    assert isinstance(shard, WholeShard)
    shape, inner, index = shard.chunk_shape, shard.chain, shard.sharding.index_chain
    for transpose in reversed(chain.filters):
        assert isinstance(transpose, Transpose)
        shape = transpose.decoded_shape(shape)
        inner = replace(inner, filters=(transpose, *inner.filters))
        index = replace(index, filters=(Transpose((*transpose.order, len(shape))), *index.filters))
    return shape, inner, replace(shard.sharding, index_chain=index)


def _codec(name: str, config: d.Json, given: Given) -> Codec | None:
    dtype = given.fill.dtype
    short = name.removeprefix("numcodecs.")
    match short:
        case "bytes" | "endian":
            return _plain(config, dtype)
        case "transpose":
            return _transpose(config.get("order"), len(given.largest))
        case "sharding_indexed":
            return _shard(config, given)
        case "vlen-utf8" | "vlen-bytes":
            if dtype.kind not in ("T" if short == "vlen-utf8" else "TO"):
                raise _mismatch(name, dtype)
            return VLen(short, dtype, given.limits.string_bytes)
        case "bitround":
            return BitRound(d.integer(config.get("keepbits"), "keepbits"), dtype)
        case "scale_offset" | "cast_value":
            return registry.numeric_codec(short, config, dtype)
    if short in registry.FILTERS and short != name:
        codec = registry.filter_codec(short, config, dtype, native=True)
        taken = codec.dtype
        if taken != dtype and not (
            taken.itemsize == dtype.itemsize and {taken.kind, dtype.kind} <= set("iumM")
        ):
            raise _mismatch(name, dtype)
        return OnArrays(codec, dtype)
    return registry.bytes_codec(short, config, dtype)


def _extra(
    name: str, config: d.Json, given: Given, serializer: Serializer | None, later: list[Any]
) -> Codec:
    """A codec of another package. Its place beside the serializer says what kind it is."""
    if not (name.startswith("numcodecs.") or plugins.runs_code(name)):
        raise plugins.zarr_only(name)
    found = (plugins.load(name, config, given.extra),)
    if serializer is not None:
        return ExtraBytesCodec(found)
    names = {d.extension(entry, "A codec")[0].removeprefix("numcodecs.") for entry in later}
    kind = ExtraSerializer if SERIALIZERS.isdisjoint(names) else ExtraArrayCodec
    return kind(found, given.fill.dtype)


def _mismatch(name: str, dtype: np.dtype) -> MetadataError:
    return MetadataError(
        f"The {name} codec is not set up for the type {d.brief(str(dtype))}. Correct the metadata."
    )


def _plain(config: d.Json, dtype: np.dtype) -> Plain:
    if dtype.hasobject:
        raise _mismatch("bytes", dtype)
    # Writers that leave the byte order out mean little-endian, and zarr-python reads it so.
    endian = d.choice(config.get("endian") or "little", "endian", ("little", "big"))
    return Plain(dtype, dtypes.in_order(dtype, "<" if endian == "little" else ">"))


def _transpose(order: Any, ndim: int) -> Transpose:
    axes = tuple(range(ndim))
    if order in ("C", "F"):
        return Transpose(axes if order == "C" else axes[::-1])
    if tuple(sorted(order := d.integers(order, "a transpose's order"))) != axes:
        raise d.malformed("A transpose's order", f"an ordering of {list(axes)}", list(order))
    return Transpose(order)


def _shard(config: d.Json, given: Given) -> WholeShard:
    limits, depth = given.limits, given.depth + 1
    limits.check("shard_depth", depth, "The nesting of shards")
    shape = d.integers(d.required(config, "chunk_shape"), "a shard's chunk_shape", 1)
    if len(shape) != len(given.unit) or any(n % c for n, c in zip(given.unit, shape, strict=True)):
        raise MetadataError(
            f"Shards of {given.unit} are not a whole number of chunks of {d.brief(shape)}. Make "
            "each side of a shard a multiple of the chunk's."
        )
    index_shape = (*(n // c for n, c in zip(given.largest, shape, strict=True)), 2)
    limits.check("index_bytes", 8 * math.prod(index_shape), "The size of a shard's index")

    chunk = replace(given, largest=shape, unit=shape, depth=depth)
    inner = parse_chain(d.required(config, "codecs"), chunk)
    words = Given(
        np.array(2**64 - 1, np.uint64), index_shape, (1,) * len(index_shape), limits, depth=depth
    )
    index = parse_chain(config.get("index_codecs", INDEX_CODECS), words)
    if not index.encoded_size(index_shape).exact:
        raise d.malformed("index_codecs", "of a fixed size", [step.name for step in index.steps])
    location = d.choice(config.get("index_location", "end"), "index_location", ("start", "end"))
    return WholeShard(
        given.fill.dtype, given.fill, shape, inner, Sharding(index, location == "end")
    )
