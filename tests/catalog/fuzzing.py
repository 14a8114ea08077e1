"""What the fuzzer feeds: given any bytes, `run` may raise only xr_backend's own errors.

An input's first byte picks a target. ci/fuzz.py searches with atheris; the tests try seeded inputs.
"""

import copy
import json
import math
import pickle
import warnings
from contextlib import suppress
from functools import cache

import numpy as np

from tests.catalog import samples
from tests.catalog.samples import BIG, CRC, CYCLE, LITTLE, ZSTD, codec, shard, v2_array, v3_array
from tests.kernels import fuzzing as kernels
from xr_backend.catalog.zarr import attributes, consolidated, documents, v2, v3
from xr_backend.errors import XrBackendError
from xr_backend.runtime.options import Limits

LIMITS = Limits(chunk_bytes=2**20, index_bytes=2**16, string_bytes=2**16)

_FIELDS = [{"name": "a", "data_type": "int16"}, {"name": "b", "data_type": "float64"}]
_RUNS = codec("rectilinear", kind="inline", chunk_shapes=[2, [[3, 2]], [5, 10]])
_MAP = {"encode": [["NaN", 0]], "decode": [[0, "NaN"]]}
_V2_ATTRS = {"_ARRAY_DIMENSIONS": ["t", "y", "x"], "_nczarr_array": {"dimrefs": ["/t", "/y", "/x"]}}
_GROUP = {"zarr_format": 3, "node_type": "group", "attributes": {"a": 1}}
_INLINE = {"kind": "inline", "metadata": {"g": _GROUP, "g/a": v3_array()}}
SHARDED = [
    v3_array([shard((2, 3, 5), [LITTLE, ZSTD])]),
    v3_array([CYCLE, shard((3, 5, 2), [BIG], [BIG], "start")]),
    v3_array([shard((4, 3, 10), [shard((2, 3, 5), [LITTLE], [LITTLE])], [LITTLE])]),
]
METADATA = [
    *samples.DOCUMENTS.values(),
    *SHARDED,
    v3_array([shard((1, 3, 5), [LITTLE, CRC])], chunk_grid=_RUNS, dimension_names=["t", None, "x"]),
    v3_array([BIG], codec("struct", fields=_FIELDS), {"a": 1, "b": "NaN"}),
    v3_array([BIG], codec("numpy.datetime64", unit="s", scale_factor=10), "NaT"),
    v3_array([BIG], "bfloat16", "0x7fc1", storage_transformers=[]),
    v3_array([LITTLE], "complex64", [1, "Infinity"]),
    v3_array([LITTLE], "r16", [1, 2], chunk_key_encoding=codec("v2", separator="/")),
    v3_array([codec("scale_offset", offset=1, scale=2), LITTLE], "int32", 1),
    v3_array([codec("cast_value", data_type="int32", scalar_map=_MAP), LITTLE], "float64", "NaN"),
    v2_array(dtype=[["a", ">i2"], ["b", [["c", "|S1", [2]]]]], fill_value="AAAAAA=="),
    v2_array(None, [{"id": "categorize", "labels": ["a"], "dtype": "<U1", "astype": "<u4"}], "<U1"),
    v2_array(None, [{"id": "vlen-array", "dtype": "<i2"}], "|O", dimension_separator="/"),
    {"metadata": {".zgroup": {}, "a/.zarray": v2_array(), "a/.zattrs": _V2_ATTRS}},
    _GROUP | {"consolidated_metadata": _INLINE},
]
_ODD = [None, True, False, 0, 1, -1, 2, 3, 255, 2**31, 2**63, 2**64, 10**400, 0.5, 1e308, math.nan]
_ODD += [math.inf, "", ".", "..", "\0", "\ud800", "0", "NaN", "0x", "pickle", "|O", "<M8[s]", "<m8"]
_ODD += ["int4", "uint64", "float16", "float8_e8m0fnu", "|V3", [], [[]], [0], [2**62] * 3, {}]


def _places(value):
    """Every (container, key) in a document."""
    keys = value if isinstance(value, dict) else range(len(value)) if type(value) is list else ()
    return [place for key in keys for place in [(value, key), *_places(value[key])]]


_PARTS = list({json.dumps(c[k]): c[k] for doc in METADATA for c, k in _places(doc)}.values())


def text(data):
    """A metadata file."""
    _use_document(documents.parse(data, LIMITS))


def edits(data):
    """Sound metadata, with some parts removed, added or replaced."""
    document = json.loads(json.dumps(METADATA[data[0] % len(METADATA)])) if data else {}
    for where, how, what in zip(data[1:25:3], data[2::3], data[3::3], strict=False):
        if places := _places(document):
            container, key = places[where % len(places)]
            pool = _ODD if how & 4 else _PARTS
            part = copy.deepcopy(pool[(what + 256 * (how >> 3)) % len(pool)])
            if how & 3 == 0:
                del container[key]
            elif how & 3 == 1 and isinstance(container, list):
                container.insert(key, part)
            else:
                container[key] = part
    _use_document(document)


def _use_document(document):
    if "metadata" in document:
        _use_entry(consolidated.from_v2(document, LIMITS), 2)
    elif "dtype" in document:
        _use_entry(consolidated.Entry(True, document), 2)
    else:
        _use_entry(consolidated.from_v3(document, LIMITS) or consolidated.entry_v3(document), 3)


def _use_entry(entry, version):
    for member in entry.members.values():
        _use_entry(member, version)
    if not entry.is_array:
        attributes.of_group(entry.attrs)
        return
    document = documents.mapping(entry.document, "An array's metadata")
    if version == 2:
        meta = v2.parse_array(document, entry.attrs, LIMITS)
    else:
        meta = v3.parse_array(document, LIMITS)
    pickle.dumps((meta, meta.encoding, meta.fill_value, meta.key((0,) * len(meta.shape))))
    shape = tuple(axis.sizes[0] for axis in meta.chunks)
    size = min(meta.chain.max_encoded_size(shape), 2**21)
    with suppress(XrBackendError):
        _decode(meta, [bytes(size)], shape)


def _decode(meta, pieces, shape):
    values = meta.chain.decode([memoryview(piece) for piece in pieces], shape)
    assert values.shape == (len(pieces), *shape)
    assert values.dtype.hasobject or values.dtype.newbyteorder("=") == meta.dtype
    np.ma.getdata(values).ravel()[:1000].tolist()


@cache
def _meta(name):
    return samples.parse(
        SHARDED[name] if isinstance(name, int) else samples.DOCUMENTS[name], LIMITS
    )


def chunk(data):
    """A stored chunk, alone and between sound ones: frame headers, checksums and strings."""
    if data:
        name = samples.NAMES[data[0] % len(samples.NAMES)]
        sound = samples.sample(name)[2]
        with suppress(XrBackendError):
            _decode(_meta(name), [data[1:]], samples.SHAPE)
        _decode(_meta(name), [sound, data[1:], sound], samples.SHAPE)


def index(data):
    """A shard: its index, and the chunks that this points to."""
    if data:
        meta, data = _meta(data[0] % len(SHARDED)), data[1:]
        shape, counts = _layout(meta)
        size = meta.sharding.index_size(counts)
        stored = data[-size:] if meta.sharding.at_end else data[:size]
        for offset, length in meta.sharding.decode_index(stored, counts, len(data)).reshape(-1, 2):
            assert offset == length == -1 or 0 <= offset <= offset + length <= len(data)
            if length >= 0:
                _decode(meta, [data[offset : offset + length]], shape)


def _layout(meta):
    shape = tuple(axis.sizes[0] for axis in meta.chunks)
    return shape, tuple(n // c for n, c in zip(meta.shape, shape, strict=True))


TARGETS = [text, edits, chunk, index, kernels.chunk, kernels.block_table]


def run(data):
    with suppress(XrBackendError), warnings.catch_warnings(action="error"):
        if data:
            TARGETS[data[0] % len(TARGETS)](data[1:])


def seeds():
    """A sound input for each sample of each target."""
    for number, document in enumerate(METADATA):
        yield b"\0" + json.dumps(document).encode()
        yield bytes([1, number, 0, 2, 0])
    for number, name in enumerate(samples.NAMES):
        yield bytes([2, number]) + samples.sample(name)[2]
    for number, document in enumerate(SHARDED):
        wrapped = samples.parse(document | {"codecs": [*document["codecs"], CRC]})
        stored = wrapped.chain.encode(samples.values_of(wrapped.dtype))
        yield bytes([3, number]) + stored[:-4]
    yield from kernel_seeds()


def kernel_seeds():
    for target, sound in kernels.seeds():
        yield bytes([TARGETS.index(target)]) + sound
