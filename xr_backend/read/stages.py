"""What passes between a read's stages, and the seams at which they can be exchanged."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from xr_backend.read.plan import Tile
from xr_backend.stores.base import Reader


class Pieces(NamedTuple):
    """A tile's stored chunks, in the order of its stack. Python need do nothing for each."""

    buffers: list[memoryview]
    # Three rows, with a column for each chunk: its buffer, or -1, and its start and stop in that.
    places: NDArray[np.int64]

    @classmethod
    def one(cls, data: memoryview) -> Pieces:
        return cls([data], np.array(((0,), (0,), (len(data),)), np.int64))

    @classmethod
    def of(cls, chunks: Sequence[memoryview | None]) -> Pieces:
        """The inverse of `tolist`."""
        buffers = [each for each in chunks if each is not None]
        places = np.full((3, len(chunks)), -1, np.int64)
        present = [each is not None for each in chunks]
        places[:, present] = range(len(buffers)), [0] * len(buffers), list(map(len, buffers))
        return cls(buffers, places)

    @classmethod
    def absent(cls, count: int) -> Pieces:
        return cls([], np.full((3, count), -1, np.int64))

    def tolist(self) -> list[memoryview | None]:
        """None stands for an absent chunk."""
        buffers, places = self.buffers, zip(*self.places.tolist(), strict=True)
        return [None if n < 0 else buffers[n][start:stop] for n, start, stop in places]

    def holes(self, ndim: int) -> NDArray[np.bool_]:
        """Which chunks are absent, broadcastable to a stack of chunks with so many axes."""
        return (self.places[0] < 0).reshape(-1, *(1,) * ndim)


class Part(NamedTuple):
    """For a tile of one chunk, only the blocks of it that hold wanted values."""

    header: bytes  # Blosc's; empty if the chunk is not compressed, and blocks are any stretches
    starts: list[int]  # of each block in the decoded bytes, ascending
    buffers: list[memoryview]  # one for each block


class Decoded(NamedTuple):
    """A tile's stack of raw values, valid until its thread decodes the next.

    From a `Part`, only the wanted values are set.
    """

    values: NDArray[Any]  # in any layout and byte order; absent chunks hold the fill value
    holes: NDArray[np.bool_] | None = None  # where they are, broadcastable to `values`


class Decoder(ABC):
    """Takes each tile's stored chunks once, from any thread, and gives their values to its sink."""

    tile_items: int
    """How many values a tile should hold. One that is a single chunk may hold more."""

    most_items = 0
    """How many it may hold instead, if the read is so large that all cores still get some."""

    @abstractmethod
    def decode(self, tile: Tile, pieces: Pieces | Part, version: Hashable | None) -> None:
        """The pieces, of this version of their object, are valid only until this returns."""

    def recall(self, tile: Tile, version: Hashable) -> bool:
        """Deal with a tile of one chunk from `chunk_cache`, if it is there."""
        return False

    def flush(self) -> None:  # noqa: B027 - most have nothing to do
        """Called last, in the read's own thread. By then the sink must have every tile."""


class FileDecoder(Decoder):
    """One that can also read local files, a few chunks at a time, while it decodes a tile."""

    @abstractmethod
    def decode_shard(self, tile: Tile, reader: Reader, table: NDArray[np.int64]) -> bool:
        """Given each chunk's offset and size in the reader's file. False to have them fetched."""

    @abstractmethod
    def decode_files(self, tile: Tile, paths: bytes) -> list[int]:
        """Given each chunk's path, and a null byte. Gives the chunks that must be fetched."""


class Sink(Protocol):
    """Takes the values of each tile once, on the host, from any thread and in any order."""

    tile_items: int

    def landing(self, tile: Tile) -> NDArray[np.uint8] | None:
        """Where the tile's raw stack belongs just as it is, if anywhere."""

    def take(self, tile: Tile, decoded: Decoded) -> None: ...
