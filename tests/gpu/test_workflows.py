"""Whole analyses: the example, a cluster, cupy-xarray, and the ways round that the docs give."""

import os
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

import xr_backend as xb
from examples import gpu_anomaly
from tests.cases import assert_same_bits
from tests.device import DEVICES
from tests.gpu.conftest import open_field
from xr_backend import tally
from xr_backend.memory.cuda import device_count


@pytest.fixture(scope="module")
def climate(tmp_path_factory):
    """The example's store, and its field as zarr-python reads it."""
    path = tmp_path_factory.mktemp("climate") / "store"
    gpu_anomaly.make_up(path)
    return path, xr.load_dataset(path, engine="zarr", consolidated=False).t2m


def assert_is_the_analysis(result, field):
    weights, months = np.cos(np.deg2rad(field.lat)), field.groupby("time.month")
    expected = {
        "climatology": months.mean(),
        "anomaly": (months - months.mean()).drop_vars("month"),
    }
    means = xr.Dataset(expected).weighted(weights).mean(["lat", "lon"])
    xr.testing.assert_allclose(result, means, rtol=0, atol=1e-9)


def test_the_example_downloads_only_its_result(cupy, emulator, climate):
    path, field = climate
    result = gpu_anomaly.analyse(open_field(path, chunks={})).compute()
    assert all(isinstance(each.data, cupy.ndarray) for each in result.values())
    assert emulator.counters().device_to_host_bytes == 0
    result = xb.to_host(result)
    seen = emulator.counters()
    assert (seen.device_to_host_copies, seen.device_to_host_bytes) == (2, 8 * (12 + 48))
    assert seen.host_to_device_bytes <= 1.05 * 2 * (2 * field.size)  # int16, in two passes
    assert_is_the_analysis(result, field)


def test_the_example_prints_its_trend(cupy, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["gpu_anomaly.py"])
    gpu_anomaly.main()
    printed = capsys.readouterr().out
    assert "Anomaly in 2001: -0.4" in printed
    assert "Anomaly in 2004: +0.4" in printed
    assert printed.endswith(" 2 downloads\n")


def report(dask_worker):
    return {
        "visible": os.environ["CUDA_VISIBLE_DEVICES"],
        "devices": device_count(),
        "uploads": tally.snapshot()[1]["uploads"],
        "received": dask_worker.state.transfer_incoming_count_total,
    }


@pytest.mark.gpu(devices=2)
@pytest.mark.filterwarnings("ignore:The specified chunks separate")
def test_two_workers_on_two_devices_compute_the_example(climate, tmp_path):
    from distributed import Client, Nanny, Scheduler, SpecCluster

    path, field = climate
    local = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options = {**local, "nthreads": 2, "local_directory": tmp_path, "preload": ["tests.device"]}
    devices = os.environ.get("CUDA_VISIBLE_DEVICES", "0,1").split(",")[:2]
    workers = {
        device: {"cls": Nanny, "options": {**options, "env": {"CUDA_VISIBLE_DEVICES": device}}}
        for device in devices
    }
    with (
        SpecCluster(workers, {"cls": Scheduler, "options": local}) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        client.wait_for_workers(2)
        months = field.time.dt.month.values <= 2  # the emulator is slow
        analysis = gpu_anomaly.analyse(open_field(path, chunks={})[months])
        assert_is_the_analysis(xb.to_host(analysis.compute(scheduler=client)), field[months])
        blocks = open_field(path, chunks={"time": 6}, decompress="device").compute(scheduler=client)
        xr.testing.assert_identical(xb.to_host(blocks), field)
        reports = list(client.run(report).values())
    assert sorted(each["visible"] for each in reports) == sorted(devices)
    assert all(each["devices"] == 1 and each["uploads"] for each in reports)
    assert any(each["received"] for each in reports)


@pytest.mark.parametrize("chunks", [None, {}], ids=["lazy", "dask"])
def test_cupy_xarrays_accessor(cupy, packed, chunks):
    import cupy_xarray  # noqa: F401

    path, expected = packed
    on_device = open_field(path, chunks=chunks).to_dataset()
    assert on_device.cupy.is_cupy
    assert_same_bits(on_device.cupy.as_numpy().t2m.values, expected)
    on_host = open_field(path, chunks=chunks, prototype="numpy").to_dataset()
    assert not on_host.cupy.is_cupy
    assert_same_bits(on_host.cupy.as_cupy().t2m.compute().data.get(), expected)


def without_flox(a, put):
    with xr.set_options(use_flox=False):
        return a.resample(time="YS").mean()


def weighted_by_hand(a, put):
    w = put(np.cos(np.deg2rad(a.lat)).chunk())
    return (a * w).sum("lat") / (a.notnull() * w).sum("lat")


# Each row of the table in docs/gpu.md: what fails, and the way round it.
WAYS_ROUND = {
    "flox": (lambda a: a.resample(time="YS").mean(), without_flox),
    "fillna": (lambda a: a.fillna(0), lambda a, put: a.fillna(np.float32(0))),
    "host operand": (lambda a: a * a.lat, lambda a, put: a * put(a.lat.chunk())),
    "host mask": (lambda a: a.where(a.lat > 0), lambda a, put: a.where(put((a.lat > 0).chunk()))),
    "weighted": (lambda a: a.weighted(np.cos(np.deg2rad(a.lat))).mean("lat"), weighted_by_hand),
    "rolling": (
        lambda a: a.rolling(time=3).mean(),
        lambda a, put: a.rolling(time=3).construct("w").mean("w", skipna=False),
    ),
    "zeros_like": (lambda a: a + xr.zeros_like(a), lambda a, put: a + 0),
}


@pytest.mark.parametrize("name", WAYS_ROUND)
def test_the_documented_ways_round(cupy, climate, name):
    (usual, way_round), (path, field) = WAYS_ROUND[name], climate
    result = way_round(open_field(path, chunks={}), xb.to_device).compute()
    assert isinstance(result.data, cupy.ndarray)
    xr.testing.assert_allclose(xb.to_host(result), usual(field))


@pytest.mark.filterwarnings("ignore")
def test_the_gpu_benchmark_runs_every_reader(cupy, packed, capsys):
    from benchmarks import gpu

    table = gpu.compare({"packed": packed[0]}, repeats=1)
    assert list(table) == ["load-packed", "mean-packed"]
    # On a real GPU zarr-python may want packages that only the benchmark's user has.
    readers = [name for name in gpu.READERS if DEVICES.emulated or "buffers" not in name]
    cells = [row[name] for row in table.values() for name in readers]
    assert set(map(type, cells)) == {float}, capsys.readouterr().out


@pytest.mark.skipif(DEVICES.count and not DEVICES.emulated, reason="there is a GPU")
@pytest.mark.parametrize(
    "command", [["-m", "benchmarks.gpu"], ["ci/env.py", "--gpu", "test", "pytest"]], ids=str
)
def test_without_a_gpu_the_gpu_commands_say_so(pytestconfig, command):
    run = subprocess.run(
        [sys.executable, *command], cwd=pytestconfig.rootpath, capture_output=True, text=True
    )
    assert run.returncode == 1
    assert run.stderr.startswith("There is no ")
    assert "GPU" in run.stderr
