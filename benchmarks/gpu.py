"""Time reads onto a GPU, beside zarr-python's GPU buffers and cupy-xarray's as_cupy().

    make bench-gpu ARGS="--only zstd packed --json gpu.json"

A timing covers open, compute and a wait for the device, with a warm page cache. The first run,
which compiles kernels, is not timed; the best of the repeats counts. `load` brings the whole
variable to the device, and `mean` averages it over time there. Every result is checked against
zarr-python's on the host. A reader that cannot do a row is listed with its error.
Exits 1 if there is no GPU, or if xr_backend fails or differs.
"""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import xarray as xr

from xr_backend.errors import DeviceError
from xr_backend.memory.cuda import load_cupy

from .stores import STORES

Reader = Callable[[Path], AbstractContextManager[xr.DataArray]]


@contextmanager
def ours(decompress: str, store: Path) -> Iterator[xr.DataArray]:
    options = {"prototype": "cupy", "decompress": decompress}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* is decompressed on the host")
        yield xr.open_dataset(store, engine="xr_backend", chunks={}, **options).t2m


@contextmanager
def zarr_gpu_buffers(store: Path) -> Iterator[xr.DataArray]:
    """xarray would copy these blocks back to the host, so Dask is given the Zarr array itself."""
    import dask.array
    import zarr

    cupy, raw = load_cupy(), xr.open_dataset(store, engine="zarr", mask_and_scale=False).t2m
    with zarr.config.enable_gpu():
        array = zarr.open_array(store, path="t2m", mode="r")
        meta = cupy.empty((0,) * array.ndim, array.dtype)
        data = dask.array.from_array(array, array.shards or array.chunks, asarray=False, meta=meta)
        if "scale_factor" in raw.attrs:
            data = data.map_blocks(partial(_unpack, **raw.attrs), meta=meta.astype("float64"))
        yield raw.copy(data=data)


def _unpack(block, scale_factor, add_offset, _FillValue, **_):
    return load_cupy().where(block == _FillValue, np.nan, block * scale_factor + add_offset)


@contextmanager
def as_cupy(store: Path) -> Iterator[xr.DataArray]:
    import cupy_xarray  # noqa: F401 - it registers the accessor

    field = xr.open_dataset(store, engine="zarr").t2m
    blocks = field.encoding.get("shards") or field.encoding["chunks"]
    yield field.chunk(dict(zip(field.dims, blocks, strict=True))).cupy.as_cupy()


READERS: dict[str, Reader] = {
    "xr_backend": partial(ours, "host"),
    "xr_backend nvCOMP": partial(ours, "device"),
    "zarr GPU buffers": zarr_gpu_buffers,
    "zarr as_cupy()": as_cupy,
}
WORK = {"load": lambda field: field, "mean": lambda field: field.mean("time")}


def time_reader(reader: Reader, work: str, store: Path, expected: np.ndarray, repeats: int):
    """The best time in seconds, or else what went wrong."""
    cupy, seconds = load_cupy(), []
    try:
        for repeat in range(1 + repeats):
            start = time.perf_counter()
            with reader(store) as field:
                result = WORK[work](field).compute().data
            cupy.cuda.Device().synchronize()
            seconds.append(time.perf_counter() - start)
            if not isinstance(result, cupy.ndarray):
                return "its result is not on the device"
            if not repeat and not np.allclose(result.get(), expected, 1e-5, 0, equal_nan=True):
                return "its values differ"
            del result
    except Exception as error:
        return f"{type(error).__name__}: {error}".splitlines()[0]
    finally:
        cupy.get_default_memory_pool().free_all_blocks()
    return min(seconds[1:])


def compare(stores: dict[str, Path], repeats: int) -> dict[str, dict[str, float | str]]:
    """Print a line for each row as it is timed, and return them all."""
    print(f"{'seconds':<14}", *(f"{name:>18}" for name in READERS))
    table = {}
    for name, store in stores.items():
        field = xr.open_dataset(store, engine="zarr").t2m.load()
        for work in WORK:
            expected = WORK[work](field).values
            row = table[f"{work}-{name}"] = {
                label: time_reader(reader, work, store, expected, repeats)
                for label, reader in READERS.items()
            }
            cells = ("failed" if isinstance(cell, str) else f"{cell:.3f}" for cell in row.values())
            print(f"{f'{work}-{name}':<14}", *(f"{cell:>18}" for cell in cells), flush=True)
    for name, row in table.items():
        for label, cell in row.items():
            if isinstance(cell, str):
                print(f"{label} failed on {name}: {cell}")
    return table


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.gpu",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--only", nargs="+", default=list(STORES), choices=STORES, help="the stores to read")
    add("--repeats", type=int, default=3)
    stores = Path(tempfile.gettempdir(), "xr-yardstick")
    add("--data", type=Path, default=stores, help="where the stores are kept")
    add("--json", type=Path, help="write every figure here")
    args = parser.parse_args()
    if args.repeats < 1:
        parser.error("--repeats must be at least 1")
    try:
        cupy = load_cupy()
    except DeviceError as error:
        sys.exit(f"There is no usable GPU, so nothing was timed ({error.__cause__}).")

    gpu = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()
    print(f"{gpu}, CuPy {cupy.__version__}")
    print("nvCOMP decodes zstd and gzip. On other stores, that column decompresses on the host.")
    args.data.mkdir(parents=True, exist_ok=True)
    table = compare({name: STORES[name].ensure(args.data) for name in args.only}, args.repeats)
    if args.json:
        args.json.write_text(json.dumps({"gpu": gpu, "seconds": table}, indent=1) + "\n")
    ours = [cell for row in table.values() for label, cell in row.items() if "xr_backend" in label]
    return int(any(isinstance(cell, str) for cell in ours))


if __name__ == "__main__":
    sys.exit(main())
