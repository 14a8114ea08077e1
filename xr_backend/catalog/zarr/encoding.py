"""An array's codecs as xarray's `.encoding` holds them.

xarray saves a variable with the codecs that it finds there, so codecs that could not be written
again are left out. That never changes a value.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from xr_backend.catalog.zarr import documents as d
from xr_backend.catalog.zarr import spelling
from xr_backend.codecs.base import Codec, Size
from xr_backend.codecs.chain import Chain
from xr_backend.codecs.filters import PackBits, Recode
from xr_backend.codecs.numeric import BitRoundBytes
from xr_backend.codecs.sharding import WholeShard


class V2Codec(dict[str, Any]):
    """A codec of a v2 array that zarr-python writes in either format.

    As a dict it is the codec's v3 entry. As an object it is the numcodecs codec.
    """

    codec_id = ""

    def __init__(self, entry: d.Json, config: d.Json) -> None:
        super().__init__(entry)
        self.codec_id, self._config = config["id"], config

    @classmethod
    def from_config(cls, config: d.Json) -> Any:
        import numcodecs

        return numcodecs.get_codec(config)

    def get_config(self) -> d.Json:
        return self.from_config(self._config).get_config()

    def encode(self, buf: Any) -> Any:
        return self.from_config(self._config).encode(buf)

    def decode(self, buf: Any, out: Any = None) -> Any:
        return self.from_config(self._config).decode(buf, out)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._config:
            raise AttributeError(name)
        return self._config[name]

    def __eq__(self, other: object) -> bool:
        if hasattr(other, "get_config"):
            return bool(self.get_config() == other.get_config())
        return super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other


def v3_codecs(chain: Chain) -> d.Json:
    """Those of the innermost chunks."""
    filters, dtype = list(chain.filters), chain.dtype
    while isinstance(chain.serializer, WholeShard):
        chain = chain.serializer.chain
        filters += chain.filters
    entries = _entries(filter(_is_reusable, filters))
    if len(entries) < len(filters) and chain.serializer.dtype != dtype:
        # The other codecs were set up for a type that is now never reached.
        return {"compressors": _entries(chain.compressors), "filters": ()}
    described = {"compressors": _entries(chain.compressors), "filters": entries}
    serializer = spelling.as_v3(chain.serializer)
    return described if serializer is None else described | {"serializer": serializer}


def _is_reusable(codec: Codec) -> bool:
    return codec.name != "packbits"  # it needs booleans, which xarray saves as int8


def _entries(codecs: Iterable[Codec]) -> tuple[d.Json, ...]:
    return tuple(filter(None, map(spelling.as_v3, codecs)))


def v2_codecs(chain: Chain) -> d.Json:
    """v3 takes only array codecs as filters, and v2 takes only one compressor."""
    on_values = Recode | PackBits | BitRoundBytes
    others = [codec for codec in chain.compressors if not isinstance(codec, on_values)]
    # Of several, prefer one that compresses to a shuffle or a checksum.
    compressing = [codec for codec in others if not codec.encoded_size(Size(0)).exact]
    described = {"compressors": _portable((compressing or others)[-1:])}
    if chain.dtype.hasobject:  # zarr-python chooses the filter that each format needs
        return described

    filters, dtype = [], chain.dtype
    for codec in chain.compressors:
        if not isinstance(codec, on_values) or codec.dtype != dtype or not codec.stored.isnative:
            break
        if not _is_reusable(codec) or not _portable([codec]):
            break
        filters.append(codec)
        dtype = codec.stored
    return described | {"filters": _portable(filters)}


def _portable(codecs: Iterable[Codec]) -> tuple[V2Codec, ...]:
    spellings = ((spelling.as_v3(codec), spelling.as_v2(codec)) for codec in codecs)
    return tuple(V2Codec(entry, config) for entry, config in spellings if entry and config)
