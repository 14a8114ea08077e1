"""Real files and seeded random ones read as they do with `engine="netcdf4"`."""

import os
from pathlib import Path

import dask
import iris_sample_data
import pytest

from tests.netcdf import writers
from tests.netcdf.oracle import assert_reads_as_netcdf4

SAMPLES = sorted(Path(iris_sample_data.path).rglob("*.nc"))
SEEDS = range(int(os.environ.get("XR_BACKEND_SEEDS", "16")))


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.name)
def test_samples_of_iris(path):
    assert_reads_as_netcdf4(path)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("write", [writers.by_netcdf4, writers.by_h5netcdf, writers.by_h5py])
def test_random_files(tmp_path, write, seed):
    write(path := tmp_path / "random", seed)
    settings = (
        {"kernels": "numpy"} if seed % 5 == 4 else {"io": ("buffered", "mmap")[seed % 5 == 3]}
    )
    with dask.config.set(xr_backend=settings):
        assert_reads_as_netcdf4(path, seed, mask_and_scale=seed % 3 > 0)
