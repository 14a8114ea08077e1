"""The kernel gives the NumPy path's bits, and that gives zarr-python's."""

import dataclasses
import gzip
import io
import os
import threading
import zlib
from pathlib import Path

import dask
import numcodecs
import numpy as np
import pytest
import xarray as xr
import zarr
import zstandard

import xr_backend as xb
from tests import cases, frames
from tests.cases import assert_same_bits, choose
from tests.catalog import samples
from tests.catalog.samples import numcodec
from tests.frames import LINKED, open_with
from xr_backend.indexing.selection import Selection
from xr_backend.read.blocks import read_block
from xr_backend.read.source import Source
from xr_backend.read.transform import Transform

NUMBERS = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"]


@pytest.fixture(autouse=True)
def _small_tiles(monkeypatch, request):
    """Every other case is cut up, and shared among threads, as a large read is."""
    if getattr(request.node, "callspec", None) and request.node.callspec.params.get("seed", 0) % 2:
        monkeypatch.setattr("xr_backend.read.fetch.stage._THREADED_BYTES", 0)
        monkeypatch.setattr("xr_backend.read.fetch.local._FILE_TILE_BYTES", 9000)
        monkeypatch.setattr("xr_backend.read.fetch.local._LAST_TILE_BYTES", 2000)
        monkeypatch.setattr("xr_backend.read.host.placing._TILE_BYTES", 5000)
        monkeypatch.setattr("xr_backend.read.host.sink._TILE_BYTES", 500)


def unsized_zstd(data):
    return zstandard.ZstdCompressor(write_content_size=False).compress(data)


def random_compressor(rng, itemsize, nbytes):
    if rng.random() < 0.6:
        return frames.random_blosc(rng, itemsize, nbytes)
    return choose(
        rng,
        [
            (None, bytes),
            (samples.ZSTD, zstandard.compress),
            (samples.ZSTD, unsized_zstd),
            (samples.GZIP, gzip.compress),
            (numcodec("zlib"), zlib.compress),
            (numcodec("lz4"), numcodecs.LZ4().encode),
            (numcodec("shuffle", elementsize=itemsize), lambda data: _shuffle(data, itemsize)),
        ],
    )


def _shuffle(data, size):
    return np.frombuffer(data, "u1").reshape(-1, size).T.tobytes()


def write_random(path, rng, dtype):
    """Rows are long enough for vectors, and chunks for several blocks. Gives what was stored."""
    ndim = int(rng.integers(1, 5))
    shape = rng.integers(1, [9000, 50, 12, 7][ndim - 1], ndim)
    shape[-1] *= 1 if ndim == 1 else choose(rng, [1, 5, 20])
    chunks = [int(rng.integers(n // 3 + 1, n + 2)) for n in shape]
    chunks = [choose(rng, [size, size, int(n)]) for size, n in zip(chunks, shape, strict=True)]
    values = frames.smooth_values(rng, shape.tolist(), dtype)
    grid = -(-shape // chunks)
    absent = [cell for cell in np.ndindex(*grid) if rng.random() < choose(rng, [0, 0, 0.3])]
    frames.write(
        path,
        values,
        chunks,
        *random_compressor(rng, values.itemsize, values.itemsize * int(np.prod(chunks))),
        shards=choose(rng, [None, [size * int(rng.integers(1, 4)) for size in chunks]]),
        order=choose(rng, [None, None, rng.permutation(ndim).tolist()]),
        absent=absent,
    )
    for cell in absent:
        values[
            tuple(slice(n * size, (n + 1) * size) for n, size in zip(cell, chunks, strict=True))
        ] = 0
    return values


def strange_out(rng, like):
    """Memory with any order of axes, steps that may be negative, and no alignment."""
    order, steps = rng.permutation(like.ndim), rng.choice([1, 1, 2, -1], like.ndim)
    shape = [like.shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)]
    memory = np.full(int(np.prod(shape)) * like.itemsize + 1, 0x55, "u1")[1:].view(like.dtype)
    view = memory.reshape(shape)[(*(slice(None, None, step) for step in steps), ...)]
    return view.transpose(np.argsort(order))


@pytest.mark.parametrize("seed", range(150))
def test_layouts_and_selections(tmp_path, seed, handed_back):
    rng = np.random.default_rng(seed)
    dtype = choose(rng, "<<<>") + choose(rng, [*NUMBERS, "f4", "f4", "i2", "f2", "c8", "c16"])
    values = write_random(tmp_path, rng, dtype)
    assert_same_bits(open_with("numpy", tmp_path)[...], zarr.open_array(tmp_path)[...])
    array = open_with("compiled", tmp_path, io=choose(rng, ["buffered", "buffered", "mmap"]))
    for key in [..., *(cases.random_key(rng, values.shape) for _ in range(12))]:
        assert_same_bits(array[key], values[key])
        out = strange_out(rng, np.asarray(values[key], array.dtype))
        assert_same_bits(array.read(key, out=out), values[key])
    assert not LINKED or set(handed_back) <= {"from_files"}  # which leaves absent files


@pytest.mark.parametrize("seed", range(100))
@pytest.mark.filterwarnings("ignore:.*multiple fill values")
def test_variables_and_lists(tmp_path, seed):
    rng = np.random.default_rng([1, seed])
    cases.write_random_store(tmp_path, rng, cf=True, min_dims=1)
    settings = {"missing_chunks": choose(rng, ["fill", "nan"]), "engine": "xr_backend"}
    settings["unpack_dtype"] = choose(rng, [None, "float32", "float64"])
    both = []
    for kernels in ("compiled", "numpy"):
        with dask.config.set({"xr_backend.kernels": kernels}):
            both.append(xr.open_dataset(tmp_path, cache=False, **settings).v)
    for _ in range(6):
        step = cases.random_step(rng, both[0].sizes)
        assert_same_bits(step(both[0]).values, step(both[1]).values)


AWKWARD = [
    0.01,
    1 / 3,
    -1.7e-3,
    270.15,
    0,
    -0.0,
    1,
    2**24 + 1,
    2**60 + 2**36 + 1,
    1e38,
    1e-45,
    1e300,
]


@pytest.mark.parametrize("work", ["f4", "f8"])
@pytest.mark.parametrize("packed", NUMBERS)
def test_transforms_of_any_bits(tmp_path, packed, work, handed_back):
    """Among the floats are signalling NaNs, whose bits only arithmetic may change."""
    rng = np.random.default_rng(list(f"{packed}{work}".encode()))
    stored = np.dtype(choose(rng, "<>") + packed)
    values = np.frombuffer(rng.bytes(1500 * stored.itemsize), stored).reshape(2, 750).copy()
    if stored.kind == "f":
        signalling = np.array([np.inf, -np.inf], stored).view(
            f"{stored.byteorder}u{stored.itemsize}"
        )
        values[0, :6] = (
            *(signalling + 1).astype(signalling.dtype).view(stored),
            np.inf,
            -np.inf,
            -0.0,
            0,
        )
    frames.write(tmp_path, values, (2, 700), None, bytes)
    arrays = [open_with(kernels, tmp_path)._source().array for kernels in ("compiled", "numpy")]
    for _ in range(20):
        with np.errstate(all="ignore"):
            marks = rng.choice(values.ravel(), choose(rng, [0, 1, 1, 3, 9])).astype(work)
        transform = Transform(
            np.dtype(packed),
            np.dtype(choose(rng, [work, work, "f4", "f8"])),
            np.dtype(work),
            tuple(marks[marks == marks].tolist()),
            *(choose(rng, [None, choose(rng, AWKWARD)]) for _ in "ab"),
        )
        selection = Selection.outer([range(2), choose(rng, [range(750), range(749, 0, -3)])])
        with np.errstate(all="ignore"):
            found, expected = (read_block(Source(each, transform), selection) for each in arrays)
        assert found.dtype == expected.dtype
        assert found.tobytes() == expected.tobytes(), dataclasses.astuple(transform)
    assert not handed_back


@pytest.mark.parametrize("name", samples.NAMES)
def test_every_codec(tmp_path, name):
    _, values, stored = samples.sample(name)
    document = samples.DOCUMENTS[name]
    samples.save(tmp_path, document, {"0.0.0" if "dtype" in document else "c/0/0/0": stored})
    found = open_with("compiled", tmp_path)[1:, ::-2, [7, 0, 7]]
    np.testing.assert_array_equal(found, values[1:, ::-2, [7, 0, 7]])


def named_gzip(data):
    with gzip.GzipFile("named", "wb", fileobj=(stored := io.BytesIO())) as file:
        file.write(data)
    return stored.getvalue()


UNUSUAL = {
    "two zstd frames": (samples.ZSTD, lambda d: b"".join(map(zstandard.compress, (d[:9], d[9:])))),
    "two gzip members": (samples.GZIP, lambda d: gzip.compress(d[:9]) + gzip.compress(d[9:])),
    "gzip with a name": (samples.GZIP, named_gzip),
}


@pytest.mark.parametrize("shards", [None, (8, 60)])
@pytest.mark.parametrize("name", UNUSUAL)
def test_an_unusual_chunk_among_usual_ones_is_handed_back(tmp_path, name, shards, handed_back):
    compressor, unusual = UNUSUAL[name]
    usual = zstandard.compress if compressor is samples.ZSTD else gzip.compress
    values, encoders = np.arange(480.0).reshape(8, 60), [usual, usual, unusual, usual]
    frames.write(tmp_path, values, (4, 30), compressor, lambda d: encoders.pop()(d), shards=shards)
    with xb.counters() as counted:
        assert_same_bits(open_with("compiled", tmp_path)[::-1], values[::-1])
    assert handed_back
    assert counted.chunks_decoded == 4


@pytest.mark.parametrize("layout", [{}, {"shards": (64, 64)}], ids=["files", "shard"])
def test_one_call_takes_a_thousand_chunks(tmp_path, monkeypatch, layout):
    from xr_backend.kernels.native import Placing

    values, calls, run = np.arange(4096.0).reshape(64, 64), [], Placing._run
    frames.write(tmp_path / "100%d", values, (2, 2), None, bytes, **layout)
    monkeypatch.setattr(Placing, "_run", lambda *given: calls.append(0) or run(*given))
    assert_same_bits(open_with("numpy", tmp_path / "100%d")[...], values)
    assert not calls
    with xb.counters() as counted:
        assert_same_bits(open_with("compiled", tmp_path / "100%d")[...], values)
    assert len(calls) == 1 or os.name == "nt"
    assert counted.chunks_decoded == 1024


def test_without_the_libraries_functions_python_decodes_and_the_kernel_places(
    tmp_path, handed_back
):
    from xr_backend.kernels import libraries, native

    values = frames.smooth_values(np.random.default_rng(0), (6, 500), "f4")
    frames.write(tmp_path, values, (4, 300), samples.GZIP, gzip.compress, shards=(8, 600))
    native._module().link(bytes(len(libraries.addresses())))
    try:
        assert_same_bits(open_with("compiled", tmp_path)[1:, 7:], values[1:, 7:])
    finally:
        native._module().link(libraries.addresses())
    assert handed_back == ["from_shard", "from_buffers", "from_buffers"]  # and not the last call


def test_threads_that_end_leave_nothing_open(tmp_path):
    psutil = pytest.importorskip("psutil")
    values = np.arange(4096.0).reshape(64, 64)
    frames.write(tmp_path, values, (8, 8), samples.ZSTD, zstandard.compress)
    array, found = open_with("compiled", tmp_path), []

    def held():
        """Only the store's files: other threads of the process open and close their own."""
        paths = (Path(each.path) for each in psutil.Process().open_files())
        return [path for path in paths if path.is_relative_to(tmp_path.resolve())]

    with open(chunk := tmp_path.resolve() / "c/0/0", "rb"):
        assert held() == [chunk]
    threads = [threading.Thread(target=lambda: found.append(array[...])) for _ in range(16)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert_same_bits(np.stack(found), np.stack([values] * 16))
    assert held() == []
