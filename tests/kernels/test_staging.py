"""The kernel that takes chunks apart for a GPU makes the plain path's tables."""

import numcodecs
import numpy as np
import pytest

from tests import frames
from tests.cases import assert_same_bits, choose
from tests.catalog import samples
from tests.catalog.samples import CRC, LITTLE, numcodec, v3_array
from tests.faults.conftest import posix_only
from tests.kernels.test_against_numpy import random_compressor
from xr_backend.errors import CorruptDataError
from xr_backend.kernels import native
from xr_backend.read.cuda.framing import framing_of
from xr_backend.read.cuda.streams import Layout, room_needed, stage
from xr_backend.read.stages import Pieces


@pytest.mark.parametrize("seed", range(100))
def test_the_same_tables_and_bytes(seed):
    rng = np.random.default_rng(seed)
    count, codec = int(rng.integers(1, 3000)), None
    while codec is None or "shuffle" in codec["name"]:
        codec, encode = random_compressor(rng, 4, 4 * count)
    checksums = choose(rng, [[], [CRC] * frames.LINKED, [numcodec("fletcher32")]])
    meta = samples.parse(v3_array([LITTLE, codec, *checksums], "int32", shape=(count,)))
    framing, chunks = framing_of(meta), []
    for _ in range(4):
        stored = encode(frames.smooth_values(rng, (count,), "i4").tobytes())
        stored = framing.checksums[0].encode(stored) if checksums else stored
        chunks.append(None if rng.random() < 0.2 else memoryview(stored))
    pieces, layout = Pieces.of(chunks), Layout(4 * count, 4 * count + 8, (choose(rng, [1, 4]), 1))
    rooms = [np.zeros(room_needed(pieces, layout), "u1") for _ in range(2)]
    tables = native.stage(framing.for_kernel, *layout, *pieces, room=rooms[0])
    expected = stage(framing, layout, pieces, rooms[1], compiled=False)
    if expected is None:
        assert tables is None
        assert any(chunk and not chunk[2] & 0xE2 for chunk in chunks)  # blosclz
    else:
        assert tables == tuple(table.tobytes() for table in expected)
        assert_same_bits(*rooms)
        if len(expected.streams):
            assert native.stage(framing.for_kernel, *layout, *pieces, room=rooms[0][:0]) is None


@pytest.mark.parametrize("byte", [0, 255, None])
@pytest.mark.parametrize("size", [1, 2, 3, 511, 512, 513, 131070, 300_001])
def test_fletcher32(tmp_path, handed_back, size, byte):
    noise = np.random.default_rng(size).integers(0, 256, size, "u1")
    values, encode = noise if byte is None else np.full(size, byte, "u1"), numcodecs.Fletcher32()
    frames.write(
        tmp_path, values, (size,), numcodec("fletcher32"), lambda x: bytes(encode.encode(x))
    )
    assert_same_bits(frames.open_with("compiled", tmp_path)[...], values)
    assert not handed_back
    (file := tmp_path / "c/0").write_bytes(bytes([values[0] ^ 1]) + file.read_bytes()[1:])
    with pytest.raises(CorruptDataError, match="fletcher32"):
        frames.open_with("compiled", tmp_path)[...]


@posix_only
def test_files_that_are_odd_or_do_not_fit_are_left(tmp_path):
    for name, content in {"a": b"abc", "b": b"", "long": bytes(9), "c": b"defg"}.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "link").symlink_to("absent")
    names = "a", "absent", "b", "long", ".", "link", "c", "c"
    paths = b"".join(bytes(tmp_path / name) + b"\0" for name in names)
    room, places = np.zeros(10, "u1"), np.full((len(names), 3), 9)
    native.read_files(paths, 8, room.data, places)
    left = [9, 9, 9]
    assert places.tolist() == [[0, 0, 3], [-1] * 3, [0, 3, 3], left, left, left, [0, 3, 7], left]
    assert room.tobytes() == b"abcdefg\0\0\0"
