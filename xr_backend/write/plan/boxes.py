"""Where in a stored array a variable goes."""

from __future__ import annotations

from collections.abc import Hashable

from xarray import Variable

from xr_backend.catalog.stored import StoredArray
from xr_backend.errors import MetadataError, UnsupportedError

Region = dict[Hashable, slice]


def in_stored_order(variable: Variable, stored: Variable) -> Variable:
    if sorted(map(str, variable.dims)) != sorted(map(str, stored.dims)):
        raise MetadataError(
            f"It has the dimensions {variable.dims}, but is stored with {stored.dims}. Save it "
            "under another name."
        )
    return variable if variable.dims == stored.dims else variable.transpose(*stored.dims)


def box_of(
    variable: Variable, stored: Variable, region: Region, append_dim: Hashable
) -> list[range]:
    """The positions that a variable with the stored one's dimensions is written to."""
    box = []
    for dim, given, length in zip(stored.dims, variable.shape, stored.shape, strict=True):
        along = range(length)[region.get(dim, slice(None))]
        if dim == append_dim:
            along = range(length, length + given)
        if len(along) != given:
            raise MetadataError(
                f"The dimension {dim!r} has length {given}, but {len(along)} where it would be "
                "written. Use region= for a part of an array, or append_dim= to grow it."
            )
        box.append(along)
    return box


def check_shared_shards(array: StoredArray, dims: tuple, box: list[range], region: Region) -> None:
    """With no lock and no condition, two processes that rewrote a shard would undo each other."""
    meta = array.meta
    for dim, along, grid, length in zip(dims, box, meta.shards, meta.shape, strict=True):
        for edge in (along.start, along.stop) if dim in region and along else ():
            start = grid.start(cell := grid.cell_of(edge))
            if edge not in (start, length) and not array.store.arbitrates(array.path):
                raise UnsupportedError(
                    f"The region {along.start}:{along.stop} of {dim!r} splits the shard at "
                    f"{start}:{start + grid.size(cell)}, and this store has neither locks nor "
                    "conditional puts. Write whole shards or, if no other process writes to this "
                    "one meanwhile, pass safe_chunks=False."
                )
