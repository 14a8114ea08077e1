"""decompress="device". No test hands a real nvCOMP damage, on which its behaviour is undefined."""

import gzip
import sys
import warnings

import numpy as np
import pytest
import zarr
import zstandard
from zarr.codecs import BloscCodec, Crc32cCodec, GzipCodec, ZstdCodec

import xr_backend as xb
from xr_backend.errors import CorruptDataError, DeviceError
from xr_backend.read.cuda import nvcomp

pytestmark = pytest.mark.gpu(nvcomp=True)

VALUES = np.arange(4000, dtype="int32") // 7
CHUNK = VALUES[1000:2000].tobytes()
UNSIZED = zstandard.ZstdCompressor(write_content_size=False)


@pytest.fixture
def calls(cupy, monkeypatch):
    """The number of chunks in each call to nvCOMP."""
    counts, decompress = [], nvcomp.Decompressor.decompress

    def spy(self, submission, entries, failed):
        counts.append(len(entries))
        decompress(self, submission, entries, failed)

    monkeypatch.setattr(nvcomp.Decompressor, "decompress", spy)
    return counts


def stored(path, *compressors, second_chunk=None, shards=None, **options):
    zarr.create_array(path, data=VALUES, chunks=(1000,), shards=shards, compressors=compressors)
    if second_chunk is not None:
        (path / "c/1").write_bytes(second_chunk)
    return xb.open_array(path, prototype="cupy", decompress="device", **options)


@pytest.mark.parametrize("shards", [None, (2000,), (4000,)])
@pytest.mark.parametrize(
    "chain", [[ZstdCodec()], [GzipCodec()], [ZstdCodec(checksum=True), Crc32cCodec()]], ids=str
)
def test_the_chunks_of_a_read_are_decoded_in_one_call(tmp_path, calls, chain, shards):
    np.testing.assert_array_equal(stored(tmp_path, *chain, shards=shards)[:].get(), VALUES)
    assert calls == [4]


@pytest.mark.parametrize("joined", [0, 2**20])
def test_frames_are_aligned_as_nvcomp_asks(cupy, tmp_path, monkeypatch, joined):
    addresses, decompress = [], nvcomp.Decompressor.decompress

    class Strict(nvcomp.Decompressor):
        def __init__(self, name):
            super().__init__(name)
            self.input_alignment = 16

        def decompress(self, submission, entries, failed):
            addresses.extend(entries[:, 0].tolist())
            decompress(self, submission, entries, failed)

    monkeypatch.setattr("xr_backend.read.cuda.decompress.Decompressor", Strict)
    monkeypatch.setattr("xr_backend.read.cuda.decompress._JOINED_BYTES", joined)
    np.testing.assert_array_equal(stored(tmp_path, ZstdCodec(), shards=(4000,))[:].get(), VALUES)
    assert [address % 16 for address in addresses] == [0] * 4


@pytest.mark.parametrize(
    ("codec", "chunk", "on_device"),
    [
        (ZstdCodec(), UNSIZED.compress(CHUNK), 4),
        (ZstdCodec(), UNSIZED.compress(CHUNK[:100]) + UNSIZED.compress(CHUNK[100:]), 3),
        (ZstdCodec(), b"\x50\x2a\x4d\x18\0\0\0\0" + zstandard.compress(CHUNK), 3),
        (GzipCodec(), gzip.compress(CHUNK[:100]) + gzip.compress(CHUNK[100:]), 3),
    ],
    ids=["no size", "two frames", "skippable frame", "two members"],
)
def test_legal_chunks_that_nvcomp_does_not_take_go_to_the_host(
    tmp_path, calls, codec, chunk, on_device
):
    np.testing.assert_array_equal(stored(tmp_path, codec, second_chunk=chunk)[:].get(), VALUES)
    assert calls == [on_device]


@pytest.mark.parametrize(
    ("chain", "chunk"),
    [
        ([ZstdCodec(), Crc32cCodec()], zstandard.compress(CHUNK) + bytes(4)),
        ([ZstdCodec()], zstandard.compress(CHUNK)[:-5]),
        ([ZstdCodec()], zstandard.compress(CHUNK)[:5]),
        ([ZstdCodec()], zstandard.compress(CHUNK) + b"x"),
        ([ZstdCodec()], zstandard.compress(CHUNK * 2)),
        ([ZstdCodec()], b""),
        ([GzipCodec()], gzip.compress(CHUNK)[:-5]),
        ([GzipCodec()], gzip.compress(CHUNK[4:])),
        ([GzipCodec()], zstandard.compress(CHUNK)),
    ],
    ids=["checksum", "cut", "cut header", "tail", "long", "empty", "cut gzip", "short", "no gzip"],
)
def test_damage_that_the_host_can_see_never_reaches_nvcomp(tmp_path, calls, chain, chunk):
    with pytest.raises(CorruptDataError, match="c/1"):
        stored(tmp_path, *chain, second_chunk=chunk)[1000:2000]
    assert calls == []


@pytest.mark.parametrize("batch", [4000, 2**20])
def test_each_chunks_size_is_checked_afterwards(cupy, tmp_path, small_batches, batch):
    small_batches(batch)
    array = stored(tmp_path, ZstdCodec(), second_chunk=UNSIZED.compress(CHUNK[4:]))
    with pytest.raises(CorruptDataError, match=r"key 'c/1'.*3996 bytes in place of 4000"):
        array[:]
    np.testing.assert_array_equal(array[2000:].get(), VALUES[2000:])


def test_each_chunks_status_is_checked_afterwards(emulator, tmp_path):
    damaged = bytearray(gzip.compress(CHUNK))
    damaged[40] ^= 0xFF
    with pytest.raises(CorruptDataError, match=r"key 'c/1'.*status 12"):
        stored(tmp_path, GzipCodec(), second_chunk=damaged)[:]


@pytest.mark.parametrize(
    ("chain", "options", "reason"),
    [
        ([BloscCodec()], {}, "its codecs are bytes, blosc"),
        ([Crc32cCodec(), ZstdCodec()], {}, "bytes, crc32c, zstd"),
        ([GzipCodec(), ZstdCodec()], {}, "bytes, gzip, zstd"),
        ([ZstdCodec()], {"chunk_cache": "1MB"}, "chunk_cache"),
        ([Crc32cCodec()], {}, None),
    ],
)
def test_falling_back_on_the_host_is_said_once(tmp_path, calls, chain, options, reason):
    array = stored(tmp_path, *chain, **options)
    with warnings.catch_warnings(record=True, action="always") as said:
        for _ in range(2):
            np.testing.assert_array_equal(array[:].get(), VALUES)
    assert [reason in str(each.message) for each in said] == [True] * bool(reason)
    assert calls == []


def test_without_nvcomp_the_error_says_what_to_install(cupy, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "nvidia", None)
    nvcomp.load_library.cache_clear()
    with pytest.raises(DeviceError, match=r"needs nvCOMP.*xr_backend\[cuda13\]"):
        stored(tmp_path, ZstdCodec())[:]
