"""Reading part of a chunk gives the whole chunk's values, for less."""

import json
import os
import pickle
import shutil
import struct
import threading
import zipfile

import dask
import numcodecs
import numpy as np
import pytest
import xarray as xr
import zarr
from numcodecs import Blosc

import xr_backend as xb
from tests import cases, frames
from tests.cases import assert_same_bits, choose
from tests.catalog.samples import CRC, LITTLE, blosc, codec, numcodec, parse, v3_array
from tests.faults.conftest import age
from tests.frames import open_with, write_levels
from xr_backend.catalog.index import ChunkIndex
from xr_backend.codecs import blosc as ours
from xr_backend.codecs.blosc_blocks import usual_blocksize
from xr_backend.errors import CorruptDataError, MissingChunkError
from xr_backend.indexing.keys import numpy_selection, outer_selection
from xr_backend.read.fetch.readahead import PendingFetch
from xr_backend.read.fetch.stage import prefetch
from xr_backend.read.fetch.visits import Fetch
from xr_backend.read.parts import Parting
from xr_backend.read.plan import Plan
from xr_backend.read.stages import Part

LEVEL = 91 * 180 * 4
SMALL_BLOCKS = Blosc("zstd", 1, blocksize=2**15)
KINDS = pytest.mark.parametrize("compressor", [SMALL_BLOCKS, None], ids=["blosc", "raw"])
BOTH = pytest.mark.parametrize("kernels", ["compiled", "numpy"])


@pytest.fixture
def parts(monkeypatch):
    """The parts that are decoded."""
    seen, hand_on = [], Fetch.hand_on

    def noting(self, tile, pieces, version):
        if isinstance(pieces, Part):
            seen.append(pieces)
        hand_on(self, tile, pieces, version)

    monkeypatch.setattr(Fetch, "hand_on", noting)
    return seen


@pytest.mark.parametrize("seed", range(120))
def test_parts_give_the_values_of_whole_chunks(web, monkeypatch, parts, seed):
    """Any saving is made to count, so that small chunks stand in for large ones."""
    rng = np.random.default_rng(seed)
    for name, size in {"_LEAST_SAVED": 1, "_GAPS_A_TRIP": 0, "_LEAST_GAP": 1}.items():
        monkeypatch.setattr(f"xr_backend.read.parts.{name}", size)
    for kind in ("local.LocalStore", "web.HttpStore"):
        monkeypatch.setattr(f"xr_backend.stores.{kind}.max_gap", choose(rng, [0, 100, 300]))
    ndim, remote = int(rng.integers(1, 5)), seed % 6 == 0
    chunks = rng.integers(*[(4000, 9000), (50, 90), (13, 24), (7, 11)][ndim - 1], ndim).tolist()
    shape = [int(rng.integers(size, (1.5 if remote else 2.2) * size)) for size in chunks]
    dtype = choose(rng, "<<>") + choose(rng, ["u1", "i2", "f4", "f4", "f8", "c16"])
    values = frames.smooth_values(rng, shape, dtype)
    compressor = frames.random_blosc(rng, values.itemsize, values.itemsize * int(np.prod(chunks)))
    frames.write(
        web.root,
        values,
        chunks,
        *(compressor if seed % 5 else (None, bytes)),
        shards=choose(rng, [None, [size * int(rng.integers(1, 3)) for size in chunks]]),
        order=choose(rng, [None, None, rng.permutation(ndim).tolist()]),
        absent=choose(rng, [[], [(1,) * ndim]]),
    )
    whole = zarr.open_array(web.root)[...]
    if seed % 2:
        age(web.root)  # tables are then remembered
    io = choose(rng, ["buffered", "mmap"])
    for kernels in ("compiled", "numpy"):
        array = open_with(kernels, web.url if remote else web.root, io=io)
        corners = [(0,) * ndim, tuple(size - 1 for size in chunks)]
        for key in [*corners, *(cases.random_key(rng, shape) for _ in range(3 if remote else 8))]:
            assert_same_bits(array[key], whole[key])
        lazy, keys = array.to_dask(), [(cases.random_slice(rng, shape[0]), ...), (0,), (-1,)]
        keys = [(*key[:1], *(slice(3) for _ in shape[1:])) for key in keys[bool(seed % 3) :]]
        for found, key in zip(dask.compute(*(lazy[key] for key in keys)), keys, strict=True):
            assert_same_bits(found, whole[key])
    assert len(parts) >= 4


@pytest.mark.parametrize("cname", frames.CNAMES)
def test_the_block_size_is_foreseen(cname):
    data = bytes(2**21 + 64)
    for clevel, typesize, forced in np.ndindex(10, 4, 3):
        typesize, forced = (1, 2, 8, 32)[typesize], (0, 4096, 2**19)[forced]
        if clevel in (1, 5) or (typesize, forced) == (2, 0):
            stored = numcodecs.blosc.compress(data, cname.encode(), clevel, 0, forced, typesize)
            made = ours.Blosc(cname, clevel, 0, typesize, forced)
            assert usual_blocksize(made, len(data)) == frames.HEADER.unpack_from(stored)[5]


def open_levels(store, **keywords):
    return xr.open_dataset(
        store, engine="xr_backend", consolidated=False, variables=["t"], **keywords
    ).t


def group_of_levels(root, compressor, **more):
    values = write_levels(root / "t", compressor, **more)
    (root / ".zgroup").write_text('{"zarr_format": 2}')
    dims = {"_ARRAY_DIMENSIONS": ["time", "level", "lat", "lon"]}
    (root / "t/.zattrs").write_text(json.dumps(dims))
    age(root)
    return values


@KINDS
@pytest.mark.parametrize("remote", [False, True], ids=["local", "http"])
@pytest.mark.parametrize("chunks", [None, {}], ids=["eager", "dask"])
@pytest.mark.parametrize("prototype", ["numpy", pytest.param("cupy", marks=pytest.mark.gpu)])
def test_one_level_costs_little_and_explain_says_so(web, compressor, remote, chunks, prototype):
    values = group_of_levels(web.root, compressor)
    stored = sum(file.stat().st_size for file in web.root.glob("t/*.0"))
    field = open_levels(web.url if remote else web.root, chunks=chunks, prototype=prototype)
    for tables in (bool(compressor), 0):  # the second time, they are remembered
        level = field.isel(level=21)
        assert 2 * LEVEL <= xb.explain(level).bytes_decoded <= 2 * (LEVEL + 2**16)
        with xb.counters() as counted:
            assert_same_bits(xb.to_host(level.compute()).values, values[:, 21])
        assert counted.bytes_read < stored / 15
        assert (counted.requests, counted.chunks_decoded) == (2 * (1 + tables), 2)


@KINDS
@BOTH
@pytest.mark.parametrize("layout", ["v2", "v2-fortran", "v3", "v3-transposed"])
@pytest.mark.filterwarnings("ignore:Numcodecs codecs are not in")
def test_bit_rounding_is_no_step_of_a_read(tmp_path, parts, compressor, kernels, layout):
    values = np.random.default_rng(0).standard_normal((2, 37, 91, 180), "f4")
    rounding, key = numcodecs.BitRound(9), np.s_[:, 21] if "-" not in layout else np.s_[..., 7]
    if layout.startswith("v2"):
        how = {"zarr_format": 2, "order": "F" if "-" in layout else "C"}
        how |= {"filters": [rounding], "compressors": compressor}
    else:
        turn = [codec("transpose", order=[3, 2, 1, 0])] * ("-" in layout)
        blosc = zarr.codecs.BloscCodec(cname="zstd", clevel=1, blocksize=2**15)
        how = {"filters": [*turn, numcodec("bitround", keepbits=9)]}
        how |= {"compressors": compressor and blosc}
    rounded = zarr.create_array(tmp_path, data=values, chunks=(1, 37, 91, 180), **how)[...]
    array = frames.open_with(kernels, tmp_path)
    assert_same_bits(array[key], rounded[key])
    assert len(parts) == 2
    assert_same_bits(array[...], rounded)


@pytest.mark.gpu
def test_parts_of_a_read_too_large_for_one_upload(tmp_path, monkeypatch, parts):
    monkeypatch.setattr("xr_backend.read.cuda.upload.BATCH_BYTES", LEVEL)
    values = group_of_levels(tmp_path, SMALL_BLOCKS)
    found = open_levels(tmp_path, prototype="cupy").isel(level=[30, 2], lon=slice(None, None, -2))
    assert_same_bits(xb.to_host(found.compute()).values, values[:, [30, 2], :, ::-2])
    assert len(parts) == 2


@KINDS
def test_on_a_cluster(web, client, compressor):
    values = group_of_levels(web.root, compressor)
    field = open_levels(web.url, chunks={})
    web.requests.clear()
    assert_same_bits(field.isel(level=3).compute(scheduler=client).values, values[:, 3])
    assert sum(request.sent for request in web.requests) < 5 * LEVEL


def test_what_was_fetched_can_go_to_another_worker(web):
    write_levels(web.root, SMALL_BLOCKS)
    array = xb.open_array(web.url)._source().array
    for key in [(..., 3, slice(None), slice(None)), ...]:
        chunks = prefetch(
            array, Plan.of(array.meta, outer_selection(array.meta.shape, key).groups), 2**22
        )
        sent = pickle.loads(pickle.dumps(chunks))
        assert [p.buffers for _, p in sent.jobs] == [p.buffers for _, p in chunks.jobs]
        assert sent.__sizeof__() == chunks.__sizeof__() > 0


@KINDS
@pytest.mark.parametrize("remote", [False, True], ids=["local", "http"])
def test_siblings_share_a_chunk_only_if_they_need_much_of_it(web, compressor, remote):
    values = group_of_levels(web.root, compressor)
    stored = sum(file.stat().st_size for file in web.root.glob("t/*.0"))
    field = open_levels(web.url if remote else web.root, chunks={})
    for levels, least, most in [(range(37), 1, 1), ([3, 30], 0, 0.15), (range(0, 37, 2), 0, 1)]:
        lazy = [field.isel(level=n) * 2 for n in levels]
        with xb.counters() as counted:
            found = dask.compute(*lazy)
        assert_same_bits(np.stack(found, 1), values[:, levels] * 2)
        assert least * stored <= counted.bytes_read <= most * stored
        together = xr.Dataset({str(n): each for n, each in enumerate(lazy)})
        assert xb.explain(together).chunks == counted.chunks_decoded
    with xb.counters() as counted:
        total, level = dask.compute(field.sum(), field.isel(level=3))
    assert_same_bits(level, values[:, 3])
    assert total == pytest.approx(values.sum(dtype=float), rel=1e-3)
    assert counted.bytes_read == stored


@pytest.mark.parametrize("shards", [None, (6, 37, 91, 180)], ids=["files", "shard"])
def test_the_tables_of_many_chunks_are_fetched_together(web, monkeypatch, shards):
    """Each table is asked for only once all six are: one after another, they would never come."""
    values = frames.smooth_values(np.random.default_rng(1), (6, 37, 91, 180), "f4")
    encode = Blosc("zstd", 1, blocksize=2**15, typesize=4).encode
    frames.write(
        web.root, values, (1, 37, 91, 180), blosc("zstd", blocksize=2**15), encode, shards=shards
    )
    array, together, fetch = (
        xb.open_array(web.url),
        threading.Barrier(6, timeout=60),
        ChunkIndex.block_table,
    )
    monkeypatch.setattr(
        ChunkIndex, "block_table", lambda *given: (together.wait(), fetch(*given))[1]
    )
    with xb.counters() as counted:
        assert_same_bits(array[:, 5], values[:, 5])
    assert counted.requests == 12 + bool(shards)


def test_a_table_longer_than_the_metadata_suggests(tmp_path, parts):
    values = frames.smooth_values(np.random.default_rng(1), (2**19,), "f4")
    encode = Blosc("zstd", 1, blocksize=256, typesize=4).encode
    frames.write(tmp_path, values, values.shape, blosc("zstd"), encode)
    assert_same_bits(xb.open_array(tmp_path)[-70:], values[-70:])
    assert [len(part.buffers) for part in parts] == [2]


@pytest.mark.parametrize("way", ["checksum", "zip", "cache", "most", "verify", "masks"])
def test_where_chunks_are_read_whole(tmp_path, parts, way):
    values = group_of_levels(store := tmp_path / "levels", SMALL_BLOCKS)
    if way == "checksum":
        compressors = [blosc("zstd", blocksize=2**15), CRC]
        zarr.create_array(tmp_path / "a", data=values, chunks=values.shape, compressors=compressors)
        assert_same_bits(xb.open_array(tmp_path / "a")[0, 3], values[0, 3])
    elif way == "zip":
        assert_same_bits(open_levels(shutil.make_archive(store, "zip", store))[0, 3], values[0, 3])
    elif way == "cache":
        assert_same_bits(open_levels(store, chunk_cache="9MB")[0, 3], values[0, 3])
    elif way == "most":
        assert_same_bits(open_levels(store)[:, 10:], values[:, 10:])
    elif way == "verify":
        assert xb.verify(store).ok
    else:
        mask = xr.DataArray(np.ones((91, 180)), dims=["lat", "lon"])
        found = xb.apply_masks(open_levels(store, chunks={}), mask, how="sum")
        np.testing.assert_allclose(found.squeeze(), values.sum((2, 3), float), atol=1)
    assert not parts


@BOTH
@KINDS
@pytest.mark.parametrize("remote", [False, True], ids=["local", "http"])
def test_a_replaced_chunk_is_not_read_by_its_old_table(web, compressor, remote, kernels):
    values = write_levels(web.root, compressor)
    age(web.root)
    array = open_with(kernels, web.url if remote else web.root)
    assert_same_bits(array[0, 21], values[0, 21])
    os.replace(web.root / "1.0.0.0", web.root / "0.0.0.0")
    os.utime(web.root / "0.0.0.0", (1, 1))
    assert_same_bits(array[0, 21], values[1, 21])
    (web.root / "0.0.0.0").unlink()
    assert not array[0, 21].any()
    with pytest.raises(MissingChunkError, match=r"0\.0\.0\.0"):
        open_with(kernels, web.url if remote else web.root, missing_chunks="raise")[0, [1, 30], 5]


def test_a_chunk_that_is_replaced_between_its_table_and_its_blocks(web, monkeypatch):
    values, fetch = write_levels(web.root, SMALL_BLOCKS), ChunkIndex.block_table

    def replacing(*arguments):
        table = fetch(*arguments)
        if (web.root / "1.0.0.0").exists():
            os.replace(web.root / "1.0.0.0", web.root / "0.0.0.0")
        return table

    monkeypatch.setattr(ChunkIndex, "block_table", replacing)
    assert_same_bits(xb.open_array(web.url)[0, 21], values[1, 21])


@KINDS
def test_a_server_that_ignores_ranges_sends_each_chunk_once(web, compressor):
    values = write_levels(web.root, compressor, steps=1)
    array, web.ranges = xb.open_array(web.url), "ignored"
    for _ in range(2):
        with xb.counters() as counted:
            assert_same_bits(array[0, ::18, 5], values[0, ::18, 5])
        assert counted.requests == 1


DAMAGE = {
    "empty": lambda stored: b"",
    "cut": lambda stored: stored[:-1],
    "halved": lambda stored: stored[: len(stored) // 3],
    "huge": lambda stored: stored + bytes(2**22),
    "other size": lambda stored: stored[:4] + struct.pack("<I", 4) + stored[8:] + b"\0",
    "offset": lambda stored: stored[:16] + b"\xff" * 4 + stored[20:] + b"\0",
    "blocks": lambda stored: stored[:400] + bytes(len(stored) - 400) + b"\0",
}


@BOTH
@KINDS
@pytest.mark.parametrize("remote", [False, True], ids=["local", "http"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_gives_the_error_of_the_whole_chunk(web, damage, compressor, remote, kernels):
    write_levels(web.root, compressor, steps=1)
    (web.root / "0.0.0.0").write_bytes(DAMAGE[damage]((web.root / "0.0.0.0").read_bytes()))
    array, messages = open_with(kernels, web.url if remote else web.root), set()
    for key in [..., (0, 21), (0, [1, 30])]:
        with pytest.raises(CorruptDataError, match=r"key '0\.0\.0\.0'") as caught:
            array[key]
        messages.add(str(caught.value))
    assert len(messages) == 1


def test_a_reference_to_a_large_chunk(tmp_path):
    values = write_levels(tmp_path, SMALL_BLOCKS, steps=1)
    stored = (tmp_path / "0.0.0.0").read_bytes()
    (tmp_path / "file").write_bytes(b"before" + stored + b"after")
    references = {".zgroup": '{"zarr_format": 2}', "t/.zarray": (tmp_path / ".zarray").read_text()}
    references["t/0.0.0.0"] = [str(tmp_path / "file"), 6, len(stored)]
    (tmp_path / "references.json").write_text(json.dumps(references))
    array = xb.open_array(tmp_path / "references.json", "t")
    with xb.counters() as counted:
        assert_same_bits(array[0, 36], values[0, 36])
    assert counted.bytes_read < len(stored) / 10


@pytest.mark.parametrize("seed", range(40))
def test_the_wanted_spans_hold_each_wanted_byte_and_no_long_gap(seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(1, 12, int(rng.integers(1, 5))).tolist())
    order = rng.permutation(len(shape)).tolist()
    meta = parse(v3_array([codec("transpose", order=order), LITTLE], shape=shape))
    offsets = np.empty(shape, int)
    offsets.transpose(order).flat = 4 * np.arange(offsets.size)
    parting = Parting(meta, None, 0, 0)
    for _ in range(20):
        key, gap = cases.random_key(rng, shape), choose(rng, [1, 4, 5, 40, 300])
        if len(wanted := np.unique(offsets[key])):
            (chunk,) = Plan.of(meta, numpy_selection(shape, key).groups)
            groups = np.split(wanted, np.flatnonzero(np.diff(wanted) - 4 >= gap) + 1)
            assert parting.wanted(chunk, gap) == [(some[0], some[-1] + 4) for some in groups]


@KINDS
@pytest.mark.parametrize("way", ["boxes", "stations", "rechunked", "repeats", "joined", "masks"])
def test_many_uses_of_one_level_read_it_once(web, compressor, way):
    values = group_of_levels(web.root, compressor)
    mask = xr.DataArray(np.arange(180) < 99, dims="lon").expand_dims(lat=91)
    uses = {
        "boxes": lambda t: [t[:, 3, :, n : n + 20] for n in range(0, 180, 15)],
        "stations": lambda t: [t[:, 3, 2 * n, 170 - 3 * n] for n in range(40)],
        "rechunked": lambda t: [t[:, 3].chunk(lon=9)],
        "repeats": lambda t: [t[:, [3] * 40].chunk(level=39)],
        "joined": lambda t: [xr.concat([t[:, [3] * 37], t[:, [3]]], "level"), t[::-1, 3, ::-2]],
        "masks": lambda t: [xb.apply_masks(t[:, 3], mask)],
    }[way]
    field = open_levels(web.url, chunks={})
    with xb.counters() as counted:
        found = dask.compute(*uses(field))
    for each, expected in zip(found, uses(field.copy(data=values)), strict=True):
        np.testing.assert_allclose(each, expected, rtol=1e-6)
    assert counted.chunks_decoded == 2
    assert counted.requests <= 4
    assert counted.bytes_read < 4 * LEVEL


@pytest.mark.parametrize("seed", range(30))
def test_random_siblings(tmp_path, monkeypatch, seed):
    monkeypatch.setattr("xr_backend.read.parts._LEAST_SAVED", 1)
    monkeypatch.setattr("xr_backend.read.parts._GAPS_A_TRIP", 0)
    monkeypatch.setattr("xr_backend.read.parts._LEAST_GAP", 1)
    monkeypatch.setattr("xr_backend.stores.local.LocalStore.max_gap", 0)
    rng = np.random.default_rng(seed)
    values = frames.smooth_values(rng, (46, 7, 12), "i4")
    frames.write(tmp_path, values, (40, choose(rng, [4, 7]), 12), None, bytes)
    both = [xr.DataArray(each) for each in (xb.open_array(tmp_path).to_dask(), values)]
    results = []
    for _ in range(int(rng.integers(2, 5))):
        steps = rng.choice([2, 3, 39, 44, 45], int(rng.integers(1, 9)))
        pair = [each[steps] for each in both]
        step = cases.random_step(rng, pair[0].sizes)
        pair = [step(each) for each in pair]
        if pair[0].ndim and rng.random() < 0.5:
            pair = [xr.concat([each, each[:1]], each.dims[0]) for each in pair]
        results.append((pair[0].chunk(choose(rng, [{}, 3])), pair[1]))
    lazy = [each for each, _ in results]
    for computed in (dask.compute(*lazy), dask.compute(*dask.persist(*lazy))):
        for found, (_, expected) in zip(computed, results, strict=True):
            assert_same_bits(found, expected)


@pytest.mark.parametrize("prefix", ["", "zip::"])
def test_a_zip_entrys_checksum_is_still_checked(tmp_path, prefix):
    write_levels(tmp_path, None, steps=1)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in (".zarray", "0.0.0.0"):
            archive.write(tmp_path / name, name)
    stored = bytearray((tmp_path / "a.zip").read_bytes())
    stored[LEVEL] ^= 1
    (tmp_path / "a.zip").write_bytes(stored)
    with pytest.raises(xb.errors.XrBackendError, match=r"CRC|damaged"):
        xb.open_array(f"{prefix}{tmp_path / 'a.zip'}")[0, 0]


@KINDS
def test_a_server_whose_ranges_are_of_no_use(web, compressor):
    values, web.ranges = write_levels(web.root, compressor, steps=1), "no total"
    with dask.config.set({"xr_backend.remote.memory_bytes": 2**20}):
        array = xb.open_array(web.url)
    assert_same_bits(array[0, 3], values[0, 3])
    with xb.counters() as counted:
        assert_same_bits(array[0, 4], values[0, 4])
    assert counted.requests == 1


def test_padding_is_no_reason_for_more_requests(web):
    values = frames.smooth_values(np.random.default_rng(0), (4, 182, 360), "f4")
    encode, chunks = SMALL_BLOCKS.encode, (40, 91, 180)
    frames.write(web.root, values, chunks, blosc("zstd", blocksize=2**15), encode)
    array = xb.open_array(web.url)
    with xb.counters() as counted:
        assert_same_bits(array[...], values)
    assert counted.requests == 4


def test_a_part_that_is_far_larger_than_expected_is_not_fetched_ahead(web):
    values = np.random.default_rng(0).random(2**20, "f4")
    encode = Blosc("zstd", 1, blocksize=2**22, typesize=4).encode
    frames.write(web.root, values, values.shape, blosc("zstd", blocksize=2**15), encode)
    array = xb.open_array(web.url)
    with xb.counters() as counted:
        assert (
            PendingFetch(array._source().array, outer_selection(values.shape, (5,))).run() is None
        )
    assert counted.requests == 1
    assert_same_bits(array.to_dask()[5].compute(), values[5])
