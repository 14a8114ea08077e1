"""Decoding a batch of streams on the device, in one nvCOMP call and a few launches."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate, chain
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from xr_backend.kernels.native import Codec
from xr_backend.memory import pinned
from xr_backend.memory.cuda import load_cupy
from xr_backend.read.cuda import nvcomp
from xr_backend.read.cuda.batches import Room, aligned, upload
from xr_backend.read.cuda.launch import grid_for, launch
from xr_backend.read.cuda.streams import CODEC, INPUT, OUTPUT, OUTPUT_SIZE, Streams

Failures: TypeAlias = Iterator[tuple[int, str]]
"""Once the device is done: for each stream that failed, its offset in the result, and why."""


class NoScratch(Exception):
    """A signal that holds CuPy's error. It is raised before anything is queued."""


class Work:
    """Uploads the rooms, on the current stream. `decode` then fills `size` bytes at `result`.

    Each tile's outputs count from its origin there. All of its memory is one block of CuPy's pool,
    of a round size, so that the next batch can have the same block. `most` is a batch's limit.
    """

    def __init__(
        self, tiles: Sequence[Streams], rooms: list[Room], origins: list[int], size: int, most: int
    ) -> None:
        streams, blocks = zip(*tiles, strict=True)
        self._streams, self._blocks = np.concatenate(streams), np.concatenate(blocks)
        shuffled = bool(((self._blocks[:, 2] > 1) | self._blocks[:, 3]).any())
        stored = sum([room.size for room in rooms])
        ends = list(accumulate([stored, size, size * shuffled, scratch_size(self._streams)]))
        nbytes = aligned(ends[-1], min(most // 2, 1 << (ends[-1] - 1).bit_length()))
        self._memory = _allocate(nbytes)
        self._decoded, unshuffled, *scratch = (self._memory.ptr + end for end in ends)
        self.result: int = unshuffled if shuffled else self._decoded
        self._scratch = range(*scratch)

        counts = list(map(len, streams))
        self._streams[:, INPUT] += np.repeat(upload(rooms, self._memory), counts)
        self._streams[:, OUTPUT] += np.repeat(origins, counts) + self._decoded
        self._blocks[:, 0] += np.repeat(origins, list(map(len, blocks)))

    def decode(self, *, fletcher32: bool) -> Failures:
        """With `fletcher32`, each block is a chunk, which ends with that checksum."""
        reports = []
        for codec, streams in _by_codec(self._streams):
            if codec is Codec.RAW:
                _unshuffle(streams[:, INPUT], streams[:, OUTPUT], streams[:, OUTPUT_SIZE])
            else:
                reports.append(nvcomp.decompress(codec, streams[:, INPUT:], self._scratch))
        if self.result != (decoded := self._decoded):
            offsets, *rest = self._blocks.T
            _unshuffle(offsets + decoded, offsets + self.result, *rest)
        failures: Failures = ((address - decoded, why) for address, why in chain(*reports))
        if fletcher32 and len(self._blocks):
            failures = chain(failures, _check_fletcher32(self.result, self._blocks[:, :2]))
        return failures


def scratch_size(streams: NDArray[np.int64]) -> int:
    """What nvCOMP needs for them on the current device. Its calls run one after another."""
    sizes = (
        nvcomp.scratch_size(codec, rows[:, OUTPUT_SIZE])
        for codec, rows in _by_codec(streams)
        if codec is not Codec.RAW
    )
    return max(sizes, default=0)


def _allocate(nbytes: int) -> Any:
    cupy = load_cupy()
    try:
        return cupy.cuda.alloc(nbytes)
    except cupy.cuda.memory.OutOfMemoryError as error:
        raise NoScratch(error) from None


def _by_codec(streams: NDArray[np.int64]) -> Iterator[tuple[Codec, NDArray[np.int64]]]:
    """An array has one codec besides RAW, unless its frames differ from its metadata."""
    for codec in np.flatnonzero(np.bincount(streams[:, CODEC])).tolist():
        yield Codec(codec), streams[streams[:, CODEC] == codec]


def _unshuffle(sources: Any, targets: Any, sizes: Any, planes: Any = 1, bits: Any = 0) -> None:
    """Each has an entry for every block. With one plane, a block is copied."""
    blocks = np.stack(np.broadcast_arrays(sources, targets, sizes, planes, bits), axis=1)
    grid = grid_for(len(blocks), int((sizes // planes).sum()))
    launch("read/cuda/streams.cu", "unshuffle", grid, pinned.send(blocks), len(blocks))


def _check_fletcher32(address: int, chunks: NDArray[np.int64]) -> Failures:
    """A row of `chunks` is an offset from the address, and a size."""
    table = pinned.send(chunks + np.array([address, -4]))
    differs = load_cupy().empty(len(chunks), np.uint8)
    launch("read/cuda/streams.cu", "check_fletcher32", (len(chunks),), table, differs)
    report = pinned.download(differs)

    def failures() -> Failures:
        for offset in chunks[report > 0, 0].tolist():
            yield offset, "its Fletcher-32 does not match"

    return failures()
