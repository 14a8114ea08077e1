"""examples/gpu_anomaly.py on the demo's model output, against NumPy on other readers' values."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

import xr_backend as xb
from examples import gpu_anomaly

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("error:.* ran on the host")]


def area_means(source, engine):
    """That of each year. The model has one step a year."""
    field = xr.load_dataset(source, engine=engine).air_temperature
    weights = np.cos(np.deg2rad(field.latitude.values.astype(float)))
    return np.average(field.values.mean(2, float), 1, weights)


@pytest.fixture(scope="module")
def model():
    """The file, and its area means."""
    for package in ("iris_sample_data", "matplotlib", "netCDF4"):
        pytest.importorskip(package)
    from examples import demo

    return demo.SOURCE, area_means(demo.SOURCE, "netcdf4")


@pytest.fixture(scope="module")
def packed_model(model, tmp_path_factory):
    """The same for the demo's store, which unpacks to float64."""
    from examples import demo

    demo.prepare(store := tmp_path_factory.mktemp("model") / "model.zarr")
    return store, area_means(store, "zarr")


@pytest.mark.parametrize("where", ["threads", "cluster"])
@pytest.mark.parametrize(("source", "atol"), [("packed_model", 1e-9), ("model", 1e-4)])
def test_the_analysis_gives_numpys_result(cupy, request, source, atol, where):
    """The file is float32, and so are the climatology and anomaly that are averaged."""
    store, means = request.getfixturevalue(source)
    scheduler = request.getfixturevalue("client") if where == "cluster" else where
    field = xr.open_dataset(store, engine="xr_backend", chunks={}, prototype="cupy").air_temperature
    result = gpu_anomaly.analyse(field).compute(scheduler=scheduler)
    assert all(isinstance(each.data, cupy.ndarray) for each in result.values())
    result = xb.to_host(result)
    np.testing.assert_allclose(result.climatology, [means.mean()], rtol=0, atol=atol)
    np.testing.assert_allclose(result.anomaly, means - means.mean(), rtol=0, atol=atol)


@pytest.mark.parametrize("arguments", [[], ["--workers", "2"]], ids=["threads", "cluster"])
def test_the_script_prints_it(model, pytestconfig, tmp_path, arguments):
    (tmp_path / "sitecustomize.py").write_text("import tests.device")  # in its workers too
    paths = [tmp_path, pytestconfig.rootpath, os.environ.get("PYTHONPATH", tmp_path)]
    done = subprocess.run(
        [sys.executable, pytestconfig.rootpath / "examples" / "gpu_anomaly.py", *arguments],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "on the host" not in done.stderr
    printed = [*map(float, re.findall(r"Anomaly in the \d+s: (\S+)", done.stdout))]
    means = model[1].reshape(-1, 10).mean(1)
    assert printed == pytest.approx(means - means.mean(), abs=0.0051)
    assert arguments or done.stdout.endswith(" 2 downloads\n")
