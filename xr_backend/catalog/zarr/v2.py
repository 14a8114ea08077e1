"""Zarr v2's `.zarray`."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xr_backend.catalog.metadata import check_chunk_size, check_item_size
from xr_backend.catalog.zarr import attributes, fills, plugins, registry, type_names
from xr_backend.catalog.zarr import documents as d
from xr_backend.catalog.zarr.metadata import ZarrMeta, parse_chunk_shape, parse_shape
from xr_backend.codecs import dtypes
from xr_backend.codecs.base import BytesCodec, Serializer, Shape
from xr_backend.codecs.chain import Chain
from xr_backend.codecs.extra import ExtraBytesCodec, ExtraSerializer
from xr_backend.codecs.numeric import BitRoundBytes
from xr_backend.codecs.plain import Plain, Transpose
from xr_backend.codecs.strings import Listed, VLen
from xr_backend.errors import MetadataError
from xr_backend.indexing.grid import Axis
from xr_backend.runtime.options import Limits


def parse_array(
    document: d.Json,
    attrs: Any,
    limits: Limits,
    separator: str | None = None,
    extra: Collection[str] = (),
) -> ZarrMeta:
    """`separator`, if given, overrides the document's. `extra` are the user's `extra_codecs`."""
    d.choice(document.get("zarr_format", 2), "zarr_format", (2, "2"))
    shape = parse_shape(document, limits)
    chunks = d.required(document, "chunks")
    chunk_shape = parse_chunk_shape([] if chunks == [1] and not shape else chunks, shape, "chunks")
    stored = type_names.from_v2(d.required(document, "dtype"))
    check_item_size(stored, limits)
    codecs = d.sequence(document.get("filters") or [], "filters")
    codecs += [document["compressor"]] if document.get("compressor") else []
    order = d.choice(document.get("order", "C"), "order", ("C", "F"))
    chain = _chain(codecs, stored, chunk_shape, order, limits, extra)
    fill, has_fill_value, ignored = _fill(document.get("fill_value"), stored, chain.serializer)
    grid = tuple(map(Axis.regular, chunk_shape))
    separator = separator or document.get("dimension_separator")
    return ZarrMeta(
        zarr_format=2,
        ignored_fill=ignored,
        shape=shape,
        fill=fill,
        has_fill_value=has_fill_value,
        shards=grid,
        chunks=grid,
        sharding=None,
        chain=chain,
        key_prefix=(),
        separator=d.choice(separator or ".", "dimension_separator", (".", "/")),
        dims=attributes.dims(document, attrs, 2),
        attrs=attributes.of_array(attrs, 2),
        maybe_nested=len(shape) > 1 and not separator,
    )


def _fill(value: Any, stored: np.dtype, serializer: Serializer) -> tuple[NDArray[Any], bool, Any]:
    """What absent chunks read as, whether that is a fill value, and any that had to be ignored.

    v2 never said what a fill value must be, and its writers checked little. One that the type
    cannot hold is taken for null: wrapped or clipped, it would mask true values.
    """
    dtype = serializer.dtype if stored.hasobject else stored
    if dtype.kind == "O" and serializer.name != "vlen-bytes":  # any object will do
        is_ragged = serializer.name == "vlen-array"
        fill = np.empty((), object)
        fill[()] = value
        return fill, value is not None and not is_ragged, None
    # zarr-python 2 gave every array 0 by default, and pandas marks a missing string with NaN.
    if dtype.hasobject and (value == 0 or value != value):
        value = None
    if value is not None and (held := _held(value, dtype)) is not None:
        return held, True, None
    return fills.from_json("" if dtype.hasobject else None, dtype), False, value


def _held(value: Any, dtype: np.dtype) -> NDArray[Any] | None:
    with suppress(MetadataError):
        fill = fills.from_json(value, dtype)
        clipped = dtype.kind == "U" and value and fill != str(value)
        return None if clipped else fill
    # The first writers put down bytes as text, not base64, and some spell out times.
    with suppress(ValueError, OverflowError):
        if value == "NaN" and dtype.kind in "Mm":
            return np.array("NaT", dtypes.native(dtype))
        if isinstance(value, str) and dtype.kind in "SMm":
            meant = np.array(value, dtype.kind)
            fill = meant.astype(dtypes.native(dtype))
            return fill if np.array_equal(fill, meant, equal_nan=dtype.kind != "S") else None
    return None


def _chain(
    codecs: list[Any],
    stored: np.dtype,
    shape: Shape,
    order: str,
    limits: Limits,
    extra: Collection[str],
) -> Chain:
    named = [(_name(codec), codec) for codec in codecs]
    serializer: Serializer = Plain(dtypes.native(stored), stored)
    if unsafe := [name for name, _ in named if plugins.runs_code(name)]:
        raise plugins.refusal(unsafe[0])
    if stored.hasobject:
        if not named:
            raise MetadataError("An array of objects needs a filter such as vlen-utf8.")
        serializer = _of_objects(*named.pop(0), limits, extra)
    check_chunk_size(shape, serializer.dtype, limits)
    limits.check("codecs", len(codecs), "The number of codecs")

    # json2 and msgpack2 list their values in C order, whatever the array's.
    fortran = order == "F" and len(shape) > 1 and not isinstance(serializer, Listed)
    transposes = (Transpose(tuple(range(len(shape)))[::-1]),) if fortran else ()
    compressors: list[BytesCodec] = []
    size = serializer.encoded_size(shape)
    for name, config in named:
        codec: BytesCodec | None
        if name in registry.FILTERS:
            codec = registry.filter_codec(name, config, stored)
            if size.exact and size.most % codec.dtype.itemsize:
                raise d.malformed(f"The type of {name}", "one that fills a chunk", config)
            stored = codec.stored
        elif name == "bitround":
            codec = BitRoundBytes(d.integer(config.get("keepbits"), "keepbits"), stored)
        elif (codec := registry.bytes_codec(name, config, stored)) is None:
            codec = ExtraBytesCodec((plugins.load(name, config, extra),))
        if compressors and isinstance(before := compressors[-1], ExtraBytesCodec):
            # It may rely on being given the array that the next codec decodes to.
            if isinstance(codec, ExtraBytesCodec):
                compressors[-1] = ExtraBytesCodec(before.plugins + codec.plugins)
                continue
            compressors[-1] = replace(before, stored=getattr(codec, "dtype", None))
        size = codec.encoded_size(size)
        limits.check(
            "chunk_bytes", size.most // (1 if size.exact else 2), "A filtered chunk's size"
        )
        compressors.append(codec)
    return Chain(serializer.dtype, transposes, serializer, tuple(compressors), limits)


def _name(codec: Any) -> str:
    if not isinstance(codec, dict) or not isinstance(codec.get("id"), str):
        raise d.malformed("A filter or compressor", "an object with an id", codec)
    return codec["id"]


def _of_objects(name: str, config: d.Json, limits: Limits, extra: Collection[str]) -> Serializer:
    most = limits.string_bytes
    if name in ("vlen-utf8", "vlen-bytes"):
        return VLen(name, dtypes.STRING if name == "vlen-utf8" else dtypes.OBJECT, most)
    if name == "vlen-array" and not (item := type_names.from_v2(config.get("dtype"))).hasobject:
        return VLen(name, dtypes.OBJECT, most, item)
    if name in ("json2", "msgpack2"):
        return Listed(name, dtypes.OBJECT, most)
    if (
        name == "vlen-array"
        or name in registry.FILTERS
        or registry.bytes_codec(name, config, dtypes.OBJECT)
    ):
        raise d.unsupported("filter for objects", name)
    return ExtraSerializer((plugins.load(name, config, extra),), dtypes.OBJECT)
