"""The demo, run as a user runs it, against plain NumPy on the original netCDF file."""

import os
import re
import subprocess
import sys
from pathlib import Path

import iris_sample_data
import matplotlib.image
import numpy as np
import pytest
import xarray as xr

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
    red, _, blue = matplotlib.image.imread(picture)[..., :3].T
    assert (red > blue + 0.1).mean() > 0.4  # the map's warm colours fill much of the picture
