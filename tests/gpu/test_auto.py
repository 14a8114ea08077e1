"""decompress="auto", and what `explain` says of it."""

import numpy as np
import pytest
import xarray as xr
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec, GzipCodec, ZstdCodec

import xr_backend as xb
from xr_backend.read.cuda import nvcomp

pytestmark = [pytest.mark.gpu(nvcomp=True), pytest.mark.filterwarnings("error::RuntimeWarning")]

MIB, CRC = 2**20, Crc32cCodec()
CASES = {
    "zstd": ([ZstdCodec(), CRC], MIB, {}, "device, since its chunks of 1.00 MiB should gain"),
    "blosc": ([BloscCodec(cname="lz4"), CRC], 8 * MIB, {}, "device, since"),
    "gzip": ([GzipCodec(level=1), CRC], 4 * MIB, {}, "device, since"),
    "long gzip": ([GzipCodec(level=1), CRC], 5 * MIB, {}, "host, since its chunks of 5.00 MiB are"),
    "small": ([ZstdCodec(), CRC], MIB // 2, {}, "host, since its chunks of 512.00 kiB are under"),
    "no checksum": ([BloscCodec()], MIB, {}, "host, since no checksum"),
    "zstd's own": ([ZstdCodec(checksum=True)], MIB, {}, "host, since no checksum"),
    "checksum first": ([CRC, ZstdCodec()], MIB, {}, "host, since its codecs are bytes, crc32c"),
    "blosclz": ([BloscCodec(cname="blosclz"), CRC], MIB, {}, "host, since a GPU cannot undo"),
    "plain": ([CRC], MIB, {}, "host, since its chunks are not compressed"),
    "cache": ([ZstdCodec(), CRC], MIB, {"chunk_cache": "9MB"}, "host, since chunk_cache"),
    "numpy": ([ZstdCodec(), CRC], MIB, {"prototype": "numpy"}, "host, since its blocks do not"),
    "asked for": ([ZstdCodec()], 99, {"decompress": "device"}, "device, since decompress="),
}


@pytest.fixture
def used(cupy, monkeypatch):
    """A list that grows with each call to nvCOMP."""
    calls, decompress = [], nvcomp.decompress
    monkeypatch.setattr(nvcomp, "decompress", lambda *a: calls.append(a) or decompress(*a))
    return calls


def opened(path, compressors, size, **options):
    """A field of which one chunk is stored, and its values."""
    values = np.zeros(size + 9, "u1")
    values[:99] = range(99)
    layout = {"chunks": (size,), "compressors": compressors, "dimension_names": "x"}
    zarr.create_group(path).create_array("v", data=values, **layout)
    options = {"prototype": "cupy", "decompress": "auto", "consolidated": False, **options}
    return xr.open_dataset(path, engine="xr_backend", **options).v[:200], values[:200]


@pytest.mark.parametrize("chunks", [None, {}], ids=["lazy", "dask"])
@pytest.mark.parametrize("case", CASES)
def test_it_does_what_explain_says(tmp_path, used, case, chunks):
    compressors, size, options, said = CASES[case]
    field, values = opened(tmp_path, compressors, size, chunks=chunks, **options)
    assert f"'v' is decompressed on the {said}" in repr(xb.explain(field))
    np.testing.assert_array_equal(xb.to_host(field.compute().data), values)
    assert bool(used) == said.startswith("device")


def test_the_default_is_the_host_and_needs_no_word(tmp_path, used):
    field, _ = opened(tmp_path, [ZstdCodec(), CRC], MIB, decompress=None)
    assert "decompressed" not in repr(xb.explain(field))
    field.compute()
    assert not used


def test_without_nvcomp_it_is_the_host(tmp_path, used, monkeypatch):
    monkeypatch.setattr(nvcomp, "_find_library", lambda: None)
    field, values = opened(tmp_path, [ZstdCodec(), CRC], MIB)
    assert "host, since nvCOMP is not installed" in repr(xb.explain(field))
    np.testing.assert_array_equal(field.data.get(), values)


@pytest.mark.parametrize("fletcher32", [False, True])
def test_an_hdf5_file_with_checksums(tmp_path, used, fletcher32):
    h5py, values = pytest.importorskip("h5py"), np.arange(MIB // 4, dtype="f4")
    with h5py.File(path := tmp_path / "file.nc", "w") as file:
        storage = {"chunks": values.shape, "compression": 1, "fletcher32": fletcher32}
        file.create_dataset("v", data=values, shuffle=True, **storage)
    array = xb.open_array(path, "v", prototype="cupy", decompress="auto")
    np.testing.assert_array_equal(array[:99].get(), values[:99])
    assert bool(used) == fletcher32
