"""Stores whose chunks the tests encode themselves, so that they can be as odd as other writers'."""

import json
import math
import struct

import dask
import numcodecs
import numpy as np

import xr_backend as xb
from tests.cases import choose
from tests.catalog.samples import BIG, LITTLE, blosc, codec, save, shard, v2_array, v3_array
from xr_backend.kernels import libraries

CNAMES = ["lz4", "lz4hc", "blosclz", "zstd", "zlib"]
HEADER = struct.Struct("<4B3I")
LINKED = all(memoryview(libraries.addresses()).cast("P"))
"""Whether the kernel has every codec library's functions, and so need leave no sound tile."""


def open_with(kernels, store, *path, **keywords):
    with dask.config.set({"xr_backend.kernels": kernels}):
        return xb.open_array(store, *path, **keywords)


def smooth_values(rng, shape, dtype):
    """Their high bytes compress and their low ones do not, so streams of both kinds are made."""
    dtype, count = np.dtype(dtype), math.prod(shape)
    raw = np.repeat(rng.integers(0, 64, (count // 50 + 1, dtype.itemsize), "u1"), 50, 0)[:count]
    noisy = choose(rng, [0, 1, 1, dtype.itemsize // 2, dtype.itemsize])
    raw[:, :noisy] = rng.integers(0, 256, (count, noisy), "u1")
    return raw.view(dtype).reshape(shape)


def frame(data, cname, shuffle, typesize, blocksize, clevel=5):
    """Blosc's frame of blocks of exactly this size: the library enlarges one that it will split."""
    encode = numcodecs.blosc.compress
    if not blocksize or blocksize >= len(data):
        return encode(data, cname.encode(), clevel, shuffle, blocksize, typesize)
    blocksize -= blocksize % typesize
    split = typesize <= 16 and blocksize >= 128 * typesize and cname != "zstd"
    blocks = []
    for start in range(0, len(data), blocksize):
        block = _shuffled(data[start : start + blocksize], shuffle, typesize)
        size = len(block) // (typesize if split and len(block) == blocksize else 1)
        blocks.append(
            b"".join(_stream(block[n : n + size], cname) for n in range(0, len(block), size))
        )
    flags = (
        (0, 1, 4)[shuffle] | 0x10 * (not split) | encode(bytes(999), cname.encode(), 5)[2] & 0xE0
    )
    return assemble((2, 1, flags, typesize, len(data), blocksize), blocks, range(len(blocks)))


def _shuffled(block, shuffle, typesize):
    count = len(block) // typesize
    items = np.frombuffer(block, "u1", count * typesize).reshape(count, typesize)
    if shuffle == 2 and count % 8 == 0:
        items = np.packbits(np.unpackbits(items, 1, bitorder="little"), 0, bitorder="little")
    elif shuffle != 1:
        return block
    return items.T.tobytes() + block[count * typesize :]


def _stream(data, cname):
    """Its length and its bytes, from a frame of that one stream."""
    alone = numcodecs.blosc.compress(data, cname.encode(), 5, 0, len(data), 1)
    header = HEADER.unpack_from(alone)
    if header[2] & 2 or header[5] != len(data):
        return struct.pack("<I", len(data)) + data
    return alone[20:]


def assemble(header, blocks, order):
    offsets, at = [0] * len(blocks), HEADER.size + 4 * len(blocks)
    for n in order:
        offsets[n], at = at, at + len(blocks[n])
    table = struct.pack(f"<{len(blocks)}I", *offsets)
    return HEADER.pack(*header, at) + table + b"".join(blocks[n] for n in order)


def disordered(stored, rng):
    """The frame with its blocks in another order, as threads write them."""
    *header, cbytes = HEADER.unpack_from(stored)
    if header[2] & 2:
        return stored
    offsets = struct.unpack_from(f"<{-(-header[4] // header[5])}I", stored, HEADER.size)
    ends = dict(zip(sorted(offsets), [*sorted(offsets)[1:], cbytes], strict=True))
    blocks = [stored[at : ends[at]] for at in offsets]
    return assemble(header, blocks, rng.permutation(len(blocks)).tolist())


def random_blosc(rng, itemsize, nbytes):
    """Blosc's metadata, and what encodes a chunk, not always as that says."""
    cname, shuffle = choose(rng, CNAMES), int(rng.integers(3))
    typesize = choose(rng, [itemsize] * 6 + [1, 3, 8, 20])
    blocksize = max(128, nbytes // int(rng.integers(3, 40)) + int(rng.integers(64)))
    blocksize = choose(
        rng, [blocksize, blocksize, max(blocksize // 8 // typesize, 8) * 8 * typesize]
    )
    blocksize = choose(rng, [blocksize] * 9 + [0])
    clevel = choose(rng, [5, 5, 1, 0])

    def encode(data):
        stored = frame(data, cname, shuffle, typesize, blocksize * bool(clevel), clevel)
        return disordered(stored, rng) if rng.random() < 0.5 else stored

    # The plan goes by the metadata's block size, which for zstd the library takes as it is.
    return blosc("zstd", blocksize=max(128, nbytes // 32)), encode


def write(path, values, chunks, compressor, encode, *, shards=None, order=None, absent=(), **more):
    """An array of Zarr v3 with fill value 0. `absent` holds the cells of chunks to leave out."""
    order = order or list(range(values.ndim))
    codecs = [codec("transpose", order=order), BIG if values.dtype.byteorder == ">" else LITTLE]
    codecs += [compressor] if compressor else []
    dtype = values.dtype.newbyteorder("=")
    document = v3_array(
        [shard(chunks, codecs, [LITTLE])] if shards else codecs,
        dtype.name,
        [0, 0] if dtype.kind == "c" else False if dtype.kind == "b" else 0,
        values.shape,
        chunk_grid=codec("regular", chunk_shape=list(shards or chunks)),
        **more,
    )
    counts = [outer // inner for outer, inner in zip(shards or chunks, chunks, strict=True)]
    grid = [-(-n // size) for n, size in zip(values.shape, shards or chunks, strict=True)]
    padded = np.zeros(np.multiply(grid, shards or chunks), values.dtype)
    padded[tuple(map(slice, values.shape))] = values
    objects = {}
    for outer in np.ndindex(*grid):
        body, index = b"", []
        for inner in np.ndindex(*counts):
            cell = tuple((np.multiply(outer, counts) + inner).tolist())
            box = tuple(
                slice(n * size, (n + 1) * size) for n, size in zip(cell, chunks, strict=True)
            )
            stored = None if cell in absent else encode(padded[box].transpose(order).tobytes())
            index += [-1, -1] if stored is None else [len(body), len(stored)]
            body += stored or b""
        if shards or body:
            key = "/".join(["c", *map(str, outer)])
            objects[key] = body + (np.array(index, "<i8").tobytes() if shards else b"")
    return save(path, json.loads(json.dumps(document)), objects)


def write_levels(path, compressor, *, steps=2, shape=(37, 91, 180), **more):
    """As ARCO-ERA5 is laid out: Zarr v2, with every level in one chunk. Gives the values."""
    values = np.random.default_rng(5).standard_normal((steps, *shape), "f4").cumsum(-1).round(1)
    config = compressor and compressor.get_config()
    document = v2_array(config, shape=values.shape, chunks=[1, *shape], **more)
    encode = compressor.encode if compressor else np.ndarray.tobytes
    save(path, document, {f"{n}.0.0.0": encode(values[n]) for n in range(steps)})
    return values
