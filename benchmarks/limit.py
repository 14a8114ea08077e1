"""The limit: the time to only read and decompress a store's chunks, and fill a fresh result.

It shares no code with xr_backend, and leaves out all else that a reader must do. Metadata and
shard indexes are parsed before the clock starts; no checksum is verified; nothing is unpacked or
put in its place, for the result is filled front to back. Of the decompressors installed it takes
the one that proves fastest on this store, on as many threads as the readers have.
"""

from __future__ import annotations

import math
import os
import threading
import timeit
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import deflate
import numcodecs
import numpy as np
import xarray as xr
import zarr
import zstandard
from dask.system import CPU_COUNT
from isal import igzip_lib

BATCH_BYTES = 2**19  # decoded; small enough to stay in a core's cache
ZLIB_HEADER = 2
GZIP_HEADER = 10
ABSENT = 2**64 - 1  # in a shard index

Span = tuple[int, int]
Index = tuple[int, ...]
Select = Callable[[xr.Dataset], xr.DataArray]
# Takes a batch's stored bytes, the span of each chunk in them, and room for all chunks, a row each.
Decompress = Callable[[memoryview, list[Span], np.ndarray], None]

_thread = threading.local()


def zstd_at_once(stored: memoryview, spans: list[Span], out: np.ndarray) -> None:
    numcodecs.zstd.decompress(stored, out)


def zstd_kept_context(stored: memoryview, spans: list[Span], out: np.ndarray) -> None:
    if not hasattr(_thread, "zstd"):
        _thread.zstd = zstandard.ZstdDecompressor()
    reader = _thread.zstd.stream_reader(stored, read_size=len(stored), read_across_frames=True)
    if reader.readinto(out) != out.size:
        raise RuntimeError("zstd stopped before the end of the batch")


def blosc(stored: memoryview, spans: list[Span], out: np.ndarray) -> None:
    for (start, stop), chunk in zip(spans, out, strict=True):
        numcodecs.blosc.decompress(stored[start:stop], chunk)


# Neither library for gzip writes into a given buffer, so ``out`` is left alone.
def gzip_libdeflate(stored: memoryview, spans: list[Span], out: np.ndarray) -> None:
    for start, stop in spans:
        deflate.deflate_decompress(stored[start + GZIP_HEADER : stop], out.shape[1])


def gzip_isal(stored: memoryview, spans: list[Span], out: np.ndarray) -> None:
    for start, stop in spans:
        igzip_lib.decompress(stored[start + GZIP_HEADER : stop], bufsize=out.shape[1])


def zlib_isal(stored: memoryview, spans: list[Span], out: np.ndarray) -> None:
    for start, stop in spans:
        igzip_lib.decompress(stored[start + ZLIB_HEADER : stop], bufsize=out.shape[1])


DECOMPRESSORS: dict[str, list[Decompress]] = {
    "zstd": [zstd_at_once, zstd_kept_context],
    "blosc": [blosc],
    "gzip": [gzip_libdeflate, gzip_isal],
    "zlib": [zlib_isal],
}


@dataclass(frozen=True)
class Batch:
    """Chunks that lie end to end in one file."""

    file: str
    offset: int
    spans: list[Span]  # counted from offset


@dataclass(frozen=True)
class Plan:
    codec: str
    chunk_bytes: int
    result_bytes: int
    batches: list[Batch]
    in_place: bool  # whether the layout lets a chunk decompress straight into the result


def stored_chunks(folder: Path, array: zarr.Array) -> Iterator[tuple[Index, Path, Span]]:
    """Each chunk's place in the array, its file, and its span in that file."""
    per_shard = np.floor_divide(array.shards or array.chunks, array.chunks)
    for shard in np.ndindex(*(-(-np.array(array.shape) // (per_shard * array.chunks)))):
        file = folder / array.metadata.encode_chunk_key(shard)
        size, count = file.stat().st_size, per_shard.prod()
        index = [(0, size)]
        if array.shards:  # the index is at the end, before its checksum
            index = np.fromfile(file, "<u8", 2 * count, offset=size - 16 * count - 4)
            index = index.reshape(-1, 2).tolist()
        places = np.indices(per_shard).reshape(array.ndim, -1).T + per_shard * shard
        for (start, length), place in sorted(zip(index, places.tolist(), strict=True)):
            if start != ABSENT:
                yield tuple(place), file, (start, start + length)


def touched(dataset: xr.Dataset, name: str, chunks: Index, select: Select) -> set[Index]:
    """The chunks that a selection needs, found by applying it to their numbers along each axis."""
    variable = dataset[name].variable
    numbers = []
    for dim, size in zip(variable.dims, chunks, strict=True):
        along = xr.Variable(dim, np.arange(variable.sizes[dim]) // size).set_dims(variable.sizes)
        numbers.append(select(dataset.assign({name: along})).values.ravel())
    grid = [int(along.max()) + 1 for along in numbers]
    flat = np.unique(np.ravel_multi_index(numbers, grid))
    return set(map(tuple, np.transpose(np.unravel_index(flat, grid)).tolist()))


def plan(url: str, select: Select | None) -> Plan:
    """Locate the chunks of every data variable; all must be stored alike, in one codec."""
    dataset = xr.open_dataset(url, engine="zarr")
    name = next(iter(dataset.data_vars))
    array = zarr.open_array(url, path=name)
    compressor = array.compressors[0]
    codec = getattr(compressor, "codec_id", None) or compressor.to_dict()["name"]
    chunk_bytes = math.prod(array.chunks) * array.dtype.itemsize
    wanted = touched(dataset, name, array.chunks, select) if select else None

    batches: list[Batch] = []
    for name in dataset.data_vars:
        for place, file, (start, stop) in stored_chunks(Path(url, name), array):
            if wanted is not None and place not in wanted:
                continue
            last = batches[-1] if batches else None
            follows = last and (last.file, last.offset + last.spans[-1][1]) == (str(file), start)
            if not follows or (len(last.spans) + 1) * chunk_bytes > BATCH_BYTES:
                batches.append(last := Batch(str(file), start, []))
            last.spans.append((start - last.offset, stop - last.offset))

    results = [select(dataset)] if select else dataset.data_vars.values()
    result_bytes = sum(result.nbytes for result in results)
    in_place = (
        codec not in ("gzip", "zlib")
        and array.chunks[1:] == array.shape[1:]
        and chunk_bytes * sum(len(batch.spans) for batch in batches) == result_bytes
    )
    return Plan(codec, chunk_bytes, result_bytes, batches, in_place)


def run(work: Plan, decompress: Decompress, *, fill: bool, in_place: bool) -> np.ndarray:
    result = np.empty(work.result_bytes if fill else 0, "uint8")
    counts = [len(batch.spans) for batch in work.batches]
    edges = (np.cumsum([0, *counts]) * result.size // sum(counts)).tolist()
    queue = deque(zip(work.batches, edges, edges[1:], strict=False))
    most_stored = max(batch.spans[-1][1] for batch in work.batches)

    def drain() -> None:
        buffer = np.empty(most_stored, "uint8").data
        scratch = np.empty((max(counts), work.chunk_bytes), "uint8")
        files: dict[str, int] = {}
        while True:
            try:
                batch, start, stop = queue.popleft()
            except IndexError:
                break
            if batch.file not in files:
                files[batch.file] = os.open(batch.file, os.O_RDONLY)
            stored = buffer[: batch.spans[-1][1]]
            os.preadv(files[batch.file], [stored], batch.offset)
            if in_place:
                decompress(stored, batch.spans, result[start:stop].reshape(-1, work.chunk_bytes))
            else:
                decompress(stored, batch.spans, scratch[: len(batch.spans)])
                result[start:stop] = 1
        for descriptor in files.values():
            os.close(descriptor)

    with ThreadPoolExecutor(CPU_COUNT) as pool:
        for thread in [pool.submit(drain) for _ in range(CPU_COUNT)]:
            thread.result()
    return result


def fastest(url: str, *, fill: bool, select: Select | None = None) -> Callable[[], np.ndarray]:
    numcodecs.blosc.use_threads = False
    work = plan(url, select)
    ways = [
        partial(run, work, decompress, fill=fill, in_place=in_place)
        for decompress in DECOMPRESSORS[work.codec]
        for in_place in {False, fill and work.in_place}
    ]
    if len(ways) == 1:
        return ways[0]
    return min(ways, key=lambda way: min(timeit.repeat(way, number=1, repeat=2)))


decode_and_fill = partial(fastest, fill=True)  # the limit of a load
decode = partial(fastest, fill=False)  # the limit of a reduction
