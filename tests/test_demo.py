"""Examples, run as a user runs them. The demo is held to plain NumPy on the original file."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

iris_sample_data = pytest.importorskip("iris_sample_data")
imread = pytest.importorskip("matplotlib.image").imread

ROOT = Path(__file__).parent.parent
WITH_DEVICE = "import tests.device, runpy; runpy.run_path('examples/demo.py', run_name='__main__')"


def expected_figures():
    with xr.open_dataset(Path(iris_sample_data.path, "A1B_north_america.nc")) as ds:
        values, years = ds.air_temperature.values.astype("float64"), ds.time.dt.year.values
        weights = np.cos(np.deg2rad(ds.latitude.values))
    warming = values[years >= 2070].mean(0) - values[(years >= 1961) & (years <= 1990)].mean(0)
    return [np.average(warming.mean(1), weights=weights), warming.min(), warming.max()]


@pytest.mark.parametrize(
    ("start", "environment", "used"),
    [
        pytest.param(["examples/demo.py"], {"CUDA_VISIBLE_DEVICES": ""}, "CPU", id="numpy"),
        pytest.param(["-c", WITH_DEVICE], {}, "GPU", id="cupy", marks=pytest.mark.gpu),
    ],
)
def test_demo_prints_the_warming_and_draws_it(tmp_path, start, environment, used):
    picture = tmp_path / "maps" / "warming.png"
    done = subprocess.run(
        [sys.executable, *start, "--picture", picture],
        cwd=ROOT,
        env=os.environ | environment | {"PYTHONUTF8": "1"},
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stderr
    assert "xr_backend" not in done.stderr  # no warning of ours greets a new user
    assert "100% Completed" in done.stdout
    assert f"Computed on the {used}" in done.stdout
    figures = re.search(r"Mean warming: (\S+) °C \(from (\S+) to (\S+) ", done.stdout).groups()
    # Printing rounds by up to 0.005, and packing moves each value by up to 0.001.
    assert list(map(float, figures)) == pytest.approx(expected_figures(), abs=0.007)
    red, _, blue = imread(picture)[..., :3].T
    assert (red > blue + 0.1).mean() > 0.4  # the map's warm colours fill much of the picture


def run_without(packages, example, cwd):
    program = (
        f"import runpy, sys; sys.modules.update(dict.fromkeys({packages})); "
        f"sys.path.insert(0, {str(ROOT / 'examples')!r}); "
        f"runpy.run_module({example!r}, run_name='__main__')"
    )
    command = [sys.executable, "-c", program]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


def test_the_sample_store_needs_no_extras_and_replaces_nothing(tmp_path):
    extras = ["zarr", "cftime", "distributed", "matplotlib", "netCDF4", "h5netcdf"]
    done = run_without(extras, "sample_store", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    t2m = xr.load_dataset(tmp_path / "era.zarr", engine="xr_backend").t2m
    assert t2m.dims == ("time", "lat", "lon")
    assert 220 < t2m.min() < t2m.max() < 320
    assert "exists already" in run_without(extras, "sample_store", cwd=tmp_path).stderr
    assert not run_without(["netCDF4"], "sample_store", cwd=tmp_path / "era.zarr").returncode
    xr.testing.assert_equal(
        xr.open_dataset(tmp_path / "era.zarr/era.nc", engine="xr_backend").t2m, t2m
    )


@pytest.mark.parametrize(
    ("example", "package"),
    [("demo", "netCDF4"), ("regions", "matplotlib"), ("cluster_climatology", "distributed")],
)
def test_an_example_says_what_to_install(tmp_path, example, package):
    done = run_without([package], example, cwd=tmp_path)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1
    assert package in line.partition("pip install")[2]
