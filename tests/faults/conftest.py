import json
import os
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import zarr

from tests.catalog.samples import CRC, LITTLE, ZSTD, codec, shard, v3_array

PACKING = {"scale_factor": 0.01, "add_offset": 270.0, "_FillValue": -32768, "units": "K"}
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


def put(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document), encoding="utf-8")


def array_document(shape, stored, codecs=(LITTLE,), data_type="int16", dims=None, **fields):
    grid = codec("regular", chunk_shape=list(stored))
    dims = dims or ["time", "y", "x"][: len(shape)]
    fields = {"chunk_grid": grid, "dimension_names": dims} | fields
    return v3_array(codecs, data_type, shape=shape, **fields)


def write_group(path, documents):
    """A consolidated group of arrays that have no chunks yet."""
    for name, document in documents.items():
        put(path / name / "zarr.json", document)
    inline = {"kind": "inline", "must_understand": False, "metadata": documents}
    root = {"zarr_format": 3, "node_type": "group", "consolidated_metadata": inline}
    put(path / "zarr.json", root)


def store_values(path, values, key=...):
    with warnings.catch_warnings(action="ignore"):
        zarr.open_array(path, mode="r+")[key] = values


LAYOUTS = {
    "chunks": ((4, 6), [LITTLE, ZSTD, CRC]),
    "shards": ((16, 12), [shard((4, 6), [LITTLE, ZSTD, CRC])]),
    "nested": ((16, 12), [shard((8, 12), [shard((4, 6), [LITTLE, ZSTD, CRC])])]),
    "wrapped": ((16, 12), [shard((4, 6), [LITTLE]), CRC]),
}


def write_field(path, layout="shards", holes=()):
    """Packed "t2m" of 46 x 22, without the chunks that `holes` cover. Returns its raw values."""
    document = array_document((46, 22), *LAYOUTS[layout], attributes=PACKING)
    write_group(path, {"t2m": document})
    raw = np.random.default_rng(0).integers(1, 3000, (46, 22), "i2")
    for hole in holes:
        raw[hole] = 0  # zarr-python leaves out a chunk that is all fill
    store_values(path / "t2m", raw)
    return raw


def unpacked(raw):
    return raw * 0.01 + 270.0


def age(path):
    """Nothing is cached of a file that has only just been written."""
    for file in path.rglob("*"):
        os.utime(file, (1e9, 1e9))


def open_ours(path, **keywords):
    return xr.open_dataset(path, engine="xr_backend", **{"cache": False} | keywords)


def python(*arguments, **keywords):
    """A new interpreter, in the folder that holds the tests."""
    command = [sys.executable, *map(str, arguments)]
    root = Path(__file__).parents[2]
    return subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, text=True, **keywords)
