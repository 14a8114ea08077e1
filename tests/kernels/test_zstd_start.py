"""A zstd chunk without a checksum is decoded only as far as the last wanted value."""

import numpy as np
import pytest
import zstandard

import xr_backend as xb
from tests import cases, frames
from tests.catalog import samples
from tests.frames import LINKED, open_with
from xr_backend.errors import CorruptDataError

pytestmark = pytest.mark.skipif(not LINKED, reason="the kernel cannot call zstd here")
SHAPE = (12, 100, 130)


def field(rng, dtype="f4"):
    return (rng.standard_normal(SHAPE).cumsum(-1).round(1) * 10).astype(dtype)


def in_flushes(data, sizes):
    """Blocks of any length, as a writer that streams may leave."""
    stream = zstandard.ZstdCompressor(1).compressobj()
    pieces = np.split(np.frombuffer(data, "u1"), sizes)
    flushed = (stream.compress(p) + stream.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK) for p in pieces)
    return b"".join(flushed) + stream.flush()


@pytest.mark.parametrize("seed", range(12))
def test_any_selection_has_the_stored_values(tmp_path, seed, handed_back):
    rng = np.random.default_rng(seed)
    values = field(rng, cases.choose(rng, ["i2", ">f4", "f8"]))
    cuts = np.sort(rng.integers(1, values.nbytes, 9)) // (8192 if seed % 2 else 1)
    encode = [
        lambda data: zstandard.compress(data, int(rng.integers(-1, 10))),
        lambda data: in_flushes(data, cuts * (8192 if seed % 2 else 1)),
    ][seed % 3 == 0]
    order, shards = rng.permutation(3).tolist(), cases.choose(rng, [None, SHAPE])
    frames.write(tmp_path, values, SHAPE, samples.ZSTD, encode, order=order, shards=shards)
    array = open_with("compiled", tmp_path)
    for _ in range(20):
        stops = [int(rng.integers(1, n + 1)) for n in SHAPE]
        key = [slice(int(rng.integers(n)), n, int(rng.integers(1, 4))) for n in stops]
        axis = rng.integers(3)
        key[axis] = cases.choose(
            rng, [key[axis], slice(stops[axis] - 1, None, -2), rng.integers(stops[axis], size=4)]
        )
        np.testing.assert_array_equal(array[tuple(key)], values[tuple(key)])
    assert not handed_back


def with_a_short_block(values, number, *, checksum=False):
    """A frame of raw blocks, one of which lacks a value, so that all after it are misplaced."""
    data, size = values.tobytes(), 2**17
    blocks = [data[at : at + size] for at in range(0, len(data), size)]
    blocks[number] = blocks[number][4:]
    header = bytes([0x28, 0xB5, 0x2F, 0xFD, 0xA0 | 4 * checksum]) + len(data).to_bytes(4, "little")
    heads = [len(block) << 3 | (n == len(blocks) - 1) for n, block in enumerate(blocks)]
    body = (head.to_bytes(3, "little") + block for head, block in zip(heads, blocks, strict=True))
    return header + b"".join(body) + bytes(4 * checksum)


@pytest.mark.parametrize(
    ("number", "checksum", "step", "is_read"),
    [(3, False, 0, True), (3, False, 11, False), (0, False, 0, False), (3, True, 0, False)],
)
def test_damage_goes_unseen_only_after_the_wanted_values(tmp_path, number, checksum, step, is_read):
    values = field(np.random.default_rng(0))
    stored = with_a_short_block(values, number, checksum=checksum)
    frames.write(tmp_path, values, SHAPE, samples.ZSTD, lambda _: stored)
    array = open_with("compiled", tmp_path)
    if is_read:
        np.testing.assert_array_equal(array[step], values[step])
    else:
        with pytest.raises(CorruptDataError):
            array[step]
    assert xb.verify(tmp_path, progress=False).damaged
