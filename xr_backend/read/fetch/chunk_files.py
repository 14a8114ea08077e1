"""Tiles that span many chunks, each in a local file of its own, for the kernel to read itself."""

from __future__ import annotations

import os

import numpy as np

from xr_backend.catalog.stored import StoredArray
from xr_backend.read.plan import Run, Tile


def has_chunk_files(array: StoredArray) -> bool:
    meta = array.meta
    regular = all(axis.is_regular for axis in meta.chunks)
    apart = meta.sharding is None and not meta.in_one_object
    return apart and regular and array.store.plain_path(array.path) is not None


def paths_of(array: StoredArray, tiles: list[Tile]) -> list[bytes]:
    """For each tile, the paths of its chunks in the stack's order, each ended by a null byte."""
    meta = array.meta
    first = os.fsencode(array.store.plain_path(array.key((0,) * len(meta.shape))) or "")
    numbers = meta.separator.join(["%d"] * len(meta.shape)).encode()
    template = first[: 1 - 2 * len(meta.shape)].replace(b"%", b"%%") + numbers + b"\0"
    return [template * tile.count % tuple(tile.cells().ravel().tolist()) for tile in tiles]


def object_tiles(tile: Tile, numbers: list[int]) -> list[Tile]:
    """These chunks of the stack, as a plan has them in which each is an object."""
    along = [sorted(map(_as_object, run.cut(1)), key=lambda one: one.cell) for run in tile.runs]
    places = np.transpose(np.unravel_index(numbers, list(map(len, along)))).tolist()
    return [Tile(tuple(map(list.__getitem__, along, place))) for place in places]


def _as_object(run: Run) -> Run:
    cell = tuple(int(numbers[0]) for numbers in run.chunks)
    return run._replace(cell=cell, chunks=(range(1),) * len(cell))
