"""What passes between a read's stages, and the seams at which they can be exchanged."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from xr_backend.read.plan import Tile

Pieces = list[memoryview | None]
"""A tile's stored chunks, in the order of its stack. None stands for an absent chunk."""


class Decoded(NamedTuple):
    """A tile's stack of raw values, valid until its thread decodes the next."""

    values: NDArray[Any]  # in any layout and byte order; absent chunks hold the fill value
    holes: NDArray[np.bool_] | None = None  # where they are, broadcastable to `values`


class Decoder(ABC):
    """Takes each tile's stored chunks once, from any thread, and gives their values to its sink."""

    tile_items: int
    """How many values a tile should hold. One that is a single chunk may hold more."""

    @abstractmethod
    def decode(self, tile: Tile, pieces: Pieces, version: Hashable | None) -> None:
        """The pieces, of this version of their object, are valid only until this returns."""

    def recall(self, tile: Tile, version: Hashable) -> bool:
        """Deal with a tile of one chunk from `chunk_cache`, if it is there."""
        return False

    def flush(self) -> None:  # noqa: B027 - most have nothing to do
        """Called last, in the read's own thread. By then the sink must have every tile."""


class Sink(Protocol):
    """Takes the values of each tile once, on the host, from any thread and in any order."""

    tile_items: int

    def landing(self, tile: Tile) -> NDArray[np.uint8] | None:
        """Where the tile's raw stack belongs just as it is, if anywhere."""

    def take(self, tile: Tile, decoded: Decoded) -> None: ...
