"""How a call to `to_zarr` is to write."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

from xr_backend.errors import UnsupportedError

_OF_STORE = {"regions", "compute", "return_stored", "load_stored", "flush"}


@dataclass(frozen=True)
class WriteRequest:
    mode: str = "w-"
    region: Any = None
    append_dim: Hashable | None = None
    compute: bool = True
    safe_chunks: bool = True
    write_empty_chunks: bool = True
    consolidate: bool = True
    zarr_format: int | None = None
    progress: bool | None = None
    scheduling: Mapping[str, Any] = field(default_factory=dict)  # keywords of `dask.compute`

    @property
    def only_values(self) -> bool:
        """Whether it can change no metadata and no labels, and so needs no turn of its own."""
        return self.mode == "r+" and self.region is not None


def chosen_mode(mode: str | None, region: Any, append_dim: Hashable | None) -> str:
    allowed = ["w-", "w", "a", "a-", "r+"]  # the first is the default
    if region is not None:
        allowed = ["r+", "a", "a-"]
        if not isinstance(region, Mapping) and region != "auto":
            raise TypeError(f"region must be a dict or 'auto', not {region!r}.")
    if append_dim is not None:
        allowed = ["a", "a-"]
        if region == "auto" or append_dim in (region or ()):
            raise ValueError(f"{append_dim!r} cannot be both append_dim and in the region.")
    if mode is not None and mode not in allowed:
        given = "" if "w" in allowed else "With region= or append_dim=, "
        raise ValueError(f"{given}mode must be one of {allowed}, not {mode!r}.")
    return mode or allowed[0]


def check_format(zarr_format: int | None, mode: str) -> None:
    if zarr_format not in (None, 2, 3):
        raise ValueError(f"zarr_format must be 2, 3 or None, not {zarr_format!r}.")
    if zarr_format == 2 and mode != "r+":
        raise UnsupportedError(
            "xr_backend creates only Zarr v3, and so cannot take zarr_format=2. Leave that out, or "
            "use xarray's own ds.to_zarr."
        )


def scheduling(store_keywords: Mapping[str, Any] | None) -> dict[str, Any]:
    """Those of `dask.array.store` that say how to compute. No write of ours needs its lock."""
    keywords = dict(store_keywords or {})
    if refused := sorted(keywords.keys() & _OF_STORE):
        raise UnsupportedError(
            f"chunkmanager_store_kwargs cannot hold {refused}, since xr_backend does not call "
            "dask.array.store. Use region= and compute=."
        )
    keywords.pop("lock", None)
    return keywords
