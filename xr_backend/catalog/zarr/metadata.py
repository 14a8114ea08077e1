"""What the metadata of v2 and v3 arrays has in common, and that of other formats has not."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from xr_backend.catalog.metadata import ArrayMeta
from xr_backend.catalog.zarr import documents as d
from xr_backend.catalog.zarr.encoding import v2_codecs, v3_codecs
from xr_backend.runtime.options import Limits


@dataclass(frozen=True, eq=False, kw_only=True)
class ZarrMeta(ArrayMeta):
    zarr_format: int
    ignored_fill: Any = None  # a v2 `fill_value` that the type cannot hold

    @property
    def fill_is_mask(self) -> bool:
        return self.zarr_format == 2 and self.dtype.type is not np.void  # records have no NaN

    @property
    def fill_is_encoding(self) -> bool:
        return self.zarr_format == 3

    @property
    def encoding(self) -> d.Json:
        return super().encoding | (v3_codecs if self.zarr_format == 3 else v2_codecs)(self.chain)


def parse_shape(document: d.Json, limits: Limits) -> tuple[int, ...]:
    shape = d.integers(d.required(document, "shape"), "shape")
    limits.check("dimensions", len(shape), "The number of dimensions")
    return shape


def parse_chunk_shape(value: Any, shape: tuple[int, ...], what: str) -> tuple[int, ...]:
    """An axis of length 0 has no chunks, so writers may give them the length 0 too."""
    sizes = d.integers(value, what)
    if len(sizes) != len(shape) or any(n and not c for c, n in zip(sizes, shape, strict=True)):
        raise d.malformed(what, f"a list of {len(shape)} positive integers", value)
    return tuple(size or 1 for size in sizes)
