"""Read each store in a folder with at most 1 GB of memory, and print how that ended."""

import json
import resource
import sys
from pathlib import Path

import dask.array
import xarray as xr

import xr_backend as xb
from xr_backend.errors import XrBackendError


def verify(path):
    report = xb.verify(path)
    for finding in report.damaged + report.unsupported:
        raise XrBackendError(finding.reason)


WAYS = {
    "dask": lambda path: xb.open_zarr(path, consolidated=False).v[:1].compute(),
    "eager": lambda path: (
        xr.open_dataset(path, engine="xr_backend", consolidated=False).v[:1].load()
    ),
    "verify": verify,
}


def outcome(way, path):
    try:
        way(path)
    except Exception as error:
        return isinstance(error, XrBackendError), repr(error)
    return False, "It was read."


if __name__ == "__main__":
    dask.config.set(scheduler="synchronous")
    resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9))
    stores = sorted(Path(sys.argv[1]).iterdir())
    json.dump({p.name: {n: outcome(way, p) for n, way in WAYS.items()} for p in stores}, sys.stdout)
