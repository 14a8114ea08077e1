"""Which chunks hold the wanted frames. A *frame* is one position along all the kept axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xr_backend.indexing import positions as pos
from xr_backend.indexing.positions import Positions
from xr_backend.masks.footprint import Ints, MaskedAxis, in_shard_order


class Frames(NamedTuple):
    """All the frames of the chunks that hold a wanted one, numbered chunk by chunk."""

    corners: Ints  # each chunk's first position, with a row for each axis; in order of shards
    per_chunk: int
    numbers: Positions  # of each frame that was asked for, in C order; `total` if it is not wanted

    @property
    def total(self) -> int:
        return self.corners.shape[1] * self.per_chunk

    @classmethod
    def of(cls, axes: Sequence[MaskedAxis], wanted: NDArray[np.bool_]) -> Frames:
        """From the outer product of the axes' positions, and which of those are `wanted`."""
        if not axes:
            return cls(np.empty((0, 1), np.intp), 1, range(1))
        shape, per_chunk = [a.chunk for a in axes], math.prod(a.chunk for a in axes)
        positions = [pos.as_array(axis.positions) for axis in axes]
        wanted = wanted.reshape(list(map(len, positions)))
        owners, within = zip(*map(np.divmod, positions, shape), strict=True)
        touched, ranks = zip(*(np.unique(o, return_inverse=True) for o in owners), strict=True)
        layout = list(map(len, touched))
        chunk_of = np.ravel_multi_index(np.ix_(*ranks), layout)

        needed = np.flatnonzero(np.bincount(chunk_of[wanted]))
        which = np.unravel_index(needed, layout)
        chunks = np.array([each[at] for each, at in zip(touched, which, strict=True)])
        corners, _, order = in_shard_order(chunks, axes)
        places = np.zeros(math.prod(layout), np.intp)
        places[needed] = order
        numbers = places[chunk_of] * per_chunk + np.ravel_multi_index(np.ix_(*within), shape)
        numbers[~wanted] = len(needed) * per_chunk
        return cls(corners, per_chunk, pos.compact(numbers.reshape(-1)))
