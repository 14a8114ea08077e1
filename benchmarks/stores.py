"""The benchmark's stores: one synthetic temperature field in the layouts that archives use."""

from __future__ import annotations

import math
import shutil
import tempfile
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numcodecs import BitRound, Blosc
from scipy import fft
from zarr.codecs import BloscCodec, Crc32cCodec, GzipCodec, ZstdCodec

Shape = tuple[int, ...]
FOLDER = Path(tempfile.gettempdir(), "xr_backend-bench")
ZSTD = ZstdCodec(level=3)
LZ4 = Blosc("lz4", 5, Blosc.SHUFFLE)  # zarr-python 2's default, and so most public archives'


@dataclass(frozen=True)
class Store:
    """A store that is written once and kept. Rename it when what it holds changes."""

    name: str
    write: Callable[[Path], None]
    suffix: str = ".zarr"

    def ensure(self, folder: Path) -> Path:
        path = folder / f"{self.name}{self.suffix}"
        if not path.exists():
            partial = path.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            with warnings.catch_warnings(action="ignore"):
                self.write(partial)
            partial.rename(path)
        return path


@dataclass(frozen=True)
class Field:
    """Writes the variable ``t2m`` over (time, lat, lon) or (time, level, lat, lon)."""

    shape: Shape
    chunks: Shape
    shards: Shape | None
    compressor: Any = ZSTD
    dtype: str = "float32"
    packed: bool = False  # int16 with scale_factor, add_offset and a land mask
    zarr_format: int = 3
    days: int = 1  # from one step to the next
    checksum: bool = False

    def __call__(self, path: Path) -> None:
        self.save(self.dataset(), path)

    def save(self, dataset: xr.Dataset, path: Path) -> None:
        compressors = [self.compressor, *[Crc32cCodec()] * self.checksum]
        encoding = {**dataset.t2m.encoding, "chunks": self.chunks, "compressors": compressors}
        if self.shards:
            encoding["shards"] = self.shards
        dataset.to_zarr(
            path, encoding={"t2m": encoding}, zarr_format=self.zarr_format, consolidated=True
        )

    def for_netcdf(self) -> xr.Dataset:
        """Shuffled and deflated, if it has chunks."""
        dataset, filters = self.dataset(), {"zlib": True, "complevel": 1, "shuffle": True}
        if self.chunks:
            dataset.t2m.encoding.update(chunksizes=self.chunks, **filters)
        return dataset

    def dataset(self) -> xr.Dataset:
        steps, *levels, rows, columns = self.shape
        values = temperature(self.shape).astype(self.dtype, copy=False)
        encoding: dict[str, Any] = {}
        if self.packed:
            relief = values[0] - values[0].mean(axis=-1, keepdims=True)
            values[:, relief > 3] = np.nan
            encoding.update(dtype="int16", scale_factor=0.01, add_offset=270.0, _FillValue=-32768)
        coords = {
            "time": np.datetime64("2020-01-01", "ns")
            + np.arange(steps) * np.timedelta64(self.days, "D"),
            **({"level": np.arange(*levels)} if levels else {}),
            "lat": np.linspace(-90, 90, rows),
            "lon": np.linspace(0, 360, columns, endpoint=False),
        }
        return xr.Dataset({"t2m": (tuple(coords), values, {"units": "K"}, encoding)}, coords)


def temperature(shape: Shape) -> np.ndarray:
    """A field with a turbulent spectrum, rounded to 14 bits, that compresses like reanalysis."""
    rows, columns = shape[-2:]
    wavenumber = np.hypot(fft.fftfreq(rows)[:, None], fft.rfftfreq(columns))
    amplitude = (wavenumber + 1e-3) ** -1.8
    climate = 255 + 45 * np.cos(np.linspace(-np.pi / 2, np.pi / 2, rows))[:, None]
    maps = np.empty((math.prod(shape[:-2]), rows, columns), "float32")

    def draw(number: int) -> None:
        rng = np.random.Generator(np.random.PCG64(0).advance(number * amplitude.size))
        phase = np.exp(2j * np.pi * rng.random(amplitude.shape))
        weather = fft.irfft2(amplitude * phase, (rows, columns))
        maps[number] = climate + 6 * weather / weather.std()

    with ThreadPoolExecutor() as pool:
        list(pool.map(draw, range(len(maps))))
    return BitRound(14).encode(maps).view("float32").reshape(shape)


def write_many(path: Path) -> None:
    """200 small variables: the cost of opening, and of each read however small."""
    values = np.arange(24 * 8 * 8, dtype="float32").reshape(24, 8, 8)
    variables = {f"v{n:03}": (("time", "lat", "lon"), values + n) for n in range(200)}
    coords = {"time": np.arange(24), "lat": np.arange(8.0), "lon": np.arange(8.0)}
    xr.Dataset(variables, coords).to_zarr(path, zarr_format=3, consolidated=True)


FULL, INNER, SHARD = (128, 720, 1440), (8, 90, 90), (32, 360, 720)
FIELDS = {
    "zstd": Field(FULL, INNER, SHARD),
    "blosc": Field(FULL, INNER, SHARD, BloscCodec(cname="lz4", shuffle="shuffle")),
    "packed": Field(
        FULL, INNER, SHARD, BloscCodec(cname="zstd", clevel=3, shuffle="shuffle"), packed=True
    ),
    "gzip": Field((64, 720, 1440), INNER, SHARD, GzipCodec(level=1)),
    "small": Field((32, 720, 1440), (8, 12, 12), SHARD),
    "v2": Field(FULL, (1, 720, 1440), None, LZ4, zarr_format=2),
}
STORES = {name: Store(name, field) for name, field in FIELDS.items()}
MANY = Store("many", write_many)
WARMUP = Store("warmup", Field((8, 90, 90), (4, 45, 45), (8, 90, 90), ZstdCodec()))
