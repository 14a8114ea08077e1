"""examples/regions.py, against plain NumPy on the original netCDF file."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_it_prints_each_regions_warming_and_draws_it(tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr("sys.argv", ["regions.py", "--picture", str(tmp_path / "plot.png")])
    boxes = runpy.run_path(str(EXAMPLES / "regions.py"), run_name="__main__")["BOXES"]
    printed = dict(re.findall(r"  (\w[\w ]*?) +(\S+) °C", capsys.readouterr().out))

    from demo import SOURCE

    with xr.open_dataset(SOURCE) as ds:
        values, years = ds.air_temperature.values.astype("f8"), ds.time.dt.year.values
        lat, lon = ds.latitude.values, ds.longitude.values - 360
    warming = values[years >= 2070].mean(0) - values[(years >= 1961) & (years <= 1990)].mean(0)
    assert list(printed) == list(boxes)
    for name, (south, north, west, east) in boxes.items():
        rows, columns = (lat >= south) & (lat <= north), (lon >= west) & (lon <= east)
        weights = np.cos(np.deg2rad(lat[rows]))
        expected = np.average(warming[rows][:, columns].mean(1), weights=weights)
        assert float(printed[name]) == pytest.approx(expected, abs=0.007)
    imread = pytest.importorskip("matplotlib.image").imread
    red, _, blue = imread(tmp_path / "plot.png")[..., :3].T
    assert (red > blue + 0.2).mean() > 0.01
