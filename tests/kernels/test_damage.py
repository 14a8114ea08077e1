"""A damaged chunk gives what it gives on the NumPy path: the same error, or the same values."""

import itertools
import os
import random
import struct
import threading
from contextlib import nullcontext, suppress

import numpy as np
import pytest
import zstandard

from tests import frames
from tests.catalog import samples
from tests.faults.conftest import posix_only
from tests.faults.test_damage import damages, lay_out
from tests.frames import open_with
from tests.kernels import fuzzing
from xr_backend.cli.bench import page_cache
from xr_backend.errors import CorruptDataError, StoreError, XrBackendError
from xr_backend.kernels import native
from xr_backend.kernels.native import Codec, Codecs, Format, Placing, Rule

SEEDS = list(fuzzing.seeds())
WORDS = [0, 1, 3, 16, 20, 127, 128, 511, 3199, 3200, 3201, 2**31 - 1, 2**31, 2**32 - 1]
DECODED = [
    *(
        "plain",
        "big",
        "transpose",
        "crc32c",
        "zstd",
        "zstd-checksum",
        "zstd-crc32c",
        "gzip",
        "zlib",
    ),
    *("lz4", "shuffle", "v2-fortran", *(name for name in samples.NAMES if "blosc" in name)),
]


def outcome(kernels, path):
    try:
        return open_with(kernels, path)[...].tobytes()
    except XrBackendError as error:
        return type(error), str(error)


@pytest.mark.parametrize("name", DECODED)
def test_the_same_error_or_values(tmp_path, name):
    file, stored, _ = lay_out(tmp_path, name, "end", False)
    rng = random.Random(name)
    for damaged in (each for _ in range(3) for each in damages(stored, rng)):
        file.write_bytes(damaged)
        assert outcome("compiled", tmp_path) == outcome("numpy", tmp_path)


@pytest.mark.parametrize("number", range(len(SEEDS)))
def test_hostile_sizes_and_offsets(number):
    target, sound = SEEDS[number]
    assert target(sound) is not None
    rng = random.Random(number)
    for _ in range(150):
        damaged = bytearray(sound)
        for _ in range(rng.choice([1, 1, 2])):
            at = 2 + rng.randrange(min(rng.choice([16, 64, 10**6]), len(sound) - 6))
            if rng.random() < 0.5:
                damaged[at] ^= 1 << rng.randrange(8)
            else:
                word = rng.choice([*WORDS, len(sound) - rng.randrange(8)])
                struct.pack_into("<I", damaged, at - (at - 2) % 4, word)
        target(bytes(damaged[: rng.choice([None] * 9 + [rng.randrange(len(sound))])]))


@posix_only
@pytest.mark.parametrize("oddity", ["folder", "pipe", "link", "long", "empty"])
def test_something_else_in_a_chunks_place(tmp_path, oddity):
    frames.write(tmp_path, np.arange(12.0), (4,), samples.ZSTD, zstandard.compress)
    (file := tmp_path / "c/1").unlink()
    {
        "folder": file.mkdir,
        "pipe": lambda: os.mkfifo(file),
        "link": lambda: file.symlink_to("nowhere"),
        "long": lambda: file.write_bytes(bytes(2**20)),
        "empty": file.touch,
    }[oddity]()
    assert "key 'c/1'" in outcome("compiled", tmp_path)[1]
    assert outcome("compiled", tmp_path) == outcome("numpy", tmp_path)


@pytest.mark.parametrize("times", [1, 99])
def test_a_shard_that_is_written_into_while_the_kernel_reads_it(tmp_path, monkeypatch, times):
    """The read starts again, and so gives all new values or an error."""
    frames.write(tmp_path, np.zeros(12), (4,), None, bytes, shards=(12,))
    file, run, writes = tmp_path / "c/0", Placing._run, []

    def writing(*arguments):
        present = run(*arguments)
        if len(writes) < times:
            writes.append(np.full(12, len(writes) + 1.0))
            with file.open("r+b") as opened:
                opened.write(writes[-1].tobytes())
            os.utime(file, (0, len(writes)))
        return present

    monkeypatch.setattr(native.Placing, "_run", writing)
    found = outcome("compiled", tmp_path)
    assert found == np.ones(12).tobytes() if times == 1 else issubclass(found[0], StoreError)


@pytest.mark.parametrize(
    ("inside", "target", "place"),
    [
        (range(5, 9), range(4), [0, 0, 8]),
        (range(-1, 3), range(4), [0, 0, 8]),
        (np.array([0, 1, 2, 8]), range(4), [0, 0, 8]),
        (range(4), range(1, 5), [0, 0, 8]),
        (range(4), np.array([0, 1, -1, 3]), [0, 0, 8]),
        (range(4), range(4), [1, 0, 8]),
        (range(4), range(4), [0, 1, 9]),
        (range(4), range(4), [0, -1, 7]),
    ],
)
def test_a_plan_that_leads_out_of_bounds_is_refused(inside, target, place):
    memory = np.zeros(6, "u1")
    placing = Placing(
        Format(Codecs(Codec.RAW), b"\0", (8,), (1,)),
        Rule(),
        [((0,), 1, (inside,), target)],
        memory[1:5],
    )
    assert placing.from_buffers([b"\1" * 8], np.array(place)[:, None]) is None
    assert not memory.any()


def test_a_part_that_lacks_a_wanted_block_is_refused():
    block, every = np.zeros(6, "u1"), range(6)
    format = Format(Codecs(Codec.RAW), b"\0", (8,), (1,))
    placing = Placing(format, Rule(), [((0,), 1, (every,), every)], block)
    assert placing.from_part(b"", [0, 3], [b"ab", b"def"]) is None
    assert placing.from_part(b"", [0], [b"ab"]) is None
    assert placing.from_part(b"", [0, 2], [b"ab", b"cdef"]) == 1
    assert block.tobytes() == b"abcdef"


@pytest.mark.parametrize("window", [0, 8, 22 << 3, 255])
def test_a_zstd_window_that_no_writer_chooses(tmp_path, window):
    values = np.tile(np.random.default_rng(0).integers(0, 9, 20_000, "u1"), 3)
    stored = bytearray(zstandard.ZstdCompressor(write_content_size=False).compress(values))
    stored[5] = window
    frames.write(tmp_path, values, values.shape, samples.ZSTD, lambda _: bytes(stored))
    assert outcome("compiled", tmp_path) == outcome("numpy", tmp_path)
    assert outcome("compiled", tmp_path)[0] is CorruptDataError


@pytest.mark.parametrize("kernels", ["compiled", "numpy"])
def test_a_blosclz_match_whose_length_overflows(tmp_path, kernels):
    size, stream = 2**24, b"\0a\xe0" + b"\xff" * 8_500_000 + b"\0\0\0a"
    stored = frames.assemble(
        (2, 1, 0x10, 1, size, size), [struct.pack("<I", len(stream)) + stream], [0]
    )
    frames.write(
        tmp_path, np.zeros(size, "u1"), (size,), samples.blosc("blosclz"), lambda _: stored
    )
    assert outcome(kernels, tmp_path)[0] is CorruptDataError


@pytest.mark.skipif(not hasattr(os, "posix_fadvise"), reason="needs Linux")
def test_a_shard_that_is_partly_in_the_page_cache(tmp_path):
    values = np.arange(2**18)
    frames.write(tmp_path, values, (2**12,), None, bytes, shards=values.shape)
    array = open_with("compiled", tmp_path)
    page_cache.evict([str(tmp_path / "c/0")])
    with (tmp_path / "c/0").open("rb", buffering=0) as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        file.read(40_000)
    np.testing.assert_array_equal(array[...], values)


@posix_only
def test_a_chunk_file_that_is_written_into_is_handed_back(tmp_path, handed_back):
    """Its time stands in for the writes. Sooner or later, one falls within a read."""
    frames.write(tmp_path, np.zeros(2**22, "u1"), (2**22,), None, bytes)
    array, done = open_with("compiled", tmp_path), threading.Event()

    def touch():
        for number in itertools.count():
            os.utime(tmp_path / "c/0", (0, number))
            if done.is_set():
                return

    thread = threading.Thread(target=touch)
    thread.start()
    try:
        with suppress(StoreError):
            while not handed_back:  # until the test times out
                array[...]
    finally:
        done.set()
        thread.join()
    assert handed_back[0] == "from_files"


@pytest.mark.parametrize("shards", [None, (3, 2**16)])
@pytest.mark.parametrize("surplus", [-8, 0, 8])
def test_an_uncompressed_chunk_is_read_to_its_place_and_no_further(
    tmp_path, shards, surplus, handed_back
):
    values, memory = np.arange(3.0 * 2**16).reshape(3, -1), np.zeros((4, 2**16))

    def encode(data):
        return (data + b"\1" * 8)[: len(data) + surplus] if data == values[2].tobytes() else data

    frames.write(tmp_path, values, (1, 2**16), None, encode, shards=shards)
    with pytest.raises(CorruptDataError) if surplus else nullcontext():
        open_with("compiled", tmp_path).read(out=memory[:3])
    assert not memory[3].any()
    if not surplus:
        np.testing.assert_array_equal(memory[:3], values)
        assert not handed_back
