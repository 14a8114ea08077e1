"""What is read, what is in the graph, and where it runs."""

import threading

import dask
import numpy as np
import psutil
import pytest
import xarray as xr
from dask.task_spec import DataNode

import xr_backend as xb
from tests.gpu.prototypes import RemoteBlocks, TaggedBlocks
from tests.masks.oracle import assert_agrees, check
from xr_backend.masks.footprint import Footprint
from xr_backend.read.host.sink import BlockSink

pytestmark = pytest.mark.filterwarnings("ignore:The specified chunks separate")


def decoded(result):
    with xb.counters() as counted:
        result.compute()
    assert xb.explain(result).chunks == counted.chunks_decoded
    return counted.chunks_decoded


def footprints(result):
    nodes = [node for node in result.data.dask.values() if isinstance(node, DataNode)]
    return [node.value for node in nodes if isinstance(node.value, Footprint)]


@pytest.mark.parametrize("chunks", [None, {}, {"time": 1}])
@pytest.mark.parametrize("prototype", ["numpy", pytest.param("cupy", marks=pytest.mark.gpu)])
def test_a_mask_inside_2_of_64_chunks_decodes_2(climate, chunks, prototype):
    path, values = climate
    mask = xr.zeros_like(values, bool)
    mask[1, 2, 3] = mask[4:8, 4:8, 6:12] = True  # in one shard, corner to corner
    field = xb.open_zarr(path, chunks=chunks, prototype=prototype).t2m
    result = xb.apply_masks(field, mask)
    assert decoded(result) == 2
    assert_agrees(result, values, mask)


def test_nothing_is_read_until_it_is_computed_and_no_block_is_made(climate, regions, monkeypatch):
    field = xb.open_zarr(climate[0]).t2m
    monkeypatch.setattr(BlockSink, "take", lambda *_, **__: pytest.fail("made a block"))
    with xb.counters() as counted:
        result = xb.apply_masks(field, regions)
    assert counted.requests == 0
    assert decoded(result) == 4 * 2
    assert decoded(result.isel(time=3)) == 2 * 2  # one block of frames
    assert xb.explain(result).shards == 2
    assert xb.explain(result).bytes_wanted == 16 * 41 * 4


def test_frames_outside_the_roi_cost_nothing(climate, regions):
    path, values = climate
    field, roi = xb.open_zarr(path).t2m, values.time.dt.day.isin([2, 3, 16])
    assert decoded(xb.apply_masks(field, regions, roi=roi)) == 2 * 2
    assert decoded(xb.apply_masks(field, regions, roi=roi & False)) == 0
    check(field, values, regions, roi)

    corners = xr.zeros_like(values.isel(lon=0, drop=True), bool)
    corners[0, 0] = corners[5, 5] = True
    assert decoded(xb.apply_masks(field, xr.ones_like(values.lon), roi=corners)) == 2 * 4


SELECTIONS = {
    "flipped": lambda a: a[::-1, ::-1, ::-1],
    "transposed": lambda a: a.transpose("lon", "time", "lat"),
    "shuffled": lambda a: a.isel(time=[15, 0, 9, 1, 0, 4], lon=np.arange(24) * 5 % 24),
    "rolled": lambda a: a.roll(lon=7, roll_coords=True),
    "joined": lambda a: xr.concat([a[8:], a[:8]], "time").sortby("time"),
    "stacked": lambda a: xr.concat([a[:8], a[8:].assign_coords(time=a.time[:8])], "member"),
}


@pytest.mark.parametrize("name", SELECTIONS)
def test_selections_decode_only_what_the_masks_touch(climate, regions, name):
    field, values = (SELECTIONS[name](a) for a in (xb.open_zarr(climate[0]).t2m, climate[1]))
    masks = regions.reindex_like(values)
    assert decoded(xb.apply_masks(field, masks)) == 4 * 2
    check(field, values, masks)


def test_other_arrays_compute_only_the_blocks_that_are_touched(climate, regions):
    field = xb.open_zarr(climate[0]).t2m - 273.15
    result = xb.apply_masks(field, regions, roi=field.time.dt.day < 3)
    assert decoded(result) == 8  # one shard


def test_masks_enter_the_graph_once_however_many_stores_are_joined(climate, regions):
    fields = [xb.open_zarr(climate[0], chunks={"time": 4}).t2m for _ in range(3)]
    assert len(footprints(xb.apply_masks(xr.concat(fields, "time"), regions))) == 1


def test_small_regions_take_room_by_their_size(climate):
    cells = xr.DataArray(np.eye(384, dtype=bool).reshape(-1, 16, 24), dims=("cell", "lat", "lon"))
    result = xb.apply_masks(xb.open_zarr(climate[0]).t2m, cells)
    (footprint,) = footprints(result)
    assert footprint.dense.weights.size + footprint.sparse.weights.size == 384
    np.testing.assert_array_equal(result, climate[1].values.reshape(16, -1))


@pytest.mark.parametrize("prototype", ["numpy", pytest.param("cupy", marks=pytest.mark.gpu)])
def test_on_a_cluster(climate, regions, client, prototype):
    path, values = climate
    field = xb.open_zarr(path, prototype=prototype).t2m
    roi, everywhere = values.time.dt.day > 9, regions | (values.lat > 60)
    for array in (field, abs(field)):
        with dask.config.set({"array.chunk-size": "1kB"}):
            result = xb.to_host(xb.apply_masks(array, everywhere, roi=roi, how="mean"))
        assert_agrees(result.compute(scheduler=client), values, everywhere, roi, "mean")


def test_threads_change_no_bit_and_blas_starts_none(tmp_path):
    values = np.random.default_rng(0).normal(size=(2, 1000, 1000))
    encoding = {"v": {"chunks": (2, 500, 500), "compressors": None}}
    dataset = xr.Dataset({"v": (("t", "y", "x"), values)})
    dataset.to_zarr(tmp_path, encoding=encoding, consolidated=False)
    field = xb.open_zarr(tmp_path, consolidated=False).v
    result = xb.apply_masks(field, dataset.v.rename(t="region"))
    expected = result.compute(scheduler="synchronous")
    np.testing.assert_allclose(expected, np.einsum("tyx,ryx->tr", values, values), rtol=1e-9)

    def foreign_seconds():
        ours = {thread.native_id for thread in threading.enumerate()}
        return sum(t.user_time for t in psutil.Process().threads() if t.id not in ours)

    before = foreign_seconds()
    for _ in range(10):
        assert result.values.tobytes() == expected.values.tobytes()
    assert foreign_seconds() <= before + 0.02


def test_annotations_stay_with_the_tasks(climate, regions):
    with dask.annotate(resources={"GPU": 1}):
        field = xb.open_zarr(climate[0]).t2m
    layers = xb.apply_masks(field, regions).data.dask.layers
    assert [layer.annotations for name, layer in layers.items() if name.startswith("apply")] == [
        {"resources": {"GPU": 1}}
    ]


@pytest.mark.parametrize(("chunks", "prototype"), [(None, RemoteBlocks), ({}, TaggedBlocks)])
def test_a_users_own_prototype(climate, regions, chunks, prototype):
    field = xb.open_zarr(climate[0], chunks=chunks, prototype=prototype()).t2m
    check(field, climate[1], regions)


def test_masks_are_uploaded_once_and_nothing_comes_back(climate, regions, cupy):
    result = xb.apply_masks(xb.open_zarr(climate[0], prototype="cupy").t2m, regions, how="mean")
    uploads = []
    for _ in range(2):
        with xb.counters() as counted:
            assert isinstance(result.compute(scheduler="synchronous").data, cupy.ndarray)
        assert counted.downloads == 0
        uploads.append(counted.uploads)
    (footprint,) = footprints(result)
    assert uploads == [2 + len(footprint.dense.mirrors + footprint.sparse.mirrors), 2]


def test_cupy_arrays_in_memory_and_cupy_masks(climate, regions, cupy):
    on_device = xb.to_device(climate[1])
    assert isinstance(xb.apply_masks(on_device, regions).compute().data, cupy.ndarray)
    assert_agrees(xb.apply_masks(on_device, xb.to_device(regions)), climate[1], regions)


@pytest.mark.gpu(devices=2)
def test_a_named_device(climate, regions):
    field = xb.open_zarr(climate[0], prototype="cupy:1").t2m
    roi = field.time.dt.day < 4
    for array in (field, field.persist()):
        result = xb.apply_masks(array, regions, roi=roi, how="mean")
        blocks = dask.compute(*result.data.to_delayed().flat)
        assert {block.device.id for block in blocks} == {1}
        assert_agrees(xb.to_host(result), climate[1], regions, roi, "mean")
