"""Whole datasets through the engine, from real servers, under faults and beside a writer."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import dask
import numpy as np
import pytest
import xarray as xr
import zarr

import xr_backend as xb
from tests.servers import FAULTS
from tests.stores.kinds import KINDS, Maker, opened
from xr_backend.errors import StoreError
from xr_backend.stores.base import Changed

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata is currently not part")

ENCODING = {"t": {"chunks": (2, 5, 5), "shards": (4, 10, 20)}}


@pytest.fixture(scope="module")
def expected():
    values = np.random.default_rng(0).normal(size=(8, 20, 20)).astype("float32")
    coords = {"time": np.arange(8), "y": np.arange(20.0), "x": np.arange(20.0)}
    return xr.Dataset({"t": (tuple(coords), values)}, coords)


@pytest.fixture
def folder(tmp_path, expected):
    expected.to_zarr(tmp_path / "bucket/s.zarr", encoding=ENCODING)
    return tmp_path / "bucket/s.zarr"


def open_dataset(source, **keywords):
    return xr.open_dataset(source, engine="xr_backend", **keywords)


def check(source, expected, **keywords):
    point = {"time": 5, "y": 3, "x": slice(6, 9)}
    for chunks in (None, {}):
        dataset = open_dataset(source, chunks=chunks, **keywords)
        xr.testing.assert_identical(dataset.isel(point).load(), expected.isel(point))
        xr.testing.assert_identical(dataset.load(), expected)


def on_server(web, protocol):
    """The folder's URL and storage_options. To obstore, the web server is a public bucket."""
    if protocol == "http":
        return f"{web.url}/bucket/s.zarr", None
    return "s3://bucket/s.zarr", {"anon": True, "endpoint_url": web.url}


@pytest.mark.filterwarnings("ignore:.*refuses io='direct'")
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_source(request, folder, expected, kind):
    files = (path for path in folder.rglob("*") if path.is_file())
    objects = {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}
    given = getattr(Maker(objects, request.getfixturevalue), kind)()
    check(given.source, expected, storage_options=given.storage_options, io=given.io)


def test_what_xarray_wrote_to_a_memory_url(expected):
    expected.to_zarr("memory://written/by/xarray")
    check("memory://written/by/xarray", expected)


@pytest.mark.parametrize("protocol", ["http", "s3"])
def test_a_server_that_forbids_absent_keys(web, folder, expected, protocol):
    web.fault = lambda request: None if (web.root / request.path[1:]).is_file() else 403
    url, options = on_server(web, protocol)
    with dask.config.set({"xr_backend.remote.forbidden_is_missing": True}):
        check(url, expected, storage_options=options)
    check(url, expected, storage_options=options)


@pytest.mark.parametrize("ranges", ["ignored", "suffix refused"])
def test_http(web, folder, expected, ranges):
    web.ranges = ranges
    check(on_server(web, "http")[0], expected)


def test_s3_without_consolidated_metadata(s3, folder, expected):
    s3.upload(folder, "s.zarr")
    check(f"{s3.url}/s.zarr", expected, storage_options=s3.options, consolidated=False)


def test_a_dataset_written_to_s3_is_read_by_zarr_python(s3, expected):
    url = f"{s3.url}/s.zarr"
    xb.to_zarr(expected + 1, url, storage_options=s3.options)
    xb.to_zarr(expected, url, mode="w", encoding=ENCODING, storage_options=s3.options)
    xr.testing.assert_identical(xr.open_zarr(url, storage_options=s3.options).load(), expected)


def test_icechunk(tmp_path, expected):
    icechunk = pytest.importorskip("icechunk")
    repository = icechunk.Repository.create(icechunk.local_filesystem_storage(str(tmp_path / "r")))
    session = repository.writable_session("main")
    expected.to_zarr(session.store, group="g", encoding=ENCODING, consolidated=False)
    check(session, expected, group="g")
    session.commit("first")
    first = repository.readonly_session("main")

    session = repository.writable_session("main")
    opened(session, writable=True).delete("g/t/c/0/0/0")
    session.commit("second")
    holed = expected.copy(deep=True)
    holed["t"][:4, :10] = np.nan
    check(repository.readonly_session("main"), holed, group="g")
    check(first.store, expected, group="g")
    check(zarr.open_group(first.store, path="g", mode="r"), expected)
    assert not opened(first).consolidates


@pytest.mark.parametrize("protocol", ["http", "s3"])
def test_a_cluster_reads_from_a_server(web, folder, expected, client, protocol):
    url, options = on_server(web, protocol)
    dataset = open_dataset(url, chunks={}, storage_options=options)
    xr.testing.assert_identical(dataset.compute(scheduler=client), expected)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_opening_takes_two_requests_and_the_coordinates_side_by_side(web, expected, zarr_format):
    encoding = {"time": {"chunks": (4,)}}
    expected.to_zarr(web.root / "s.zarr", zarr_format=zarr_format, encoding=encoding)
    web.latency = 0.5
    open_dataset(f"{web.url}/s.zarr", chunks={})
    assert len(web.requests) <= 2 + 4
    assert web.most_in_flight == 4


def test_no_secret_is_in_a_dataset(web, folder):
    url = on_server(web, "http")[0].replace("//", "//me:hunter2@") + "?sig=hunter2"
    dataset = open_dataset(url, chunks={})
    graph = dict(dataset.t.data.dask)
    shown = [dataset, dataset._repr_html_(), dataset.encoding, dataset.t.encoding, graph]
    assert "hunter2" not in repr(shown)


@pytest.mark.parametrize("protocol", ["http", "s3"])
def test_one_reply_in_five_is_faulty(web, folder, expected, protocol):
    rng, dealt = random.Random(0), []

    def fault(_):
        dealt.append(rng.choice(FAULTS) if rng.random() < 0.2 else None)
        return dealt[-1]

    def read(seed):
        time, y, x = np.random.default_rng(seed).integers(0, (8, 20, 20))
        key = {"time": slice(time, time + 3), "y": slice(y, y + 8), "x": slice(x, None)}
        dataset = open_dataset(url, storage_options=options) if seed % 10 == 0 else shared
        return dataset.isel(key).identical(expected.isel(key))

    web.fault = fault
    url, options = on_server(web, protocol)
    with dask.config.set({"xr_backend.remote.timeout": 0.3}), ThreadPoolExecutor(10) as pool:
        shared = open_dataset(url, storage_options=options)
        assert list(pool.map(read, range(100))) == [True] * 100
    assert set(dealt) == {None, *FAULTS}


@pytest.mark.parametrize("protocol", ["http", "s3"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_server_that_always_fails_is_given_up_at_the_deadline(web, folder, protocol, fault):
    url, options = on_server(web, protocol)
    settings = {"timeout": 0.1, "deadline": 0.2, "retries": 10**6}
    web.fault = lambda _: fault
    with dask.config.set({"xr_backend.remote": settings}), pytest.raises(StoreError):
        xb.open_array(url, "t", storage_options=options)
    assert len(web.requests) < 60


@pytest.mark.parametrize("place", ["local", "http", "s3"])
def test_a_reader_never_mixes_two_versions_of_a_shard(request, tmp_path, place):
    """Each version has its own values, and chunk sizes that put its chunks at other offsets."""
    layout = {"shape": (8, 4000), "chunks": (1, 4000), "shards": (8, 4000), "dtype": "int32"}
    array = zarr.create_array(tmp_path / "a", **layout)
    versions, shards = [], []
    for n in range(4):
        rng = np.random.default_rng(n)
        array[:] = values = rng.integers(0, rng.permutation(8)[:, None] ** 8 + 2, (8, 4000))
        versions.append(values)
        shards.append((tmp_path / "a/c/0/0").read_bytes())
    url = target = tmp_path / "a"
    options = None
    if place == "http":
        url = request.getfixturevalue("web").url + "/a"
    elif place == "s3":
        bucket = request.getfixturevalue("s3")
        bucket.upload(target, "a")
        url, target, options = f"{bucket.url}/a", f"{bucket.url}/a", bucket.options
    writer, done = opened(target, options, writable=True), threading.Event()

    def replace():
        rng = random.Random(0)
        while not done.wait(rng.uniform(0, 0.02 if place == "s3" else 0.003)):
            writer.put("c/0/0", [rng.choice(shards)])

    stored, seen, reads = xb.open_array(url, storage_options=options), set(), 0
    give_up = time.monotonic() + 60
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(replace)
        try:
            while (reads < 60 or len(seen) < 4) and time.monotonic() < give_up:
                with suppress(Changed):
                    got = stored[::3]
                    (version,) = [n for n in range(4) if np.array_equal(got, versions[n][::3])]
                    seen.add(version)
                    reads += 1
        finally:
            done.set()
    writing.result()
    assert len(seen) == 4
