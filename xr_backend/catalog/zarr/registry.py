"""The allow-list: from a codec's name and configuration to a codec.

A new compressor or checksum is a class in codecs/ and a case in `bytes_codec`.
"""

from __future__ import annotations

import json
import math
from typing import Any

import numpy as np

from xr_backend.catalog.zarr import documents as d
from xr_backend.catalog.zarr import fills, type_names
from xr_backend.codecs import checksums, dtypes, filters
from xr_backend.codecs.base import ArrayCodec, BytesCodec, optional
from xr_backend.codecs.blosc import Blosc
from xr_backend.codecs.compressors import Bz2, Deflate, Lz4, Lzma
from xr_backend.codecs.foreign import Pcodec, Zfp
from xr_backend.codecs.numeric import CastValue, ScaleOffset
from xr_backend.codecs.zstd import Zstd
from xr_backend.errors import MetadataError

FILTERS = {*filters.CLASSES, "packbits"}
# Those that are written under their own names in v3. The others get the prefix "numcodecs.".
V3_NAMES = {"bytes", "transpose", "sharding_indexed", "vlen-utf8", "vlen-bytes"}
V3_NAMES |= {"zstd", "blosc", "gzip", "crc32c"}
# Those whose settings are read as hints, and so are compared with what a user asks to write.
HINTED = {"zstd", "blosc", "gzip", "zlib", "bz2", "lz4"}
_ROUNDINGS = (
    "nearest-even",
    "nearest-away",
    "towards-zero",
    "towards-positive",
    "towards-negative",
)
_SHUFFLES = {"0": 0, "1": 1, "2": 2, "noshuffle": 0, "shuffle": 1, "bitshuffle": 2}
_SHUFFLES |= {"none": 0, "byte": 1, "bit": 2}  # GDAL's


def _hint(config: d.Json, name: str, default: int, low: int, high: int) -> int:
    """A setting that only matters for writing, and so is never a reason not to read."""
    try:
        return min(high, max(low, int(config[name])))
    except (KeyError, TypeError, ValueError, OverflowError):
        return default


def bytes_codec(name: str, config: d.Json, dtype: np.dtype) -> BytesCodec | None:
    """The codec from bytes to bytes of this name, if there is one, for values of `dtype`."""
    itemsize = 1 if dtype.hasobject else dtype.itemsize
    match name:
        case "zstd":
            return Zstd(_hint(config, "level", 0, -(2**17), 22), config.get("checksum") is True)
        case "blosc":
            return _blosc(config, itemsize)
        case "gzip" | "zlib":
            level = _hint(config, "level", 1, -1, 9)
            return Deflate(name, 6 if level < 0 else level)
        case "bz2":
            return Bz2(_hint(config, "level", 1, 1, 9))
        case "lzma":
            return _lzma(config)
        case "lz4":
            return Lz4(_hint(config, "acceleration", 1, 1, 2**16))
        case "shuffle":  # netCDF-C writes 0 for the size of an item, and numbers as strings
            size = config.get("elementsize", 4)
            size = int(size) if isinstance(size, str) and size in map(str, range(256)) else size
            return filters.Shuffle(d.integer(size, "elementsize", 0, 2**31 - 1) or itemsize)
        case "pcodec" | "zfpy":
            if dtype.kind not in "iuf" or dtype.isbuiltin == 2 or not dtype.isnative:
                raise d.unsupported(f"{name} codec on the type", str(dtype))
            optional(name, name)
            return (Pcodec if name == "pcodec" else Zfp)(dtype)
        case "base64":
            return filters.Base64()
    if name not in checksums.FUNCTIONS:
        return None
    if config.get("prefix") is not None:
        raise d.unsupported("checksum prefix", config["prefix"])
    usual = checksums.usual_location(name)
    location = d.choice(config.get("location") or usual, "A checksum's location", ("start", "end"))
    seed = d.integer(config.get("initval", 0), "initval", 0, 2**32 - 1)
    return checksums.Checksum(name, location == "end", seed)


def _blosc(config: d.Json, itemsize: int) -> BytesCodec:
    typesize = _hint(config, "typesize", itemsize, 1, 2**31 - 1)
    shuffle = _SHUFFLES.get(str(config.get("shuffle", -1)).lower(), 2 if typesize == 1 else 1)
    level, blocksize = _hint(config, "clevel", 5, 0, 9), _hint(config, "blocksize", 0, 0, 2**30)
    return Blosc(str(config.get("cname", "zstd")), level, shuffle, typesize, blocksize)


def _lzma(config: d.Json) -> Lzma:
    container = d.integer(config.get("format", 1), "The lzma format", 0, 3) or 1
    if container != 3:
        return Lzma(container, _hint(config, "preset", 6, 0, 9))
    import lzma

    steps = [d.mapping(f, "An lzma filter") for f in d.sequence(config.get("filters"), "filters")]
    for step in steps:
        d.integer(step.get("dict_size", 0), "An lzma dict_size", 0, 2**28)
    try:
        lzma.LZMADecompressor(lzma.FORMAT_RAW, filters=steps)
    except (lzma.LZMAError, TypeError, ValueError, OverflowError):
        raise d.malformed("The lzma filters", "a chain that liblzma takes", steps) from None
    return Lzma(container, None, tuple(tuple(sorted(step.items())) for step in steps))


def filter_codec(
    name: str, config: d.Json, given: np.dtype, *, native: bool = False
) -> filters.Recode | filters.PackBits:
    """One of FILTERS, for values of type `given`. With `native`, byte orders are ignored."""
    if name == "packbits":
        return filters.PackBits()

    def dtype_at(key: str, default: np.dtype, kinds: str) -> np.dtype:
        dtype = default if config.get(key) is None else type_names.from_v2(config[key])
        if dtype.kind not in kinds or dtype.isbuiltin == 2:
            raise d.unsupported(f"{name} filter on the type", str(dtype))
        return dtypes.native(dtype) if native else dtype

    keys = ("decode_dtype", "encode_dtype") if name == "astype" else ("dtype", "astype")
    kinds = {"categorize": "U", "quantize": "f", "astype": "biufmM"}.get(name, "iuf")
    dtype = dtype_at(keys[0], given, kinds)
    if name == "categorize":
        stored = dtype_at("astype", np.dtype("u1"), "iu")
    else:
        stored = dtype_at(keys[1], dtype, kinds)
    both = dtype.kind + stored.kind
    if set(both) & set("mM") and "i" not in both and dtype != stored:
        raise d.unsupported("astype filter between", [str(dtype), str(stored)])
    settings: d.Json = {keys[0]: dtype.str, keys[1]: stored.str}
    if name == "fixedscaleoffset":
        settings |= {key: _finite(d.required(config, key), key) for key in ("scale", "offset")}
        if not settings["scale"]:
            raise MetadataError("The scale of fixedscaleoffset is 0. Correct the metadata.")
    elif name == "quantize":
        settings["digits"] = _hint(config, "digits", 15, -300, 300)
    elif name == "categorize":
        settings["labels"] = list(map(str, d.sequence(config.get("labels"), "labels")))
    return filters.Recode(name, json.dumps(settings), dtype, stored)


def numeric_codec(name: str, config: d.Json, dtype: np.dtype) -> ArrayCodec:
    """v3's "scale_offset" or "cast_value". An unknown setting could change every value."""
    casts = name == "cast_value"
    known = (
        {"data_type", "rounding", "out_of_range", "scalar_map"} if casts else {"offset", "scale"}
    )
    if unknown := sorted(config.keys() - known):
        raise d.unsupported(f"{name} setting", unknown[0])
    stored = type_names.from_v3(d.required(config, "data_type")) if casts else dtype
    for kind in (dtype, stored):
        if kind.kind not in "iuf" or kind.isbuiltin == 2:
            raise d.unsupported(f"{name} codec on the type", str(kind))
    if not casts:
        offset = fills.from_json(config.get("offset", 0), dtype, "offset")[()]
        if not (scale := fills.from_json(config.get("scale", 1), dtype, "scale")[()]):
            raise MetadataError("The scale of scale_offset is 0. Correct the metadata.")
        return ScaleOffset(offset, scale)

    def pairs(direction: str, *types: np.dtype) -> tuple[tuple[Any, Any], ...]:
        entries = d.mapping(config.get("scalar_map") or {}, "scalar_map").get(direction, [])
        found = []
        for pair in d.sequence(entries, "scalar_map"):
            if len(d.sequence(pair, "An entry of scalar_map")) != 2:
                raise d.malformed("An entry of scalar_map", "a pair", pair)
            key, value = map(fills.from_json, pair, types, ["An entry of scalar_map"] * 2)
            found.append((key.item(), value.item()))
        return tuple(found)

    return CastValue(
        dtype,
        stored,
        d.choice(config.get("rounding", "nearest-even"), "rounding", _ROUNDINGS),
        d.choice(config.get("out_of_range"), "out_of_range", (None, "clamp", "wrap")),
        pairs("encode", dtype, stored),
        pairs("decode", stored, dtype),
    )


def _finite(value: Any, what: str) -> Any:
    if isinstance(value, float) and math.isfinite(value):
        return value
    if type(value) is not int or abs(value) > d.LARGEST:
        raise d.malformed(what, "a finite number", value)
    return value
