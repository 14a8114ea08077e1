"""Creating one array, and assigning to it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from xr_backend.catalog.stored import StoredArray
from xr_backend.catalog.zarr.documents import Json
from xr_backend.indexing.selection import Selection
from xr_backend.runtime.options import Options
from xr_backend.runtime.threads import CORES
from xr_backend.stores.base import Store
from xr_backend.write.commit.change import Change
from xr_backend.write.commit.routes import Direct
from xr_backend.write.commit.transaction import Write
from xr_backend.write.commit.turns import transact
from xr_backend.write.shards.writer import Writer


@dataclass
class _Planned:
    change: Change
    array: StoredArray


def create(
    store: Store, path: str, document: Json, options: Options, overwrite: bool
) -> StoredArray:
    def plan() -> _Planned:
        change = Change(store, options)
        change.claim(path, overwrite=overwrite, remedy="To replace it, pass overwrite=True.")
        return _Planned(change, change.describe_array(path, document))

    return transact(store, options, path, plan, lambda *_: []).array


def assign(writer: Writer, selection: Selection, values: NDArray[Any]) -> None:
    array = writer.array
    change = Change(array.store, array.options)
    change.premises.rely_on(array)
    change.claims.shared.append(array.path)

    def put(_: _Planned, write: Write) -> list:
        write.put(writer, selection, values)
        return []

    with array.location():
        if array.store.takes_any_key and len(writer.tiles(selection)) <= 1:  # whole anyway
            return Direct(writer, change.premises)(selection, values, CORES)
        group, planned = array.path.rpartition("/")[0], _Planned(change, array)
        transact(array.store, array.options, group, lambda: planned, put, only_values=True)
