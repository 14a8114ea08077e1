"""Whole shards on disk, with bits flipped, cut short and extended."""

import random

import numcodecs
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import xr_backend as xb
from tests.catalog import samples
from tests.catalog.samples import CRC, LITTLE, shard
from tests.faults.conftest import age, array_document, open_ours, put, write_field
from xr_backend.errors import CorruptDataError, LimitError
from xr_backend.read.fetch import local
from xr_backend.read.host import decoder

CHAINS = [name for name in samples.NAMES if "codecs" in samples.DOCUMENTS[name]]


def index_of(entries, checked=True):
    from google_crc32c import value

    index = np.array(entries, "<u8").tobytes()
    return index + value(index).to_bytes(4, "little") * checked


def lay_out(path, name, location, checked):
    """An array whose one object holds the sample: three times in a shard, or once in v2."""
    _, values, chunk = samples.sample(name)
    document = samples.DOCUMENTS[name]
    if name not in CHAINS:
        put(path / ".zarray", document)
        return path / "0.0.0", chunk, values
    codecs = [shard(samples.SHAPE, document["codecs"], [LITTLE, CRC][: 1 + checked], location)]
    fields = {key: document[key] for key in ("data_type", "fill_value")}
    shape = (3 * samples.SHAPE[0], *samples.SHAPE[1:])
    put(path / "zarr.json", array_document(shape, shape, codecs, **fields))
    first = (48 + 4 * checked) * (location == "start")
    index = index_of([(first + n * len(chunk), len(chunk)) for n in range(3)], checked)
    (path / "c/0/0").mkdir(parents=True)
    stored = index + 3 * chunk if first else 3 * chunk + index
    return path / "c/0/0/0", stored, np.concatenate([values] * 3)


def damages(stored, rng):
    size = len(stored)
    ends = [*range(min(52, size)), *range(max(0, size - 52), size)]
    for place in [*rng.sample(ends, 8), *rng.sample(range(size), 6)]:
        yield stored[:place] + bytes([stored[place] ^ 1 << rng.randrange(8)]) + stored[place + 1 :]
    for length in (0, size - 1, size - 16, rng.randrange(size)):
        yield stored[:length]
    for extra in (b"\0", b"\xff" * 16, rng.randbytes(52)):
        yield stored + extra


def attempt(array, old):
    """Read with `old` in the result and in all scratch memory."""
    for scratch in (decoder._SCRATCH, local._FETCHED):
        scratch.array((2**16,), np.uint8).fill(old)
    out = np.empty(array.shape, array.dtype)
    if not out.dtype.hasobject:
        out.view(np.uint8).fill(old)
    try:
        return bits(array.read(out=out))
    except (CorruptDataError, LimitError):
        return None


def bits(values):
    return values.tolist() if values.dtype.hasobject else values.tobytes()


@pytest.mark.parametrize(("location", "checked"), [("end", True), ("start", True), ("end", False)])
@pytest.mark.parametrize("name", samples.NAMES)
def test_a_damaged_shard(tmp_path, name, location, checked):
    file, stored, values = lay_out(tmp_path, name, location, checked)
    file.write_bytes(stored)
    array = xb.open_array(tmp_path)
    right = bits(values.astype(array.dtype))
    assert attempt(array, 0) == right
    for damaged in damages(stored, random.Random(f"{name}{location}{checked}")):
        file.write_bytes(damaged)
        found = attempt(array, 0)
        if checked and name in samples.CHECKED:
            assert found in (None, right)
        else:
            assert found == attempt(array, 0x55)


@pytest.mark.parametrize("way", [{"chunks": {}}, {"io": "mmap"}, {"chunk_cache": "1MB"}, "http"])
def test_damage_after_a_sound_read_is_named_and_can_be_mended(web, way):
    write_field(web.root)
    age(web.root)
    field = open_ours(web.url).t2m if way == "http" else open_ours(web.root, **way).t2m
    right, file = field.values, web.root / "t2m/c/1/0"
    stored = file.read_bytes()
    for damaged in (b"?" + stored[1:], stored[:-1], stored + b"\0"):
        file.write_bytes(damaged)
        with pytest.raises(CorruptDataError, match="variable 't2m', key 't2m/c/1/0'"):
            field[16:20].compute()
        assert_array_equal(field[:16], right[:16])
    file.write_bytes(stored)
    assert_array_equal(field, right)


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_entries_may_overlap_and_repeat(web, seed, remote):
    rng = np.random.default_rng(seed)
    body = rng.integers(0, 256, 600_000, np.uint8)
    offsets = rng.choice([0, 3, 5, 8, 40_000, 40_001, 599_992], 12)
    (web.root / "c").mkdir()
    (web.root / "c/0").write_bytes(body.tobytes() + index_of([(at, 8) for at in offsets]))
    put(web.root / "zarr.json", array_document((96,), (96,), [shard((8,), [LITTLE])], "uint8"))
    expected = np.concatenate([body[at : at + 8] for at in offsets])
    array = xb.open_array(web.url if remote else web.root)
    for key in (..., np.s_[20:50], np.s_[::-17]):
        assert_array_equal(array[key], expected[key])


def test_changing_a_result_leaves_the_cache_alone(tmp_path):
    values = np.empty(2, object)
    values[:] = [np.arange(3, dtype="<i4"), np.arange(2, dtype="<i4")]
    ragged = numcodecs.VLenArray("<i4")
    put(tmp_path / ".zarray", samples.v2_array(None, [ragged.get_config()], "|O", (2,)))
    (tmp_path / "0").write_bytes(ragged.encode(values))
    age(tmp_path)
    array = xb.open_array(tmp_path, chunk_cache="1MB")
    array[...][0][:] = 9
    assert array[0].tolist() == [0, 1, 2]


def test_a_read_only_result_is_left_alone(tmp_path):
    file, stored, values = lay_out(tmp_path, "blosc-lz4", "end", True)
    file.write_bytes(stored)
    out = np.frombuffer(bytes(values.nbytes), values.dtype).reshape(values.shape)
    with pytest.raises(ValueError, match="read-only"):
        xb.open_array(tmp_path).read(out=out)
    assert not out.any()
