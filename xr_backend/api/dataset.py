"""`open_zarr`, for programs that call xarray's."""

from __future__ import annotations

from typing import Any

import xarray as xr

from xr_backend.engine.entrypoint import Entrypoint

_SHARDS: Any = {}


def open_zarr(
    store: Any, group: str | None = None, *, chunks: Any = _SHARDS, **keywords: Any
) -> xr.Dataset:
    """Open a Zarr store as a Dataset of Dask arrays, as `xarray.open_zarr` does.

    This is `xarray.open_dataset(store, engine="xr_backend", chunks={})`, and takes its keywords.
    """
    if "overwrite_encoded_chunks" in keywords:
        keywords["backend_kwargs"] = {
            **(keywords.get("backend_kwargs") or {}),
            "overwrite_encoded_chunks": keywords.pop("overwrite_encoded_chunks"),
        }
    return xr.open_dataset(store, engine=Entrypoint, group=group, chunks=chunks, **keywords)
