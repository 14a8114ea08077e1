"""A store in a folder or on the S3 server, which we write and zarr-python reads."""

import warnings
from dataclasses import dataclass
from typing import Any

import pytest
import xarray as xr

import xr_backend as xb
from xr_backend.runtime.options import Options
from xr_backend.stores.resolve import open_store


@dataclass
class Place:
    store: Any
    options: dict

    def write(self, obj, **keywords):
        return xb.to_zarr(obj, self.store, **keywords, **self.options)

    def open(self, name):
        return xb.open_array(self.store, name, mode="r+", **self.options)

    def read(self, consolidated=True):
        options = self.options.get("storage_options")
        fresh = options and {"storage_options": options | {"use_listings_cache": False}}
        with warnings.catch_warnings(action="ignore"):
            return xr.load_dataset(
                self.store, engine="zarr", consolidated=consolidated, **fresh or {}
            )

    def opened(self):
        return open_store(self.store, Options(), self.options.get("storage_options"), writable=True)

    def keys(self):
        return set(self.opened().keys())


@pytest.fixture(params=["folder", "s3"])
def place(request, tmp_path):
    if request.param == "folder":
        return Place(tmp_path / "s", {})
    bucket = request.getfixturevalue("s3")
    return Place(f"{bucket.url}/s", {"storage_options": bucket.options})
