"""From a codec back to metadata, spelled so that other readers take it."""

from __future__ import annotations

from xr_backend.catalog.zarr import documents as d
from xr_backend.catalog.zarr import registry
from xr_backend.codecs.base import Codec
from xr_backend.codecs.blosc import Blosc
from xr_backend.codecs.chain import Chain
from xr_backend.codecs.sharding import WholeShard
from xr_backend.codecs.strings import VLen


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
    if codec.name in registry.V3_NAMES and not (codec.name == "crc32c" and config):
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
    if not isinstance(codec, WholeShard):
        return codec.configuration()
    return {
        "chunk_shape": list(codec.chunk_shape),
        "codecs": chain_as_v3(codec.chain),
        "index_codecs": chain_as_v3(codec.sharding.index_chain),
        "index_location": "end" if codec.sharding.at_end else "start",
    }
