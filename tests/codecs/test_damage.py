"""Damaged and hostile chunks give one of our errors, or values that owe nothing to old memory."""

import bz2
import lzma
import random
import struct
import tracemalloc
import zlib

import numcodecs
import numpy as np
import pytest
import zstandard
from numpy.testing import assert_array_equal

from tests.catalog import fuzzing, samples
from tests.catalog.samples import CRC, LITTLE, codec, numcodec, shard, v3_array
from xr_backend.errors import CorruptDataError, LimitError
from xr_backend.runtime.options import Limits


def attempt(name, damaged, old=0):
    """Decode it between sound chunks, with `old` in the scratch memory and after the input."""
    meta, values, stored = samples.sample(name)
    scratch = np.full(0 if meta.dtype.hasobject else 3 * values.nbytes, old, np.uint8)
    piece = memoryview(bytes(damaged) + bytes([old]) * 64)[: len(damaged)]
    try:
        stack = meta.chain.decode([stored, piece, stored], values.shape, scratch)
    except (CorruptDataError, LimitError):
        return None
    assert_array_equal(stack[::2], [values, values])
    return stack[1]


@pytest.mark.parametrize("name", samples.NAMES)
def test_flipped_bits(name):
    _, values, stored = samples.sample(name)
    rng, bits = random.Random(name), 8 * len(stored)
    for bit in [*rng.sample(range(min(bits, 192)), 40), *rng.sample(range(bits), 40)]:
        damaged = bytearray(stored)
        damaged[bit // 8] ^= 1 << bit % 8
        if (found := attempt(name, damaged)) is None:
            continue
        expected = values if name in samples.CHECKED else attempt(name, damaged, old=0x55)
        if found.dtype.hasobject:
            assert found.tolist() == expected.tolist()
        else:
            assert found.astype(expected.dtype).tobytes() == expected.tobytes()


@pytest.mark.parametrize("name", samples.NAMES)
def test_cut_and_extended_chunks(name):
    _, values, stored = samples.sample(name)
    rng, size = random.Random(name), len(stored)
    lengths = [*range(20), *range(size - 9, size), *rng.sample(range(size), 10)]
    for length in lengths:
        found = attempt(name, stored[:length])
        if name in ("zfp", "pcodec") and found is not None:  # they may end in padding
            assert_array_equal(found, values)
        else:
            assert found is None, length
    for extra in (b"\0", bytes(4), bytes(64), rng.randbytes(9), stored):
        if (found := attempt(name, stored + extra)) is not None:
            assert_array_equal(found, values)


# The start of an index without a checksum is a sound index of fewer chunks.
@pytest.mark.parametrize("name", [name for name in samples.NAMES if name != "checked-shard"])
@pytest.mark.parametrize("shape", [(4, 6, 5), (4, 6, 20)])
def test_a_sound_chunk_of_another_size_is_refused(name, shape):
    meta, _, stored = samples.sample(name)
    with pytest.raises(CorruptDataError):
        meta.chain.decode([stored] * 3, shape)


@pytest.mark.parametrize("name", ["zstd", "gzip", "bz2", "lzma"])
def test_a_second_stream_is_not_overlooked(name):
    assert attempt(name, samples.sample(name)[2] * 2) is None


BOMBS = {
    "zstd": zstandard.compress,
    "zstd-unsized": zstandard.ZstdCompressor(write_content_size=False).compress,
    "gzip": lambda data: zlib.compress(data, 1, 31),
    "zlib": lambda data: zlib.compress(data, 1),
    "bz2": lambda data: bz2.compress(data[: 2**20]) * (len(data) // 2**20),
    "lzma": lambda data: lzma.compress(data, preset=0),
    "lz4": numcodecs.LZ4().encode,
    "blosc": numcodecs.Blosc().encode,
}


@pytest.mark.parametrize("name", BOMBS)
def test_bombs_are_refused_before_they_expand(name):
    bomb, entry = BOMBS[name](bytes(2**24)), numcodec(name.partition("-")[0])
    for document, error in [
        (v3_array([LITTLE, entry]), CorruptDataError),
        (v3_array([LITTLE, samples.GZIP, entry]), CorruptDataError),
        (v3_array([shard((2, 3, 5), [LITTLE]), entry]), CorruptDataError),
        (v3_array([codec("vlen-utf8"), entry], "string", ""), LimitError),
    ]:
        chain = samples.parse(document, Limits(string_bytes=2**18)).chain
        tracemalloc.start()
        try:
            with pytest.raises(error, match="string_bytes" if error is LimitError else "more than"):
                chain.decode([bomb], samples.SHAPE)
            assert tracemalloc.get_traced_memory()[1] < 2**23
        finally:
            tracemalloc.stop()


@pytest.mark.parametrize(
    "stored",
    [
        struct.pack("<III", 2**32 - 1, 0, 0),
        struct.pack("<III", 2, 2**32 - 1, 0),
        struct.pack("<III", 2, 0, 2**32 - 1),
        struct.pack("<IIII", 3, 0, 0, 0),
        struct.pack("<IIIB", 2, 0, 1, 0xFF),
    ],
)
def test_string_counts_and_lengths_are_checked(stored):
    with pytest.raises(CorruptDataError):
        samples.sample("string")[0].chain.decode([stored], (2,))


def test_numbers_that_are_not_characters_are_refused():
    with pytest.raises(CorruptDataError, match="not a character"):
        samples.sample("utf32")[0].chain.decode([b"\xff" * 24], (1,))


ABSENT = 2**64 - 1


def read_index(entry, location="end"):
    """A shard of 100 bytes, whose index takes 32."""
    meta = samples.parse(v3_array([shard((2,), [LITTLE], [LITTLE], location)], shape=(4,)))
    return meta.sharding.decode_index(
        struct.pack("<4Q", ABSENT, ABSENT, *entry), (2,), 100
    ).tolist()


def test_index_entries_may_reach_the_edges():
    assert read_index((0, 68)) == [[-1, -1], [0, 68]]
    assert read_index((32, 68), "start") == [[-1, -1], [32, 68]]


@pytest.mark.parametrize(
    "entry",
    [(0, 69), (69, 0), (ABSENT, 8), (8, ABSENT), (ABSENT - 1, 8), (2**63, 2**63), (2**63 - 1,) * 2],
)
@pytest.mark.parametrize("location", ["start", "end"])
def test_index_entries_outside_the_shard_are_refused(entry, location):
    offset = entry[0] + 32 if location == "start" and entry[0] == 69 else entry[0]
    with pytest.raises(CorruptDataError, match="chunk 1"):
        read_index((offset, entry[1]), location)


def test_an_index_survives_encoding_but_no_damage():
    sharding = samples.parse(v3_array([shard((2, 3, 5), [LITTLE, CRC])])).sharding
    table = np.arange(16).reshape(2, 2, 2, 2)
    table[1, 0] = -1
    stored = bytes(sharding.encode_index(table))
    assert_array_equal(sharding.decode_index(stored, (2, 2, 2), 1000), table)
    for at in range(len(stored)):
        for damaged in (stored[:at], stored[:at] + bytes([stored[at] ^ 1]) + stored[at + 1 :]):
            with pytest.raises(CorruptDataError):
                sharding.decode_index(damaged, (2, 2, 2), 1000)


def test_fuzzed_inputs_raise_only_our_errors():
    rng, seeds = random.Random(0), list(fuzzing.seeds())
    for seed in seeds:
        if (target := fuzzing.TARGETS[seed[0]]) in (fuzzing.chunk, fuzzing.index):
            target(seed[1:])  # undamaged, they raise nothing at all
    for _ in range(1500):
        fuzzing.run(b"\1" + rng.randbytes(rng.choice([4, 7])))
        damaged = bytearray(rng.choice(seeds))
        damaged[rng.randrange(2, len(damaged))] = rng.randrange(256)
        fuzzing.run(bytes(damaged))
