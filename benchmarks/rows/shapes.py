"""Load stores of other shapes, so that speed on one layout cannot pass for speed on all."""

import numpy as np
import xarray as xr

from ..limit import decode_and_fill
from ..row import reading
from ..stores import MANY, Field, Store
from .reads import load

FIELDS = {
    "series": Field((4096, 64, 128), (4096, 4, 4), (4096, 32, 64)),  # tall chunks, short rows
    "levels": Field((16, 13, 240, 480), (1, 13, 60, 60), (4, 13, 240, 480)),
    "ragged": Field((37, 721, 1441), (5, 100, 100), (20, 400, 800)),
    "float64": Field((32, 720, 720), (8, 90, 90), (32, 360, 360), dtype="float64"),
    "one-chunk": Field((32, 720, 1440), (32, 720, 1440), None),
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
