"""Each recipe of docs/recipes.md runs as a script of its own, and is held to NumPy's answer."""

import os
import pickle
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

ROOT = Path(__file__).parent.parent
PAGE = (ROOT / "docs" / "recipes.md").read_text("utf-8")
RECIPES = dict(section.split("\n", 1) for section in PAGE.split("\n## ")[1:])

# What the tests' environment has, and a new user's does not.
ABSENT = ["aiohttp", "cftime", "flox", "jax", "matplotlib", "netCDF4", "s3fs", "scipy", "zarr"]
EXTRAS = {"netcdf": ["h5netcdf", "h5py"], "distributed": ["distributed"], "cuda13": ["cupy"]}

DAYS = np.arange("2020-01-01", "2021-01-01", dtype="datetime64[D]")
MONTHS = DAYS.astype("datetime64[M]").astype(int) % 12
LAT, LON = np.arange(-89, 90, 2), np.arange(0, 360, 2)


def block(title, language):
    (code,) = re.findall(rf"```{language}\n(.*?)```", RECIPES[title], re.DOTALL)
    return code


def run_as_user(script, folder, instructions):
    """Run a script with only the extras that `instructions` installs. Workers lack the rest too."""
    unnamed = [names for extra, names in EXTRAS.items() if f'".[{extra}]"' not in instructions]
    hidden = ABSENT + [name for names in unnamed for name in names]
    site = folder / "site"
    site.mkdir(exist_ok=True)
    (site / "sitecustomize.py").write_text(
        f"import sys; sys.modules.update(dict.fromkeys({hidden}))"
    )
    paths = filter(None, [str(site), str(ROOT), os.environ.get("PYTHONPATH")])
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    done = subprocess.run(
        [sys.executable, script], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert not re.search(r"xr_backend/|recipe\.py", done.stderr)  # no warning greets a new user


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    run_as_user(ROOT / "examples" / "sample_store.py", folder, PAGE.partition("\n## ")[0])
    return folder


@pytest.fixture(scope="module")
def t2m(samples):
    packed = zarr.open_array(samples / "era.zarr" / "t2m", mode="r")
    return packed[:] * packed.attrs["scale_factor"] + packed.attrs["add_offset"]


@pytest.fixture
def run(samples, tmp_path):
    """Run a recipe beside the samples, and return the value of `result` at its end."""
    for name in "era.zarr", "archive.zarr", "monthly":
        (tmp_path / name).symlink_to(samples / name)

    def run(title, result="None", edit=lambda code: code):
        save = f"import pathlib, pickle; pathlib.Path('result').write_bytes(pickle.dumps({result}))"
        code = f"{edit(block(title, 'python'))}\nif __name__ == '__main__':\n    {save}\n"
        (tmp_path / "recipe.py").write_text(code, "utf-8")
        run_as_user("recipe.py", tmp_path, RECIPES[title])
        return pickle.loads((tmp_path / "result").read_bytes())

    return run


def test_every_recipe_is_tested():
    source = Path(__file__).read_text("utf-8")
    assert [title for title in RECIPES if f'"{title}"' not in source] == []


def test_stations(run, samples):
    title = "Station series from an archive on the web"
    _, *arguments = shlex.split(block(title, "sh").replace("8000", "0"))  # any free port
    with (
        (samples / "requests.log").open("w") as log,
        subprocess.Popen(
            [sys.executable, "-u", *arguments], cwd=samples, stdout=subprocess.PIPE, stderr=log
        ) as server,
    ):
        try:
            port = re.search(r"127\.0\.0\.1 port (\d+)", server.stdout.readline().decode())[1]
            table = run(title, "table", lambda code: code.replace(":8000", f":{port}"))
        finally:
            server.terminate()

    stored = zarr.open_consolidated(samples / "archive.zarr", mode="r", zarr_format=2)["t2m"]
    assert (stored.chunks, stored.compressors[0].codec_id) == ((1, 90, 180), "blosc")
    rows, columns = LAT.searchsorted([53, -1, -13]), LON.searchsorted([14, 36, 282])
    assert list(table) == ["Berlin", "Nairobi", "Lima"]
    assert_array_equal(table.index, DAYS[:60])
    assert_array_equal(table, stored[:60][:, rows, columns] - 273.15)
    fetched = re.findall(r"GET /t2m/(\d+)", (samples / "requests.log").read_text())
    assert sorted(map(int, fetched)) == list(range(60))


@pytest.mark.parametrize(
    ("title", "start", "on_device"),
    [
        pytest.param("A climatology and its anomaly", "", False, id="numpy"),
        pytest.param(
            "The same on a GPU", "import tests.device\n", True, id="cupy", marks=pytest.mark.gpu
        ),
    ],
)
def test_climatology(run, t2m, title, start, on_device):
    result = "(climatology.values, series.values, hasattr(series.data, 'get'))"
    climatology, series, is_cupy = run(title, result, lambda code: start + code)
    expected = np.stack([t2m[month == MONTHS].mean(0) for month in range(12)])
    zonal = (t2m - expected[MONTHS]).mean(2)
    assert is_cupy == on_device
    assert_allclose(climatology, expected, rtol=1e-12)
    assert_allclose(series, np.average(zonal, 1, np.cos(np.deg2rad(LAT))), rtol=0, atol=1e-10)


def test_netcdf_folder(run, samples):
    netcdf4 = pytest.importorskip("netCDF4")
    expected = []
    for path in sorted(samples.glob("monthly/*.nc")):
        with netcdf4.Dataset(path) as file:
            expected.append(file["t2m"][:, (LAT >= 35) & (LAT <= 70), LON <= 40].max(0))
    assert len(expected) == 3
    assert_array_equal(run("A folder of NetCDF files", "highs.values"), expected)


def test_rechunking(run, tmp_path):
    run("Rechunking maps into time series")
    maps, series = (
        zarr.open_group(tmp_path / f"{n}.zarr", mode="r") for n in ("archive", "series")
    )
    assert series["t2m"].chunks == (91, 10, 10)
    assert_array_equal(series["t2m"][:], maps["t2m"][:])


def test_daily_append(run, t2m, tmp_path):
    for _ in range(2):
        run("A daily append")
    daily = zarr.open_group(tmp_path / "daily.zarr", mode="r")
    assert daily["time"].attrs["units"].startswith("seconds since 1970-01-01")
    assert_array_equal(daily["time"][:].astype("datetime64[s]"), DAYS[:2])
    assert_array_equal(daily["t2m"][:], t2m[:2])


def test_patches(run, t2m):
    corners, batch = run("Random patches for training", "(corners, batch)")
    expected = np.float32([t2m[t, y : y + 32, x : x + 32] for t, y, x in corners])
    assert batch.shape == (64, 32, 32)
    assert_array_equal(batch, expected, strict=True)


def test_cluster(run, t2m):
    assert_array_equal(run("A cluster", "frost_days.values"), (t2m < 273.15).sum(0))
