"""Open with ``chunks={}`` and read one point, from a hundred shards and from a million.

Only the shard with that point exists. There are no coordinates, whose cost is xarray's. The peers
sit these rows out, since they go through a Dask task for every shard.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import zarr

from ..readers import OURS, READERS
from ..row import Row
from ..stores import Shape, Store

SHARD, INNER = (24, 180, 360), (6, 45, 45)
VALUE = 287.5
BASELINE = "scale-hundred"
GRIDS = {
    BASELINE: (1, 10, 10),
    "scale-million": (10_000, 10, 10),
    "scale-million-1d": (1_000_000, 1, 1),  # Dask lists every block's length along each axis
}


def write_sparse(grid: Shape, path: Path) -> None:
    array = zarr.create_group(path).create_array(
        "t2m",
        shape=tuple(count * size for count, size in zip(grid, SHARD, strict=True)),
        dtype="float32",
        chunks=INNER,
        shards=SHARD,
        fill_value=np.nan,
        dimension_names=("time", "lat", "lon"),
    )
    array[-1, -1, -1] = VALUE
    zarr.consolidate_metadata(path)


def last_point(url: str) -> Callable[[], np.ndarray]:
    return lambda: READERS[OURS](url, {}).t2m[-1, -1, -1].values


def check(result: np.ndarray) -> np.ndarray:
    np.testing.assert_equal(result, VALUE)
    return result


ROWS = {
    name: Row(Store(name, partial(write_sparse, grid)), {OURS: last_point}, evidence=check)
    for name, grid in GRIDS.items()
}
