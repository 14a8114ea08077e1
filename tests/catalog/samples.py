"""Metadata for every codec, and a chunk that it has encoded."""

import importlib.util
import json
from functools import cache

import numcodecs
import numpy as np

from xr_backend.catalog.zarr import v2, v3
from xr_backend.runtime.options import Limits

SHAPE = (4, 6, 10)


def codec(name, **configuration):
    return {"name": name, "configuration": configuration}


LITTLE, BIG = codec("bytes", endian="little"), codec("bytes", endian="big")
CRC, ZSTD = {"name": "crc32c"}, codec("zstd", level=1, checksum=False)
GZIP, CYCLE = codec("gzip", level=5), codec("transpose", order=[1, 2, 0])


def blosc(cname, shuffle="shuffle", blocksize=0):
    return codec("blosc", cname=cname, clevel=5, shuffle=shuffle, typesize=4, blocksize=blocksize)


def shard(chunk_shape, codecs, index=(LITTLE, CRC), location="end"):
    return codec(
        "sharding_indexed",
        chunk_shape=list(chunk_shape),
        codecs=codecs,
        index_codecs=list(index),
        index_location=location,
    )


def v3_array(codecs=(LITTLE,), data_type="float32", fill_value=0, shape=SHAPE, **fields):
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": list(shape),
        "data_type": data_type,
        "chunk_grid": codec("regular", chunk_shape=list(shape)),
        "chunk_key_encoding": {"name": "default"},
        "fill_value": fill_value,
        "codecs": list(codecs),
    } | fields


def v2_array(compressor=None, filters=None, dtype="<f4", shape=SHAPE, **fields):
    return {
        "zarr_format": 2,
        "shape": list(shape),
        "chunks": list(shape),
        "dtype": dtype,
        "fill_value": None,
        "order": "C",
        "filters": filters,
        "compressor": compressor,
    } | fields


def parse(document, limits=None):
    if "dtype" in document:
        return v2.parse_array(document, None, limits or Limits())
    return v3.parse_array(document, limits or Limits())


def save(folder, document, objects=None):
    name = ".zarray" if "dtype" in document else "zarr.json"
    for key, data in {name: json.dumps(document).encode(), **(objects or {})}.items():
        (folder / key).parent.mkdir(parents=True, exist_ok=True)
        (folder / key).write_bytes(data)
    return folder


def numcodec(name, **configuration):
    return codec(f"numcodecs.{name}", **configuration)


_PACKING = {"scale": 4, "offset": 10, "dtype": "<f4", "astype": "<i2"}

# zarr-python and xr_backend both read and write these.
SHARED = {
    "plain": v3_array(),
    "big": v3_array([BIG]),
    "transpose": v3_array([CYCLE, LITTLE]),
    "crc32c": v3_array([LITTLE, CRC]),
    "zstd": v3_array([LITTLE, ZSTD]),
    "zstd-checksum": v3_array([LITTLE, codec("zstd", level=3, checksum=True)]),
    "zstd-crc32c": v3_array([LITTLE, ZSTD, CRC]),
    "gzip": v3_array([LITTLE, GZIP]),
    **{f"blosc-{c}": v3_array([LITTLE, blosc(c)]) for c in ("lz4", "blosclz", "zlib", "zstd")},
    "blosc-bits": v3_array([LITTLE, blosc("lz4hc", "bitshuffle", 256)]),
    "stacked": v3_array([CYCLE, BIG, blosc("lz4"), CRC, GZIP, ZSTD]),
    **{
        name: v3_array([LITTLE, numcodec(name)])
        for name in ("zlib", "bz2", "lzma", "lz4", "shuffle", "crc32", "adler32", "fletcher32")
    },
    "jenkins": v3_array([LITTLE, numcodec("jenkins_lookup3", initval=7)]),
    "delta": v3_array([numcodec("delta", dtype="<i4"), LITTLE], "int32"),
    "fixedscaleoffset": v3_array([numcodec("fixedscaleoffset", **_PACKING), LITTLE]),
    "quantize": v3_array([numcodec("quantize", digits=2, dtype="<f4"), LITTLE]),
    "astype": v3_array([numcodec("astype", encode_dtype="<f8", decode_dtype="<f4"), LITTLE]),
    "bitround": v3_array([numcodec("bitround", keepbits=12), LITTLE]),
    "packbits": v3_array([numcodec("packbits"), {"name": "bytes"}], "bool", False),
    "bool": v3_array([{"name": "bytes"}], "bool", False),
    "utf32": v3_array([LITTLE], codec("fixed_length_utf32", length_bytes=24), ""),
    "string": v3_array([codec("vlen-utf8")], "string", ""),
    "string-zstd": v3_array([CYCLE, codec("vlen-utf8"), ZSTD], "string", ""),
    "bytes-gzip": v3_array([codec("vlen-bytes"), GZIP], "variable_length_bytes", ""),
    "wrapped-shard": v3_array([shard((2, 3, 5), [LITTLE, CRC]), GZIP]),
    "checked-shard": v3_array([shard((2, 3, 5), [LITTLE], [BIG], "start"), CRC]),
    "v2-fortran": v2_array({"id": "zlib", "level": 1}, dtype=">f4", order="F"),
    "v2-filters": v2_array(
        {"id": "lz4"},
        [
            {"id": "fixedscaleoffset", **_PACKING},
            {"id": "delta", "dtype": "<i2"},
            {"id": "shuffle", "elementsize": 2},
        ],
        order="F",
    ),
    "v2-bitround": v2_array({"id": "zstd"}, [{"id": "bitround", "keepbits": 12}]),
    "v2-packbits": v2_array(None, [{"id": "packbits"}], "|b1"),
    "v2-raw-lzma": v2_array({"id": "lzma", "format": 3, "filters": [{"id": 33, "preset": 1}]}),
    "v2-string": v2_array({"id": "blosc"}, [{"id": "vlen-utf8"}], "|O", order="F"),
}

# Every flipped bit in these is either noticed or of no effect.
CHECKED = [
    *("crc32c", "zstd-checksum", "zstd-crc32c", "gzip", "stacked", "zlib", "bz2", "lzma"),
    *("crc32", "adler32", "fletcher32", "jenkins", "wrapped-shard", "checked-shard"),
]

# Each of these is written by one numcodecs codec, which may need a package.
FOREIGN = {
    "pcodec": (v2_array({"id": "pcodec"}), "pcodec"),
    "zfp": (v2_array({"id": "zfpy", "mode": 4, "tolerance": 2**-20}), "zfpy"),
    "base64": (v2_array({"id": "base64"}), "numcodecs"),
    "json2": (v2_array(None, [{"id": "json2"}], "|O"), "numcodecs"),
    "msgpack2": (v2_array(None, [{"id": "msgpack2"}], "|O"), "msgpack"),
}

# Only tensorstore writes these.
SNAPPY = {
    f"snappy-{shuffle}": v3_array([LITTLE, blosc("snappy", shuffle, 512)])
    for shuffle in ("noshuffle", "shuffle", "bitshuffle")
}

NEEDS = {name: [package] for name, (_, package) in FOREIGN.items()}
NEEDS |= {name: ["tensorstore", "cramjam"] for name in SNAPPY}
DOCUMENTS = SHARED | {name: document for name, (document, _) in FOREIGN.items()} | SNAPPY
NAMES = [name for name in DOCUMENTS if all(map(importlib.util.find_spec, NEEDS.get(name, ())))]


def values_of(dtype, shape=SHAPE, seed=0):
    """Values that compress a little, and that the lossy samples keep exactly."""
    numbers = np.random.default_rng(seed).integers(0, 40, shape)
    if dtype.kind in "TUO":
        words = [("é" * (n % 3) + str(n))[: n % 5] for n in numbers.ravel().tolist()]
        return np.array(words, dtype).reshape(shape)
    return (numbers % 2 if dtype.kind == "b" else numbers / 4).astype(dtype)


@cache
def sample(name):
    """The metadata, the values of its one chunk, and their stored bytes."""
    document = DOCUMENTS[name]
    meta = parse(document)
    values = values_of(meta.dtype)
    if meta.chain.serializer.name == "vlen-bytes":
        values = np.frompyfunc(str.encode, 1, 1)(values)
    if name in SNAPPY:
        return meta, values, write_with_tensorstore(document, values)["c/0/0/0"]
    if name in FOREIGN:
        config = document["compressor"] or document["filters"][0]
        return meta, values, bytes(numcodecs.get_codec(config).encode(values))
    return meta, values, bytes(meta.chain.encode(values))


def write_with_tensorstore(document, values):
    import tensorstore

    spec = {"driver": "zarr3", "kvstore": "memory://", "metadata": json.loads(json.dumps(document))}
    array = tensorstore.open(spec, create=True).result()
    array[...] = values
    return {key.decode(): array.kvstore[key] for key in array.kvstore.list().result()}
