"""The stores that the GPU benchmark reads."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ..stores import FIELDS, LZ4, Field, Store

CHUNKS = {
    "64k": (1, 128, 128),
    "256k": (1, 256, 256),
    "1m": (1, 512, 512),
    "4m": (1, 1024, 1024),
    "16m": (4, 1024, 1024),
}


@dataclass(frozen=True)
class Case:
    field: Field
    is_netcdf: bool = False
    only_loads: bool = False  # and only by xr_backend

    def store(self, name: str, emulated: bool) -> Store:
        """On the emulated device it is a miniature."""
        field = self.field
        if emulated:
            shards = field.shards and (12, 8, 16)
            field = replace(field, shape=(24, 16, 16), chunks=(6, 8, 8), shards=shards, days=30)
        name = f"gpu-{'miniature-' * emulated}{name}"
        return (
            Store(name, partial(write_netcdf, field), ".nc")
            if self.is_netcdf
            else Store(name, field)
        )


def write_netcdf(field: Field, path: Path) -> None:
    field.for_netcdf().to_netcdf(path, engine="h5netcdf")


def two_years(field: Field) -> Field:
    """With twice the steps."""
    steps = 2 * field.shape[0]
    return replace(field, shape=(steps, *field.shape[1:]), days=768 // steps)


def by_chunk_size(kind: str, field: Field, is_netcdf: bool = False) -> dict[str, Case]:
    return {
        f"{kind}-{size}": Case(replace(field, chunks=chunks), is_netcdf, only_loads=True)
        for size, chunks in CHUNKS.items()
    }


GIB = Field((256, 1024, 1024), (), None)
PACKED = Field((128, 720, 1440), (8, 180, 360), None, packed=True)
CHECKED = replace(GIB, shards=(16, 1024, 1024), checksum=True)

# In the order that they run, since the time may be up before the last.
CASES = {
    "v2": Case(two_years(FIELDS["v2"])),
    **by_chunk_size("v2", replace(GIB, compressor=LZ4, zarr_format=2)),
    **by_chunk_size("zstd", CHECKED),
    "netcdf": Case(two_years(PACKED), is_netcdf=True),
    **{name: Case(two_years(field)) for name, field in FIELDS.items()},
    **by_chunk_size("netcdf", GIB, is_netcdf=True),
}
