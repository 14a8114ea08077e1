"""How a call to `to_zarr` is to write."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Request:
    mode: str
    region: Any
    append_dim: Hashable | None
    compute: bool
    safe_chunks: bool
    write_empty_chunks: bool

    @classmethod
    def of(cls, mode: str | None, region: Any, append_dim: Hashable | None, *rest: bool) -> Request:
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
        return cls(mode or allowed[0], region, append_dim, *rest)
