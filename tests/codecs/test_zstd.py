"""Zstandard's frames, and the path that decodes many small chunks in one call."""

import numpy as np
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from xr_backend.codecs import zstd
from xr_backend.errors import CorruptDataError

SKIPPABLE = b"\x53\x2a\x4d\x18\x03\0\0\0abc"


@st.composite
def frames(draw, size):
    """Some bytes, and one of the ways to store them."""
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    raw = rng.integers(0, draw(st.sampled_from([1, 4, 256])), size, np.uint8).tobytes()
    style = draw(st.sampled_from(["usual"] * 8 + ["checksum", "unsized", "two", "skip", "blocks"]))
    compressor = zstandard.ZstdCompressor(
        write_checksum=style == "checksum", write_content_size=style != "unsized"
    )
    if style == "blocks":
        stream = compressor.compressobj(size)
        first = stream.compress(raw[:1]) + stream.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
        return raw, first + (stream.compress(raw[1:]) if raw[1:] else b"") + stream.flush()
    stored = b"".join(map(compressor.compress, [raw[:1], raw[1:]] if style == "two" else [raw]))
    return raw, SKIPPABLE + stored + SKIPPABLE if style == "skip" else stored


def decode(pieces, size):
    out = memoryview(bytearray(len(pieces) * size))
    zstd.Zstd().decode_all(list(map(memoryview, pieces)), out, size)
    return bytes(out)


@given(st.sampled_from([2, 255, 256, 4608, 300_000]), st.data())
def test_any_mix_of_frames_decodes(size, data):
    raws, pieces = zip(*data.draw(st.lists(frames(size), min_size=1, max_size=5)), strict=True)
    assert decode(pieces, size) == b"".join(raws)


@given(st.sampled_from([2, 256, 4608, 300_000]), st.sampled_from([0, 0, 0, -1, 1]), st.data())
def test_single_frames_are_those_that_the_library_reads_as_one(size, extra, data):
    pieces = [piece for _, piece in data.draw(st.lists(frames(size), min_size=1, max_size=5))]
    pieces[-1] = (pieces[-1] + b"\0")[: len(pieces[-1]) + extra]

    def is_single(piece):
        reader = zstandard.ZstdDecompressor().decompressobj()
        return len(reader.decompress(piece)) == size and reader.eof and not reader.unused_data

    assert [zstd.is_single_frame(piece, size) for piece in pieces] == list(map(is_single, pieces))


def test_small_chunks_take_one_call(monkeypatch):
    calls, fill = [], zstd._fill
    monkeypatch.setattr(zstd, "_fill", lambda *args: calls.append(fill(*args)))
    raws = [bytes([n, 1, 2]) * 100 for n in range(50)]
    assert decode(list(map(zstandard.compress, raws)), 300) == b"".join(raws)
    assert len(calls) == 1


@pytest.mark.parametrize("place", range(3))
def test_errors_that_cancel_out_in_a_joined_batch_are_noticed(place):
    sound, short, long = (zstandard.compress(bytes(range(n))) for n in (100, 99, 101))
    for pair in ([short, long], [sound[:-1], sound[-1:] + sound], [sound + sound, b""]):
        with pytest.raises(CorruptDataError):
            decode([sound] * place + pair + [sound] * (2 - place), 100)
