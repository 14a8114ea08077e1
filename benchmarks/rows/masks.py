"""Sums and means under masks: `apply_masks`, against xarray's own way on each other reader.

The peers sum with `dot`, which is the faster way: `weighted` is a `fillna` and then `dot`. Only
`weighted` gives the mean of a field that has NaN in it. Making the masks is not timed.
"""

from collections.abc import Callable

import numpy as np
import xarray as xr

import xr_backend as xb

from ..limit import decode
from ..readers import OURS, READERS
from ..row import LIMIT, Contender, Row
from ..stores import FULL, STORES

SHAPE = FULL[1:]
DIMS = ("lat", "lon")


def globe() -> xr.DataArray:
    area = np.cos(np.deg2rad(np.linspace(-90, 90, SHAPE[0])))
    return xr.DataArray(np.outer(area, np.ones(SHAPE[1])), dims=DIMS)


def countries(count: int) -> xr.DataArray:
    """Regions of uneven shape and size that cover the globe, as the cells nearest to some point."""
    from scipy.spatial import KDTree

    centres = np.random.default_rng(0).random((count, 2)) * SHAPE
    _, nearest = KDTree(centres).query(np.indices(SHAPE).reshape(2, -1).T)
    inside = nearest.reshape(SHAPE) == np.arange(count)[:, None, None]
    return xr.DataArray(inside, dims=("region", *DIMS))


def basin() -> xr.DataArray:
    """A disc 15 degrees across."""
    rows, columns = np.indices(SHAPE)
    return xr.DataArray(np.hypot(rows - 550, columns - 100) < 30, dims=DIMS)


def masking(
    make: Callable[[], xr.DataArray],
    *,
    store: str = "zstd",
    how: str = "sum",
    frames: int | None = None,
    limit: Contender | None = decode,
    peers: bool = True,
) -> Row:
    def reduce(name: str, field: xr.DataArray, masks: xr.DataArray) -> np.ndarray:
        if name == OURS:
            return xb.apply_masks(field, masks, how=how).values
        if how == "sum":
            return xr.dot(field, masks, dim=DIMS).values
        return field.weighted(masks).mean(DIMS).values

    def contender(name: str) -> Contender:
        def prepare(url: str) -> Callable[[], np.ndarray]:
            masks, cell = make(), xr.DataArray([[1.0]], dims=DIMS)
            reduce(name, cell.chunk(), cell)  # for its imports
            return lambda: reduce(name, READERS[name](url, {}).t2m[:frames], masks)

        return prepare

    contenders = {name: contender(name) for name in (READERS if peers else [OURS])}
    contenders |= {LIMIT: limit} if limit else {}
    return Row(STORES[store], contenders, evidence=lambda result: result.astype("float64"))


ROWS = {
    "mask-global": masking(globe),
    "mask-regions": masking(lambda: countries(50)),
    "mask-small": masking(basin, limit=None),
    "mask-packed-mean": masking(globe, store="packed", how="mean"),
    # Ours alone: to compare in time with mask-global, and in memory.
    "mask-300-regions": masking(lambda: countries(300), peers=False),
    "mask-half-the-frames": masking(globe, frames=FULL[0] // 2, limit=None, peers=False),
}
