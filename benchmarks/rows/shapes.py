"""Load stores of other shapes, so that speed on one layout cannot pass for speed on all."""

import numpy as np
import xarray as xr
from numcodecs import Zlib
from zarr.codecs import BloscCodec

from ..limit import decode_and_fill
from ..row import reading
from ..stores import FULL, INNER, LZ4, MANY, SHARD, Field, Store
from .reads import load

FIELDS = {
    "series": Field((4096, 64, 128), (4096, 4, 4), (4096, 32, 64)),  # tall chunks, short rows
    "levels": Field((16, 13, 240, 480), (1, 13, 60, 60), (4, 13, 240, 480)),
    "ragged": Field((37, 721, 1441), (5, 100, 100), (20, 400, 800)),
    "float64": Field((32, 720, 720), (8, 90, 90), (32, 360, 360), dtype="float64"),
    "one-chunk": Field((32, 720, 1440), (32, 720, 1440), None),
    "small-blosc": Field((32, 720, 1440), (8, 12, 12), SHARD, BloscCodec(cname="lz4")),
    "ragged-blosc": Field((37, 721, 1441), (5, 100, 100), (20, 400, 800), BloscCodec(cname="lz4")),
    "bit-shuffle": Field(FULL, INNER, SHARD, BloscCodec(cname="lz4", shuffle="bitshuffle")),
    "zlib-v2": Field((64, 720, 1440), (1, 720, 1440), None, Zlib(1), zarr_format=2),
    "maps-v2": Field((2920, 90, 180), (1, 90, 180), None, LZ4, zarr_format=2),
}


def load_all(ds: xr.Dataset) -> np.ndarray:
    ds.load()
    return np.stack([ds.variables[name].values for name in sorted(ds.data_vars)])


ROWS = {
    **{
        f"shape-{name}": reading(Store(name, field), load, dask=False, limit=decode_and_fill)
        for name, field in FIELDS.items()
    },
    "shape-variables": reading(MANY, load_all, dask=False, limit=decode_and_fill),
}
