import json
import os
import shutil
import sys
from itertools import product

import numpy as np
import pytest

import xr_backend as xb
from tests import cases
from xr_backend.cli.bench import command, page_cache, timing
from xr_backend.cli.bench.subject import STEPS, Subject, lazy_result
from xr_backend.cli.main import main
from xr_backend.kernels import native
from xr_backend.runtime.options import Options

pytestmark = pytest.mark.filterwarnings("ignore:.*refuses io='direct'")
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
QUICK = ["--on", "inline", "--workloads", "masked-sum", "--io", "buffered"]


@pytest.fixture(scope="module")
def climate(tmp_path_factory):
    """120 days in 4 x 2 shards."""
    path = tmp_path_factory.mktemp("bench") / "store"
    return path, cases.write_climate(path, days=120, chunks=(8, 16, 12), shards=(32, 16, 12)).t2m


@pytest.fixture
def evicts(monkeypatch):
    """Stands for a file system that evicts, and notes what it is asked to."""
    asked = []
    monkeypatch.setattr(page_cache, "evict", lambda paths: asked.extend(paths) or True)
    return asked


def bench(capsys, *words):
    assert main(["bench", "--repeats", "1", *map(str, words)]) == 0
    out = capsys.readouterr().out
    return json.loads(out) if "--json" in words else out


def ways(report):
    return {(run["reader"], run["io"], run["on"]) for run in report["runs"]}


def test_every_combination_beside_the_ceiling_and_zarr(climate, capsys, evicts):
    report = bench(capsys, climate[0], "--on", "inline", "--json")
    assert (report["variable"], report["shape"]) == ("t2m", [120, 16, 24])
    assert report["kernels"] == native.describe(Options.resolve())
    runs = {(r["workload"], r["cache"], r["reader"], r["io"]): r for r in report["runs"]}
    ours = [("xr_backend", io) for io in ("buffered", "mmap", "direct")]
    readers = [("ceiling", None), *ours, ("zarr", None)]
    assert list(runs) == [(w, c, *r) for w, c, r in product(STEPS, ["cold", "warm"], readers)]
    for (workload, cache, *_), run in runs.items():
        for ratio, reader in (("of_ceiling", "ceiling"), ("over_zarr", "zarr")):
            assert run[ratio] == runs[workload, cache, reader, None]["seconds"] / run["seconds"]
        assert run["bytes"] == climate[1][:: STEPS[workload]].nbytes
    assert set(evicts) == {str(path) for path in (climate[0] / "t2m/c").glob("*/*/*")}


@pytest.mark.parametrize(("workload", "chunks"), [*zip(STEPS, [30, 30, 24, 4], strict=True)])
def test_a_run_does_its_work(climate, workload, chunks):
    subject = Subject.find(str(climate[0]), None, 10**9)
    way = timing.Way("xr_backend", "mmap", "inline")
    with xb.counters() as counted:
        timing.measure(subject, workload, way, "warm", None)
    with xb.counters() as opening:
        subject.open("xr_backend", dask=False)
    assert counted.chunks_decoded - opening.chunks_decoded == chunks
    assert len(subject.files(workload)) == min(8, chunks)
    results = [lazy_result(subject.open(e, dask=True), workload, e) for e in ("xr_backend", "zarr")]
    np.testing.assert_allclose(*results, rtol=1e-5)


def test_on_a_cluster_with_a_table_and_a_plot(climate, capsys, tmp_path, evicts):
    words = "--on", "cluster", "--workloads", "masked-sum", "every-100th", "--io", "mmap"
    out = bench(capsys, climate[0], *words, "--plot", tmp_path / "plot.png")
    for name in ("ceiling", "xr_backend cluster mmap", "zarr cluster"):
        assert sum(f" {name}" in line for line in out.splitlines() if "." in line) == 4
    imread = pytest.importorskip("matplotlib.image").imread
    red, _, blue = imread(tmp_path / "plot.png")[..., :3].T
    assert (blue > red + 0.3).any()
    assert (red > blue + 0.3).any()


def test_on_the_device(climate, capsys, cupy):
    with xb.counters() as counted:
        report = bench(capsys, climate[0], "--on", "gpu", "--io", "buffered", "--json")
    assert ways(report) == {("ceiling", None, None), ("xr_backend", "buffered", "gpu")}
    assert counted.uploads >= len(STEPS)


def test_what_is_not_there_is_left_out_with_a_note(climate, capsys, monkeypatch):
    monkeypatch.setattr(command, "find_spec", lambda name: None)
    monkeypatch.setattr(command, "device_count", lambda: 0)
    monkeypatch.setattr(page_cache, "evict", lambda paths: False)
    report = bench(capsys, climate[0], "--io", "buffered", "--json")
    assert ways(report) == {("ceiling", None, None), ("xr_backend", "buffered", "inline")}
    assert {run["cache"] for run in report["runs"]} == {"warm"}
    for words in ("zarr-python", "cluster", "GPU", "no cold runs"):
        assert words in " ".join(report["notes"])
    assert main(["bench", str(climate[0]), "--on", "gpu"]) == 2
    monkeypatch.setattr("xr_backend.cli.bench.report.find_spec", lambda name: None)
    assert main(["bench", str(climate[0]), "--plot", "plot.png"]) == 2


def test_a_run_that_was_not_cold_is_marked(climate, capsys, monkeypatch):
    answers = iter([True, True, False])
    monkeypatch.setattr(page_cache, "evict", lambda paths: next(answers))
    out = bench(capsys, climate[0], *QUICK, "--engines", "xr_backend")
    assert [line.split()[1] for line in out.splitlines() if "cold*" in line] == ["xr_backend"]


def test_a_store_that_is_no_folder(climate, capsys, tmp_path):
    archive = shutil.make_archive(tmp_path / "store", "zip", climate[0])
    report = bench(capsys, archive, *QUICK, "--engines", "xr_backend", "--json")
    assert ways(report) == {("xr_backend", None, "inline")}


def test_max_bytes_takes_whole_shards(climate):
    frame = 16 * 24 * 4
    sizes = {1: 1, 5 * frame: 5, 70 * frame: 64, 120 * frame: 120}
    assert {size: Subject.find(str(climate[0]), "t2m", size).frames for size in sizes} == sizes


@pytest.mark.parametrize(
    "words",
    [["--variable", "nothing"], ["--variable", "lat"], ["--repeats", "0"], ["--plot", "a.xyz"]],
)
def test_bad_input(climate, capsys, words):
    assert main(["bench", str(climate[0]), *words]) == 2
    assert capsys.readouterr().err.startswith("error:")


@linux
def test_eviction_takes_only_the_named_files(tmp_path):
    ours, theirs = paths = [str(tmp_path / name) for name in "ab"]
    for path in paths:
        with open(path, "wb") as file:
            file.write(os.urandom(2**20))
    (tmp_path / "empty").touch()
    assert page_cache.cached_share(paths) == 1
    if not page_cache.evict([ours, str(tmp_path / "empty")]):
        pytest.skip("this file system keeps its files in memory")
    assert (page_cache.cached_share([ours]), page_cache.cached_share([theirs])) == (0, 1)
    page_cache.read_through([ours])
    assert page_cache.cached_share([ours]) == 1
