"""Fuzz targets: whatever bytes the kernel takes, the NumPy path takes too, with the same values."""

import gzip
import zlib
from functools import cache

import numcodecs
import numpy as np
import zstandard

from tests import frames
from tests.catalog import samples
from tests.catalog.samples import BIG, CRC, GZIP, LITTLE, ZSTD, blosc, numcodec, v3_array
from xr_backend.catalog.stored import StoredArray
from xr_backend.codecs.blosc_blocks import BlockTable
from xr_backend.errors import CorruptDataError
from xr_backend.indexing.keys import outer_selection
from xr_backend.kernels import native
from xr_backend.kernels.native import Codec
from xr_backend.read.cuda.framing import framing_of
from xr_backend.read.cuda.streams import Layout, room_needed, stage
from xr_backend.read.host import stacks
from xr_backend.read.host.decoder import decode_part, decode_tile
from xr_backend.read.host.kernel import ChunkKernel, rule_of
from xr_backend.read.parts import Parting
from xr_backend.read.plan import Plan
from xr_backend.read.stages import Part, Pieces
from xr_backend.read.transform import Transform
from xr_backend.runtime.options import Options

SHAPE = (5, 4, 40)
NBYTES = 4 * 5 * 4 * 40
KEYS = [..., (3,), (slice(None), 1, slice(3, 38)), ([4, 0, 4], slice(None), slice(None, None, -3))]
CHAINS = [
    [LITTLE, blosc("lz4")],
    [samples.CYCLE, BIG, blosc("lz4")],
    [LITTLE, ZSTD],
    [LITTLE, GZIP],
    [LITTLE, numcodec("shuffle", elementsize=4), numcodec("zlib")],
    [LITTLE, numcodec("lz4")],
    [LITTLE, ZSTD, CRC],
    [LITTLE],
]


@cache
def _case(chain, key):
    meta = samples.parse(v3_array(CHAINS[chain], "int32", shape=SHAPE))
    selection = outer_selection(SHAPE, KEYS[key])
    (tile,) = Plan.of(meta, selection.groups)
    return meta, ChunkKernel.of(StoredArray(None, "", meta, Options())), tile, selection.flat_shape


def _exactly(data):
    """In memory of its own, so that a sanitizer sees any read past its end."""
    return np.frombuffer(data, np.uint8).copy().data


def _compare(case, by_kernel, by_numpy):
    """Gives the values, or None if the bytes are refused."""
    meta, kernel, tile, shape = case
    try:
        expected = stacks.wanted_values(tile, by_numpy().values).astype(meta.dtype)
    except CorruptDataError:
        expected = None
    if kernel is None:  # it was not built
        return expected
    block = np.full(shape, 0x55555555, meta.dtype)
    rule = rule_of(Transform.identity(meta.dtype), kernel.stored, meta.dtype)
    if by_kernel(kernel.placing(tile, rule, block)) is not None:
        assert expected is not None
        np.testing.assert_array_equal(block, expected)
    return expected


def _whole(case, stored):
    return _compare(
        case,
        lambda placing: placing.from_buffers(*Pieces.one(stored)),
        lambda: decode_tile(case[0], case[2], [stored]),
    )


def _check_staging(meta, stored):
    """What a GPU would be given lies within its room, and fills the chunk exactly once."""
    pieces, layout = Pieces.one(stored), Layout(NBYTES, NBYTES, (4, 1))
    room = np.empty(room_needed(pieces, layout), np.uint8)
    for compiled in {False, native.is_built()} if (framing := framing_of(meta)) else ():
        if staged := stage(framing, layout, pieces, room, compiled):
            codecs, inputs, lengths, *outputs = staged.streams.T
            assert ((inputs >= 0) & (lengths > 0)).all()
            assert (inputs + lengths + 4 * (codecs == Codec.ZLIB) <= len(room)).all()
            assert (lengths == outputs[1])[codecs == Codec.RAW].all()
            for starts, sizes in (outputs, staged.blocks.T[:2]):
                assert [*starts, NBYTES] == [0, *sizes.cumsum()]


def chunk(data):
    """A stored chunk."""
    if len(data) > 1:
        _check_staging(_case(data[0] % len(CHAINS), 0)[0], _exactly(data[2:]))
        return _whole(_case(data[0] % len(CHAINS), data[1] % len(KEYS)), _exactly(data[2:]))
    return None


def block_table(data):
    """A Blosc frame, of which only the blocks are taken that its table gives for a selection."""
    if len(data) < 2 or not (table := BlockTable.parse(data[2:], len(data) - 2, NBYTES)):
        return None
    case, stored = _case(data[0] % 2, data[1] % len(KEYS)), data[2:]
    meta, _, tile, _ = case
    starts, spans = table.locate(Parting(meta, None, 0, 0).wanted(tile, 1))
    assert all(16 <= start < stop <= len(stored) for start, stop in spans)
    part = Part(stored[:16], starts, [_exactly(stored[start:stop]) for start, stop in spans])
    found = _compare(
        case, lambda placing: placing.from_part(*part), lambda: decode_part(meta, tile, part)
    )
    if found is not None and (whole := _whole(case, _exactly(stored))) is not None:
        np.testing.assert_array_equal(found, whole)
    return found


def seeds():
    """Each target with a sound input."""
    rng = np.random.default_rng(0)
    data = np.repeat(rng.integers(0, 999, NBYTES // 40, "<i4"), 10).tobytes()
    for cname in ("lz4", "blosclz", "zstd", "zlib"):
        for how in [(0, 4, 512), (1, 4, 512), (2, 4, 512), (1, 3, 900), (2, 1, 200), (1, 4, 0, 0)]:
            stored = frames.disordered(frames.frame(data, cname, *how), rng)
            for target in (chunk, block_table):
                yield target, bytes(rng.integers([2, len(KEYS)]).tolist()) + stored
    checked = samples.parse(v3_array(CHAINS[6], "int32", shape=SHAPE)).chain
    others = [
        (2, zstandard.compress(data)),
        (2, zstandard.ZstdCompressor(write_content_size=False, write_checksum=True).compress(data)),
        (3, gzip.compress(data, mtime=0)),
        (4, zlib.compress(data)),
        (5, numcodecs.LZ4().encode(data)),
        (6, checked.encode(np.frombuffer(data, "<i4").reshape(SHAPE))),
        (7, data),
    ]
    for number, (chain, stored) in enumerate(others):
        yield chunk, bytes([chain, number]) + stored
