"""HDF5's filters, as our codecs and as netCDF4 reports them.

https://github.com/HDFGroup/hdf5_plugins/blob/master/docs/RegisteredFilterPlugins.md
"""

from __future__ import annotations

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from h5py import h5p

from xr_backend.codecs.base import BytesCodec
from xr_backend.codecs.blosc import Blosc
from xr_backend.codecs.checksums import Checksum
from xr_backend.codecs.compressors import Bz2, Deflate
from xr_backend.codecs.filters import Shuffle
from xr_backend.codecs.zstd import Zstd

_BLOSC_CODECS = dict(enumerate(("blosclz", "lz4", "lz4hc", "snappy", "zlib", "zstd")))
_NEAREST_NEIGHBOUR = 32  # among szip's options


class _Id(IntEnum):
    DEFLATE = 1
    SHUFFLE = 2
    FLETCHER32 = 3
    SZIP = 4
    BZIP2 = 307
    BLOSC = 32001
    ZSTD = 32015


class Filter(NamedTuple):
    id: int
    values: tuple[int, ...]

    def value(self, number: int, default: int = 0) -> int:
        return self.values[number] if number < len(self.values) else default

    @property
    def level(self) -> int:
        return int(np.uint32(self.value(4 if self.id == _Id.BLOSC else 0)).view(np.int32))

    def codec(self) -> BytesCodec | None:
        """None if only HDF5 can undo it. Levels are kept to those that can also be encoded."""
        match self.id:
            case _Id.DEFLATE:
                return Deflate("zlib", min(max(self.level, 0), 9))
            case _Id.SHUFFLE if self.value(0):
                return Shuffle(self.value(0))
            case _Id.FLETCHER32:
                return Checksum("fletcher32")
            case _Id.BZIP2:
                return Bz2(min(max(self.level, 1), 9))
            case _Id.ZSTD:
                return Zstd(min(self.level, 22))
            case _Id.BLOSC if (name := _BLOSC_CODECS.get(self.value(6), "snappy")) != "snappy":
                level, shuffle = min(max(self.level, 0), 9), min(self.value(5, 1), 2)
                return Blosc(name, level, shuffle, min(max(self.value(2), 1), 255))
        return None


def filters_of(properties: h5p.PropDCID) -> list[Filter]:
    """In the order that they encode."""
    found = map(properties.get_filter, range(properties.get_nfilters()))
    return [Filter(id, tuple(values)) for id, _, values, _ in found]


def reported(filters: list[Filter]) -> dict[str, Any]:
    found: dict[str, Any] = dict.fromkeys(("zlib", "szip", "zstd", "bzip2", "blosc"), False)
    found |= {"shuffle": False, "complevel": 0, "fletcher32": False}
    for each in filters:
        match each.id:
            case _Id.SHUFFLE | _Id.FLETCHER32:
                found[_Id(each.id).name.lower()] = True
            case _Id.DEFLATE:
                found |= {"zlib": True, "complevel": each.level}
            case _Id.ZSTD | _Id.BZIP2:
                found |= {_Id(each.id).name.lower(): True, "complevel": each.level}
            case _Id.BLOSC:
                name = f"blosc_{_BLOSC_CODECS.get(each.value(6), '').removeprefix('blosc')}"
                found["blosc"] = {"compressor": name, "shuffle": each.value(5)}
                found["complevel"] = each.level
            case _Id.SZIP:
                coding = "nn" if each.value(0) & _NEAREST_NEIGHBOUR else "ec"
                found["szip"] = {"coding": coding, "pixels_per_block": each.value(1)}
    return found
