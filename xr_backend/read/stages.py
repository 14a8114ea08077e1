"""What passes between a read's stages, and the seams at which they can be exchanged."""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from xr_backend.read.plan import Tile

Pieces = list[memoryview | None]
"""A tile's stored chunks, in the order of its stack. None stands for an absent chunk."""


class Decoded(NamedTuple):
    """A tile's stack of raw values, valid until its thread decodes the next."""

    values: Any  # in any layout and byte order; absent chunks hold the fill value
    holes: NDArray[np.bool_] | None = None  # where they are, broadcastable to `values`


class Decoder(Protocol):
    def decode(self, tile: Tile, pieces: Pieces, landing: NDArray[np.uint8] | None) -> Decoded:
        """Decode the pieces; into `landing`, if that is given and the decoder can."""


class Sink(Protocol):
    """Takes each tile of a read once, from any thread and in any order."""

    tile_items: int
    """How many values a tile should hold. One that is a single chunk may hold more."""

    def landing(self, tile: Tile) -> NDArray[np.uint8] | None:
        """Where the tile's raw stack belongs just as it is, if anywhere."""

    def take(self, tile: Tile, decoded: Decoded) -> None: ...
