"""Whole analyses: the example, a cluster, cupy-xarray and the benchmark."""

import json
import os
import subprocess
import sys
import warnings
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

import xr_backend as xb
from examples import gpu_anomaly
from tests.cases import assert_same_bits
from tests.device import DEVICES, has_nvcomp
from tests.gpu.conftest import PACKING, open_field
from xr_backend.memory.cuda import device_count
from xr_backend.runtime import tally


@pytest.fixture(scope="module")
def climate(tmp_path_factory):
    """Four years of packed monthly maps with a gap, and the field as zarr-python reads it."""
    path = tmp_path_factory.mktemp("climate") / "store"
    time = xr.date_range("2001-01-01", periods=48, freq="MS")
    coords = {"time": time, "lat": np.linspace(-87.5, 87.5, 36), "lon": np.arange(0, 360, 5.0)}
    values = np.random.default_rng(0).normal(280, 10, (48, 36, 72))
    values[:, 20:26, 10:30] = np.nan
    encoding = {"t2m": {"chunks": (6, 18, 36), "shards": (24, 36, 72), **PACKING}}
    xb.to_zarr(xr.Dataset({"t2m": (tuple(coords), values)}, coords), path, encoding=encoding)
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


def report(dask_worker):
    return {
        "visible": os.environ["CUDA_VISIBLE_DEVICES"],
        "devices": device_count(),
        "uploads": tally.snapshot()[1]["uploads"],
        "received": dask_worker.state.transfer_incoming_count_total,
    }


@pytest.mark.gpu(devices=2, nvcomp=True)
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


@pytest.fixture
def benchmark_run(cupy, tmp_path, monkeypatch):
    """Runs the GPU benchmark in miniature, and gives its exit status and its figures."""
    from benchmarks.gpu.__main__ import main

    def run(*arguments):
        places = ["--data", str(tmp_path), "--json", str(tmp_path / "gpu.json")]
        monkeypatch.setattr(sys, "argv", ["gpu", "--repeats", "1", *places, *arguments])
        with warnings.catch_warnings(action="ignore"):
            return main(emulated=True), json.loads((tmp_path / "gpu.json").read_text())

    return run


def test_the_gpu_benchmark_runs_every_reader(benchmark_run, capsys):
    status, report = benchmark_run("--only", "zstd", "packed", "netcdf")
    assert status == 0, capsys.readouterr().out
    for name, store in report["stores"].items():
        assert list(store["work"]) == ["load", "weighted", "climatology"]
        packing = 1 if name == "zstd" else 4
        assert store["limit_gib_per_s"]["host"] == pytest.approx(report["bus_gib_per_s"] * packing)
        wanted = {"host", "numpy", "as_cupy"}
        wanted |= {"device"} if has_nvcomp() else set()
        # On a real GPU zarr-python may want packages that only the benchmark's user has.
        wanted |= {"zarr buffers"} if DEVICES.emulated and name != "netcdf" else set()
        for row in store["work"].values():
            assert wanted <= {reader for reader, cell in row.items() if "gib_per_s" in cell}, row


@pytest.mark.gpu(nvcomp=True)
def test_the_gpu_benchmark_has_chunks_of_each_size(benchmark_run):
    from benchmarks.gpu.cases import CASES

    for kind in ("v2", "zstd", "netcdf"):
        fields = [case.field for name, case in CASES.items() if name.startswith(f"{kind}-")]
        assert [4 * np.prod(field.chunks) for field in fields] == [2**n for n in range(16, 25, 2)]
    status, report = benchmark_run("--only", "v2-64k", "zstd-1m", "netcdf-16m")
    assert status == 0
    for store in report["stores"].values():
        (row,) = store["work"].values()
        assert {name for name in row if "gib_per_s" in row[name]} == {"host", "device", "numpy"}


def test_the_gpu_benchmark_notices_a_wrong_result(benchmark_run, monkeypatch):
    from benchmarks.gpu.readers import READERS

    wrong = READERS["host"].work | {"weighted": lambda field: field.mean(["lat", "lon"])}
    monkeypatch.setitem(READERS, "host", replace(READERS["host"], work=wrong))
    status, report = benchmark_run("--only", "v2")
    assert status == 1
    assert report["stores"]["v2"]["work"]["weighted"]["host"] == {"error": "its values differ"}


def test_the_gpu_benchmark_starts_nothing_once_its_time_is_up(benchmark_run):
    assert benchmark_run("--only", "v2", "--minutes", "0")[1]["stores"] == {"v2": None}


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
