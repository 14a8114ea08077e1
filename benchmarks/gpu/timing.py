"""Time and check each reader on one store, and measure the bus that limits them."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from xr_backend.memory.cuda import load_cupy
from xr_backend.read.cuda import nvcomp

from .cases import Case
from .readers import AS_USUAL, READERS, Reader, engine_of

GIB = 2**30
PATIENCE = 10  # seconds of repeats after which a reader gets no more


def bus_rate(nbytes: int) -> float:
    """Bytes a second from pinned memory to the device, at best."""
    cupy = load_cupy()
    source, target = cupy.cuda.alloc_pinned_memory(nbytes), cupy.empty(nbytes, np.uint8)
    seconds = []
    for _ in range(6):
        start = time.perf_counter()
        target.data.copy_from_host_async(source.ptr, nbytes)
        target.device.synchronize()
        seconds.append(time.perf_counter() - start)
    return nbytes / min(seconds)


def time_store(
    case: Case, store: Path, bus: float, repeats: int, deadline: float
) -> dict[str, Any]:
    """Its sizes, its limits, and a cell for each work and reader."""
    field = xr.load_dataset(store, engine=engine_of(store)).t2m
    files = [store] if case.is_netcdf else (store / "t2m").rglob("*")
    sizes = {
        "decoded": field.nbytes,
        "uncompressed": field.size * field.encoding["dtype"].itemsize,
        "stored": sum(path.stat().st_size for path in files if path.is_file()),
    }
    crossing = {"host": sizes["uncompressed"], "device": sizes["stored"]}
    limits = {name: bus * field.nbytes / size / GIB for name, size in crossing.items()}
    rows: dict[str, dict[str, Any]] = {}
    for work, analysis in list(AS_USUAL.items())[: 1 if case.only_loads else None]:
        with xr.set_options(use_flox=False):
            expected = analysis(field if work == "load" else field.astype(float))
        row = rows[work] = {}
        for name, reader in READERS.items():
            if reader.needs_nvcomp and not nvcomp.is_installed():
                row[name] = {"skipped": "nvCOMP is not installed"}
            elif case.only_loads and not reader.is_ours:
                row[name] = {"skipped": "only the size of chunks varies"}
            elif case.is_netcdf and reader.needs_zarr:
                row[name] = {"skipped": "the store is not Zarr"}
            elif time.monotonic() > deadline:
                row[name] = {"skipped": "the time was up"}
            else:
                row[name] = time_cell(reader, work, store, expected, repeats)
            if "seconds" in row[name]:
                row[name]["gib_per_s"] = field.nbytes / row[name]["seconds"] / GIB
    return {"bytes": sizes, "limit_gib_per_s": limits, "work": rows}


def time_cell(
    reader: Reader, work: str, store: Path, expected: xr.DataArray, repeats: int
) -> dict[str, Any]:
    """The best time, or else what went wrong."""
    cupy, seconds = load_cupy(), []
    try:
        wanted = cupy.asarray(expected.values)
        while len(seconds) <= repeats and sum(seconds[1:]) < PATIENCE:
            start = time.perf_counter()
            with reader.open(store) as field:
                result = reader.work[work](field).compute()
            cupy.cuda.Device().synchronize()
            seconds.append(time.perf_counter() - start)
            if isinstance(result.data, cupy.ndarray) != reader.on_device:
                return {"error": "its result is not where it should be"}
            values = cupy.asarray(result.transpose(*expected.dims).data)
            if values.shape != wanted.shape or not cupy.allclose(values, wanted, 1e-5, 0, True):
                return {"error": "its values differ"}
            del result, values
    except Exception as error:
        return {"error": f"{type(error).__name__}: {error}".splitlines()[0]}
    finally:
        cupy.get_default_memory_pool().free_all_blocks()
    return {"seconds": min(seconds[1:])}
