"""decompress="device". No test hands a real nvCOMP damage, on which its behaviour is undefined."""

import gzip
import sys
import warnings
import zlib

import numcodecs
import numpy as np
import pytest
import zarr
import zstandard
from zarr.codecs import BloscCodec, Crc32cCodec, GzipCodec, ZstdCodec
from zarr.codecs.numcodecs import LZ4, Fletcher32, Zlib

import xr_backend as xb
from xr_backend.errors import CorruptDataError, DeviceError
from xr_backend.read.cuda import nvcomp

pytestmark = pytest.mark.gpu(nvcomp=True)

VALUES = np.arange(4000, dtype="int32") // 7
CHUNK = VALUES[1000:2000].tobytes()
UNSIZED = zstandard.ZstdCompressor(write_content_size=False)
FRAME = numcodecs.Blosc("lz4").encode(VALUES[1000:2000])


def with_word(frame, at, word):
    return frame[:at] + word.to_bytes(4, "little") + frame[at + 4 :]


@pytest.fixture
def calls(cupy, monkeypatch):
    """The number of streams in each call to nvCOMP."""
    counts, decompress = [], nvcomp.decompress

    def spy(codec, entries, scratch):
        counts.append(len(entries))
        return decompress(codec, entries, scratch)

    monkeypatch.setattr(nvcomp, "decompress", spy)
    return counts


def stored(path, *compressors, second_chunk=None, shards=None, **options):
    with warnings.catch_warnings(action="ignore"):  # that numcodecs' codecs are not in the spec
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


@pytest.mark.parametrize(
    "codec", [ZstdCodec(), BloscCodec(cname="zstd"), Zlib()], ids=["zstd", "blosc", "zlib"]
)
def test_streams_are_aligned_as_nvcomp_asks(cupy, tmp_path, monkeypatch, codec):
    addresses, decompress = [], nvcomp.decompress

    def spy(codec, entries, scratch):
        addresses.extend(entries[:, [0, 2]].ravel().tolist())
        return decompress(codec, entries, scratch)

    monkeypatch.setattr(nvcomp, "decompress", spy)
    monkeypatch.setattr(nvcomp, "alignments", lambda codec: (16, 8))
    np.testing.assert_array_equal(stored(tmp_path, codec, shards=(4000,))[:].get(), VALUES)
    assert [address % 16 for address in addresses] == [0] * 8


@pytest.mark.parametrize(
    ("codec", "chunk", "on_device"),
    [
        (ZstdCodec(), UNSIZED.compress(CHUNK), 4),
        (ZstdCodec(), UNSIZED.compress(CHUNK[:100]) + UNSIZED.compress(CHUNK[100:]), 3),
        (ZstdCodec(), b"\x50\x2a\x4d\x18\0\0\0\0" + zstandard.compress(CHUNK), 3),
        (GzipCodec(), gzip.compress(CHUNK[:100]) + gzip.compress(CHUNK[100:]), 3),
        (BloscCodec(cname="zstd"), numcodecs.Blosc("blosclz").encode(CHUNK), 3),
    ],
    ids=["no size", "two frames", "skippable frame", "two members", "blosclz"],
)
def test_legal_chunks_that_nvcomp_does_not_take_go_to_the_host(
    tmp_path, calls, monkeypatch, codec, chunk, on_device
):
    monkeypatch.setattr("xr_backend.read.cuda.decompress._MOST_CHUNKS", 1)  # a whole tile goes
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
        ([Zlib()], b"\x79" + zlib.compress(CHUNK)[1:]),
        ([LZ4()], numcodecs.LZ4().encode(CHUNK * 2)),
        ([BloscCodec()], FRAME[:-1]),
        ([BloscCodec()], with_word(FRAME, 4, 8000)),
        ([BloscCodec()], with_word(FRAME, 16, len(FRAME) - 2)),
        ([BloscCodec()], with_word(FRAME, 16, 2**32 - 4)),
        ([BloscCodec()], with_word(FRAME, 20, len(FRAME))),
        ([BloscCodec()], with_word(FRAME, 20, 2**32 - 4)),
    ],
    ids=[
        *("checksum", "cut", "cut header", "tail", "long", "empty", "cut gzip", "short", "no gzip"),
        *("no zlib", "long lz4", "cut blosc", "long blosc", "late block", "negative offset"),
        *("long stream", "negative length"),
    ],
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


@pytest.mark.parametrize("byte", [0, 255])
@pytest.mark.parametrize("size", [1, 131070, 300_001])
def test_checksums_of_long_runs(calls, tmp_path, size, byte):
    values, chain = np.full(size, byte, "u1"), [Fletcher32(), Zlib()]
    zarr.create_array(tmp_path, data=values, chunks=(size,), compressors=chain, fill_value=1)
    array = xb.open_array(tmp_path, prototype="cupy", decompress="device")
    np.testing.assert_array_equal(array[:].get(), values)
    assert calls == [1]


def test_a_zlib_stream_that_decodes_to_other_values_is_noticed(cupy, tmp_path):
    other = zlib.compress(CHUNK[::-1])[:-4] + zlib.compress(CHUNK)[-4:]
    with pytest.raises(CorruptDataError, match=r"key 'c/1'.*Adler-32"):
        stored(tmp_path, Zlib(), second_chunk=other)[:]


@pytest.mark.parametrize("codec", [Zlib(), ZstdCodec()], ids=["zlib", "zstd"])
def test_a_checksum_within_the_compressor_is_checked(calls, tmp_path, codec):
    other = CHUNK[::-1] + bytes(numcodecs.Fletcher32().encode(CHUNK))[-4:]
    compress = zlib.compress if isinstance(codec, Zlib) else zstandard.compress
    array = stored(tmp_path, Fletcher32(), codec, second_chunk=compress(other))
    with pytest.raises(CorruptDataError, match=r"key 'c/1'.*Fletcher-32"):
        array[:]
    np.testing.assert_array_equal(array[2000:].get(), VALUES[2000:])
    assert calls == [4, 2]


@pytest.mark.parametrize(
    ("chain", "options", "reason"),
    [
        ([BloscCodec(cname="blosclz")], {}, "Blosc with blosclz"),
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
    monkeypatch.setattr(nvcomp, "_find_library", nvcomp._find_library.__wrapped__)
    with pytest.raises(DeviceError, match=r"(?s)needs nvCOMP.*pip install nvidia-libnvcomp-cu13"):
        stored(tmp_path, ZstdCodec())[:]
