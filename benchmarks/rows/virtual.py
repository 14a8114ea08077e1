"""Stores that are a list of where their chunks lie: Kerchunk's references, and Icechunk."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import xarray as xr
from kerchunk.combine import MultiZarrToZarr
from kerchunk.hdf import SingleHdf5ToZarr

from ..readers import OURS
from ..row import Row
from ..stores import Store
from .netcdf import MAPS, YEARS
from .reads import time_mean

Opener = Callable[[], tuple[Any, dict[str, Any]]]  # gives a store, and the keywords to open it
ENGINES = {OURS: OURS, "zarr": "zarr", "zarr-fused": "zarr"}


def write_references(path: Path) -> None:
    files = sorted(YEARS.ensure(path.parent).glob("*.nc"))
    each = [SingleHdf5ToZarr(str(file)).translate() for file in files]
    joined = MultiZarrToZarr(
        each, concat_dims=["time"], coo_map={"time": "cf:time"}, identical_dims=["lat", "lon"]
    )
    path.write_text(json.dumps(joined.translate()))


def references(url: str) -> Opener:
    return lambda: ("reference://", {"storage_options": {"fo": url}})


def write_repository(path: Path) -> None:
    import icechunk  # late: its threads do not survive a fork

    icechunk.set_logs_filter("error")
    created = icechunk.Repository.create(icechunk.local_filesystem_storage(str(path)))
    session = created.writable_session("main")
    encoding = {"t2m": {"chunks": MAPS.chunks, "compressors": [MAPS.compressor]}}
    MAPS.dataset().to_zarr(session.store, encoding=encoding, consolidated=False)
    session.commit("Add the maps")


def repository(url: str) -> Opener:
    import icechunk

    icechunk.set_logs_filter("error")

    def main_branch() -> tuple[Any, dict[str, Any]]:
        opened = icechunk.Repository.open(icechunk.local_filesystem_storage(url))
        return opened.readonly_session("main").store, {}

    return main_branch


def contender(engine: str, prepare: Callable[[str], Opener], url: str) -> Callable[[], Any]:
    opener = prepare(url)

    def work() -> Any:
        store, keywords = opener()
        ds = xr.open_dataset(store, engine=engine, chunks={}, consolidated=False, **keywords)
        return time_mean(ds)

    return work


def row(store: Store, prepare: Callable[[str], Opener]) -> Row:
    return Row(store, {name: partial(contender, e, prepare) for name, e in ENGINES.items()})


ROWS = {
    "virtual-references": row(Store("references", write_references, ".json"), references),
    "virtual-icechunk": row(Store("repository", write_repository, ".icechunk"), repository),
}
