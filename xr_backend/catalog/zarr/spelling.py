"""From a codec back to metadata, spelled so that other readers take it."""

from __future__ import annotations

import json

from xr_backend.catalog.zarr import documents as d
from xr_backend.codecs import dtypes
from xr_backend.codecs.base import Codec
from xr_backend.codecs.blosc import Blosc
from xr_backend.codecs.chain import Chain
from xr_backend.codecs.checksums import Checksum
from xr_backend.codecs.compressors import Bz2, Deflate, Lz4, Lzma
from xr_backend.codecs.filters import OnArrays, PackBits, Recode, Shuffle
from xr_backend.codecs.numeric import BitRound, BitRoundBytes
from xr_backend.codecs.plain import Plain, Transpose
from xr_backend.codecs.sharding import WholeShard
from xr_backend.codecs.strings import VLen
from xr_backend.codecs.zstd import Zstd

_OWN_NAMES = {"bytes", "transpose", "sharding_indexed", "vlen-utf8", "vlen-bytes"}
_OWN_NAMES |= {"zstd", "blosc", "gzip", "crc32c"}


def as_v2(codec: Codec) -> d.Json | None:
    """The codec's configuration in numcodecs, or None if xr_backend does not write it."""
    config = _configuration(codec)
    return None if config is None else {"id": codec.name, **config}


def as_v3(codec: Codec) -> d.Json | None:
    """The codec's entry in `codecs`, or None if xr_backend does not write it."""
    if (config := _configuration(codec)) is None:
        return None
    if isinstance(codec, Blosc):
        shuffle = ("noshuffle", "shuffle", "bitshuffle")[codec.shuffle]
        config |= {"shuffle": shuffle, "typesize": codec.typesize}
    if codec.name in _OWN_NAMES and not (codec.name == "crc32c" and config):
        bare = not config and not isinstance(codec, VLen)
        return {"name": codec.name} | ({} if bare else {"configuration": config})
    return {"name": f"numcodecs.{codec.name}", "configuration": config}


def chain_as_v3(chain: Chain) -> list[d.Json]:
    entries = []
    for codec in chain.steps:
        if (entry := as_v3(codec)) is None:
            raise codec.read_only()
        entries.append(entry)
    return entries


def _configuration(codec: Codec) -> d.Json | None:
    match codec:
        case Plain(dtype, stored):
            endian = "little" if stored == dtypes.in_order(dtype, "<") else "big"
            return {"endian": endian} if dtypes.has_byte_order(dtype) else {}
        case Transpose(order):
            return {"order": list(order)}
        case WholeShard():
            return {
                "chunk_shape": list(codec.chunk_shape),
                "codecs": chain_as_v3(codec.chain),
                "index_codecs": chain_as_v3(codec.sharding.index_chain),
                "index_location": "end" if codec.sharding.at_end else "start",
            }
        case VLen("vlen-utf8" | "vlen-bytes") | PackBits() | Checksum("fletcher32", True):
            return {}
        case Zstd(level, checksum):
            return {"level": level, "checksum": checksum}
        case Blosc(cname, clevel, shuffle, _, blocksize) if codec.writable:
            return {"cname": cname, "clevel": clevel, "shuffle": shuffle, "blocksize": blocksize}
        case Deflate(_, level) | Bz2(level):
            return {"level": level}
        case Lzma(container, preset, ()):
            return {"format": container, "preset": preset}
        case Lz4(acceleration):
            return {"acceleration": acceleration}
        case Shuffle(elementsize):
            return {"elementsize": elementsize}
        case Checksum("jenkins_lookup3", True, seed):
            return {"initval": seed}
        case Checksum("crc32c" | "crc32" | "adler32" as name, at_end):
            usual = at_end == (name == "crc32c")
            return {} if usual else {"location": "end" if at_end else "start"}
        case OnArrays(inner):
            return _configuration(inner)
        case Recode(name, config) if name != "categorize":
            return json.loads(config)
        case BitRound(keepbits, dtype) | BitRoundBytes(keepbits, dtype):
            return {"keepbits": keepbits} if BitRound(keepbits, dtype).writable else None
    return None
