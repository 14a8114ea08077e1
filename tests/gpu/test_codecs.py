"""Each codec that the device decodes gives the host's bits, from nothing but its stored bytes."""

import gzip
import sys
import zlib
from contextlib import nullcontext

import dask
import numcodecs
import numpy as np
import pytest
import xarray as xr
import zarr
import zstandard

import xr_backend as xb
from tests import cases, frames
from tests.cases import assert_same_bits, choose
from tests.catalog import samples
from tests.catalog.samples import numcodec
from tests.servers import serve
from xr_backend.errors import CorruptDataError, MissingChunkError, StoreError
from xr_backend.graph.recipes.batching import batched
from xr_backend.kernels import native
from xr_backend.read.host.decoder import HostDecoder
from xr_backend.runtime.options import Options

pytestmark = [pytest.mark.gpu(nvcomp=True), pytest.mark.filterwarnings("error:.*on the host")]

DEVICE = {"prototype": "cupy", "decompress": "device"}
ENGINE = {"engine": "xr_backend", "cache": False}
DTYPES = ["u1", "i2", ">i2", "i4", "u8", "f2", "f4", ">f4", "f8", ">f8", "c8", "c16"]
BLOSC = [(cname, shuffle) for cname in ("lz4", "lz4hc", "zstd", "zlib") for shuffle in range(3)]
PLAIN = {
    "zstd": (samples.ZSTD, zstandard.compress),
    "gzip": (samples.GZIP, gzip.compress),
    "zlib": (numcodec("zlib"), zlib.compress),
    "lz4": (numcodec("lz4"), numcodecs.LZ4().encode),
}
V2 = {
    "blosc": {"compressors": numcodecs.Blosc("lz4", 5, 1)},
    "bits": {"compressors": numcodecs.Blosc("zstd", 3, 2)},
    "lz4": {"compressors": numcodecs.LZ4()},
    "shuffle and zlib": {"compressors": numcodecs.Zlib(), "filters": [numcodecs.Shuffle(2)]},
}


@pytest.fixture
def not_on_the_host(monkeypatch):
    """A context in which the host decodes no chunk."""

    def refuse(*_):
        raise AssertionError("A tile was left to the host.")

    class Context:
        def __enter__(self):
            monkeypatch.setattr(HostDecoder, "decode", refuse)

        def __exit__(self, *_, decode=HostDecoder.decode):
            monkeypatch.setattr(HostDecoder, "decode", decode)

    return Context()


def random_layout(rng):
    ndim = int(rng.integers(1, 4))
    shape = rng.integers(2, [9000, 90, 20][ndim - 1], ndim).tolist()
    chunks = [
        choose(rng, [int(rng.integers(n // 3 + 1, n + 2)), n, -(-n // 16) * 8]) for n in shape
    ]
    return shape, chunks


def compressor_of(rng, codec, itemsize, nbytes):
    if codec in PLAIN:
        return PLAIN[codec]
    typesize = choose(rng, [itemsize] * 4 + [1, 3, 20])
    blocksize = max(128, nbytes // int(rng.integers(1, 6)) + int(rng.integers(64)))
    blocksize = choose(rng, [0, blocksize, max(blocksize // 8 // typesize, 8) * 8 * typesize])
    level = choose(rng, [5, 5, 5, 0])  # at 0, the whole frame is stored

    def encode(data):
        stored = frames.frame(data, *codec, typesize, blocksize * bool(level), level)
        return frames.disordered(stored, rng)

    return samples.blosc(codec[0]), encode


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.filterwarnings("ignore:Numcodecs codecs are not in")
def test_bit_rounding_is_no_step_of_a_read(tmp_path, zarr_format, not_on_the_host):
    values = np.random.default_rng(0).standard_normal((20, 30), "f4")
    rounding = numcodecs.BitRound(9) if zarr_format == 2 else numcodec("bitround", keepbits=9)
    stored = zarr.create_array(
        tmp_path, data=values, chunks=(8, 16), filters=[rounding], zarr_format=zarr_format
    )
    array = xb.open_array(tmp_path, **DEVICE)
    with not_on_the_host:
        assert_same_bits(array[...].get(), stored[...])


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("codec", [*BLOSC, *PLAIN], ids=str)
def test_dtypes_layouts_and_selections(tmp_path, codec, seed, small_batches, not_on_the_host):
    rng = np.random.default_rng([seed, zlib.crc32(str(codec).encode())])
    shape, chunks = random_layout(rng)
    values = frames.smooth_values(rng, shape, choose(rng, DTYPES))
    grid = -(-np.array(shape) // chunks)
    frames.write(
        tmp_path,
        values,
        chunks,
        *compressor_of(rng, codec, values.itemsize, values.itemsize * int(np.prod(chunks))),
        shards=choose(rng, [None, [size * int(rng.integers(1, 4)) for size in chunks]]),
        order=choose(rng, [None, rng.permutation(len(shape)).tolist()]),
        absent=[cell for cell in np.ndindex(*grid) if rng.random() < 0.2 * (seed % 2)],
    )
    expected = zarr.open_array(tmp_path)[...]
    small_batches(choose(rng, [2**10, 2**17, 2**29]))
    kernels = choose(rng, ["compiled", "compiled", "numpy"])
    array = frames.open_with(kernels, tmp_path, **DEVICE)
    for key in [..., *(cases.random_key(rng, values.shape) for _ in range(4))]:
        with not_on_the_host:
            assert_same_bits(xb.to_host(array[key]), expected[key])


def random_packing(rng):
    packed = np.dtype(choose(rng, ["u1", "i2", "i2", ">i2", "i4", "f4", "f8"]))
    kind = choose(rng, [np.float32, np.float64])
    attrs = {"scale_factor": kind(0.0123), "add_offset": kind(270.1), "missing_value": 3}
    shape, chunks = random_layout(rng)
    raw = frames.smooth_values(rng, shape, packed)
    raw[np.isnan(raw) | (rng.random(shape) < 0.05)] = 3
    return raw, [min(size, n) for size, n in zip(chunks, shape, strict=True)], attrs


def compare_decoded(rng, path, not_on_the_host, **options):
    """With the host's values, which other tests compare with those of xarray's own engines."""
    options |= choose(rng, [{}, {"unpack_dtype": "float32"}, {"missing_chunks": "nan"}])
    with np.errstate(all="ignore"):
        expected = xr.load_dataset(path, engine="xr_backend", **options).v
    found = xr.open_dataset(path, chunks=choose(rng, [None, {}]), **ENGINE, **DEVICE, **options).v
    for _ in range(3):
        with not_on_the_host:
            assert_same_bits(xb.to_host(found.compute().data), expected.values)
        step = cases.random_step(rng, expected.sizes)
        found, expected = step(found), step(expected)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("codecs", V2)
def test_packed_values_in_zarr_v2(tmp_path, codecs, seed, not_on_the_host):
    rng = np.random.default_rng([seed, len(codecs)])
    raw, chunks, attrs = random_packing(rng)
    if "filters" in V2[codecs] and raw.itemsize == 1:  # numcodecs shuffles only whole items
        raw = raw.astype("u2")
    array = zarr.create_group(tmp_path, zarr_format=2).create_array(
        "v", shape=raw.shape, chunks=chunks, dtype=raw.dtype, fill_value=None, **V2[codecs]
    )
    array.attrs.update({name: float(x) for name, x in attrs.items()})
    array.attrs["_ARRAY_DIMENSIONS"] = list("xyz"[: raw.ndim])
    array[: -(-len(raw) * 3 // 4)] = raw[: -(-len(raw) * 3 // 4)]
    compare_decoded(rng, tmp_path, not_on_the_host, consolidated=False)


@pytest.mark.parametrize("seed", range(16))
def test_packed_values_in_hdf5(tmp_path, seed, not_on_the_host):
    h5py = pytest.importorskip("h5py")
    rng = np.random.default_rng(seed)
    raw, chunks, attrs = random_packing(rng)
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_chunk(tuple(chunks))
    # netCDF-C puts its checksum first, and h5py last.
    filters = [["shuffle", "deflate"], ["deflate"], ["fletcher32", "shuffle", "deflate"]]
    filters = [*filters, ["shuffle", "deflate", "fletcher32"]][seed % 4]
    for name in filters:
        getattr(properties, f"set_{name}")()
    with h5py.File(path := tmp_path / "file.nc", "w") as file:
        kind, space = h5py.h5t.py_create(raw.dtype), h5py.h5s.create_simple(raw.shape)
        dataset = h5py.Dataset(h5py.h5d.create(file.id, b"v", kind, space, properties))
        dataset[: -(-len(raw) * 3 // 4)] = raw[: -(-len(raw) * 3 // 4)]
        dataset.attrs.update(attrs)
        first = raw[tuple(map(slice, chunks))]  # with all of its filters skipped
        dataset.id.write_direct_chunk((0,) * raw.ndim, first.tobytes(), 2 ** len(filters) - 1)
    with h5py.File(path) as file, not_on_the_host:
        assert_same_bits(xb.open_array(path, "v", **DEVICE)[...].get(), file["v"][...])
    compare_decoded(rng, path, not_on_the_host)


@pytest.mark.parametrize("remote", [False, True], ids=["local", "http"])
@pytest.mark.parametrize("how", [("lz4", 5, 1), ("zstd", 1, 2), ("zlib", 1, 0), ("lz4", 0, 1)])
def test_parts_of_chunks(cupy, tmp_path, monkeypatch, how, remote, not_on_the_host):
    monkeypatch.setattr("xr_backend.read.parts._GAPS_A_TRIP", 0)
    values = frames.write_levels(tmp_path, numcodecs.Blosc(*how, blocksize=2**14))
    stored = sum(file.stat().st_size for file in tmp_path.glob("*.0"))
    with serve(tmp_path) if remote else nullcontext() as server, not_on_the_host:
        array = xb.open_array(server.url if remote else tmp_path, **DEVICE)
        for key in np.s_[:, 21], np.s_[:, 36, ::-2], np.s_[1, 3::30, 5:9]:
            with xb.counters() as counted:
                assert_same_bits(array[key].get(), values[key])
            assert remote or not how[1] or counted.bytes_read < stored / 6


def write_small(path, layout, count=64):
    """So many chunks of 16 KiB. Gives what to open, the values, and their stored size."""
    noise = np.random.default_rng(3).integers(0, 4, (count, 64, 64), "i4")
    values = noise + 256 * np.arange(64, dtype="i4")[:, None]
    if layout == "hdf5":
        h5py = pytest.importorskip("h5py")
        with h5py.File(path := path / "file.nc", "w") as file:
            v = file.create_dataset("v", data=values, chunks=(1, 64, 64), compression=1, shuffle=1)
            return path, values, v.id.get_storage_size()
    storage = V2.get(layout) or {"shards": (4, 64, 64), "dimension_names": "tyx"}
    group = zarr.create_group(path, zarr_format=2 if layout in V2 else 3)
    array = group.create_array("v", data=values, chunks=(1, 64, 64), fill_value=None, **storage)
    array.attrs["_ARRAY_DIMENSIONS"] = list("tyx")
    zarr.consolidate_metadata(path)
    return path, values, sum(f.stat().st_size for f in (path / "v").rglob("[0-9]*") if f.is_file())


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("how", ["lazy", "dask", "http"])
@pytest.mark.parametrize("layout", [*V2, "shards", "hdf5"])
def test_64_small_chunks_are_one_batch_of_stored_bytes(emulator, tmp_path, layout, how):
    path, values, stored = write_small(tmp_path, layout)
    with serve(tmp_path) if how == "http" else nullcontext() as server:
        path = f"{server.url}/{path.name * (layout == 'hdf5')}" if server else path
        field = xr.open_dataset(path, chunks={} if how == "dask" else None, **ENGINE, **DEVICE).v
        emulator.reset_counters()
        block = field.compute().data
    seen = emulator.counters()
    assert (seen.nvcomp_calls, seen.waits, seen.pageable_uploads) == (1, 1, 0)
    assert seen.kernel_launches <= 4  # of which Dask's one is a copy
    assert seen.host_to_device_copies <= 5
    assert seen.host_to_device_bytes <= stored + 64 * 250 < values.nbytes * 0.8
    assert_same_bits(block.get(), values)


@pytest.mark.parametrize("layout", ["blosc", "shards"])
@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_the_hosts_decoder_also_takes_a_launch_for_a_batch(emulator, tmp_path, layout):
    path, values, _ = write_small(tmp_path, layout)
    field = xr.open_dataset(path, prototype="cupy", missing_chunks="nan", **ENGINE).v
    assert_same_bits(field.data.get(), values)
    assert emulator.counters().kernel_launches <= 1


@pytest.mark.parametrize("layout", ["blosc", "shuffle and zlib", "hdf5"])
def test_python_does_nothing_for_each_chunk(tmp_path, monkeypatch, layout):
    if not native.in_use(Options.resolve()):
        pytest.skip("the kernels are not in use")
    monkeypatch.setattr("xr_backend.read.fetch.stage._THREADED_BYTES", 2**40)

    def calls(count):
        (folder := tmp_path / str(count)).mkdir()
        array, names = xb.open_array(write_small(folder, layout, count)[0], "v", **DEVICE), []
        for absent in folder.glob("v/*[13579].0.0"):
            absent.unlink()
        array[...]
        sys.setprofile(lambda frame, *_: names.append(frame.f_globals["__name__"]))
        try:
            array[...]
        finally:
            sys.setprofile(None)
        return sum(name.startswith("xr_backend") for name in names)

    assert calls(144) - calls(16) < 64


@pytest.mark.parametrize("layout", ["blosc", "hdf5"])
def test_masks_take_one_batch_too(emulator, tmp_path, layout):
    path, values, _ = write_small(tmp_path, layout)
    field = xr.open_dataset(path, chunks={}, **ENGINE, **DEVICE).v[::-1]
    masks = xr.DataArray(np.ones((1, 64, 64)), dims=("region", *field.dims[1:]))
    sums = xb.to_host(xb.apply_masks(field, masks, how="sum").compute())
    np.testing.assert_array_equal(sums.values.ravel(), values.sum((1, 2))[::-1])
    assert emulator.counters().nvcomp_calls == 1
    assert emulator.counters().kernel_launches < 16


def test_under_dask_a_task_takes_64_mib(cupy, tmp_path):
    group = zarr.create_group(tmp_path)
    layout = {"shape": (64, 1024, 1024), "chunks": (1, 1024, 1024), "dimension_names": "tyx"}
    group.create_array("v", dtype="f4", **layout)
    options = {"chunks": {}, "prototype": "cupy", "consolidated": False, **ENGINE}
    host, device = (
        xr.open_dataset(tmp_path, decompress=x, **options).v for x in ("host", "device")
    )
    assert (batched(host.data).npartitions, batched(device.data).npartitions) == (16, 4)
    assert batched(device.mean(["y", "x"]).data).npartitions == 4
    with dask.config.set({"array.chunk-size": "32MiB"}):
        assert batched(device.data).npartitions == 8


@pytest.mark.parametrize("where", ["host", "device"])
def test_each_file_of_a_tile_is_named_when_it_fails(tmp_path, where, small_batches):
    small_batches(2**20 - 1 if where == "host" else 2**29)  # too small for the host to lay out
    path, values, _ = write_small(tmp_path, "blosc")
    file, options = path / "v/37.0.0", {"prototype": "cupy", "decompress": where}
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(CorruptDataError, match=r"v/37\.0\.0"):
        xb.open_array(path, "v", **options)[...]
    file.unlink()
    with pytest.raises(MissingChunkError, match=r"v/37\.0\.0"):
        xb.open_array(path, "v", missing_chunks="raise", **options)[...]
    values[37] = 0
    assert_same_bits(xb.open_array(path, "v", **options)[...].get(), values)
    file.symlink_to(tmp_path / "lost")
    with pytest.raises(StoreError, match=r"37\.0\.0.*is a link"):
        xb.open_array(path, "v", **options)[...]
