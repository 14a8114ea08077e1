"""Changing a shard that other writers may change too, and taking that back."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass

from xr_backend.catalog.formats import forget_index
from xr_backend.catalog.stored import StoredArray
from xr_backend.errors import CorruptDataError
from xr_backend.indexing.selection import Selection
from xr_backend.runtime import threads
from xr_backend.stores.base import UNTOLD, Changed
from xr_backend.write.commit.holds import pauses
from xr_backend.write.shards import shard
from xr_backend.write.shards.patch import FromShard, Patch
from xr_backend.write.shards.writer import Writer, each_patch

Guard = Callable[[], object]
"""Raises if the write may no longer publish."""


@dataclass
class Receipt:
    """What it takes to undo a patch. `backup` is a free key for the shard as it was."""

    patch: Patch
    backup: str
    begun: bool = False
    before: Hashable | None = None
    after: Hashable | None = UNTOLD

    def undo(self, guard: Guard) -> None:
        """A shard that another has changed since is left: its values may lie where ours do."""
        array, key = self.patch.array, self.patch.key
        store, existed = array.store, self.before is not None
        if not self.begun:
            return
        with store.exclusive(key):
            tag = store.tag(key)
            guard()
            is_known = UNTOLD not in (tag, self.after)
            if (tag != UNTOLD and tag == self.before) or (is_known and tag != self.after):
                return
            if is_known and existed:
                with suppress(Changed):
                    store.move_if(self.backup, key, tag)
                return
            if is_known and _can_delete(self.patch):
                return store.delete(key)
        source = self.backup if existed else None
        publish(FromShard(array, self.patch.wanted, source, keep_empty=existed), guard)


def publish(
    patch: Patch,
    guard: Guard,
    width: int = 1,
    *,
    merge: bool = True,
    staged: str | None = None,
    receipt: Receipt | None = None,
) -> None:
    """Patch the shard as it is now, and again if another writer comes between.

    Without `merge`, nothing that is stored counts. `staged` is the key of the patch by itself.

    The guard is asked after the shard's tag is taken. So a write that ends while this waits, and
    whose successor then writes the shard, fails at the guard or at the tag.
    """
    store, key = patch.array.store, patch.key
    if staged is None:
        patch.prepare(width, merging=merge)
    waits = pauses(patch.array.options, "keep changing this shard")
    while True:
        try:
            with store.exclusive(key):
                tag = store.tag(key)
                if receipt is not None:
                    if tag is not None:
                        store.copy(key, receipt.backup)
                    receipt.begun, receipt.before = True, tag
                alone = tag is None or not merge or patch.is_whole
                after = _replace(patch, guard, tag, alone, staged)
            break
        except Changed:
            if receipt is not None:
                receipt.begun = False
            next(waits)
    if receipt is not None:
        receipt.after = after
    # Caches are tied to an object's version, so this only saves the next read a false start.
    forget_index(patch.array, patch.wanted.cell)


def erase_beyond(array: StoredArray, shown: tuple[int, ...], *, within_shards: bool) -> None:
    """Remove what lies in `array` but beyond the shape `shown`, which no reader has seen."""
    store, shape, writer = array.store, array.meta.shape, Writer(array, shown)
    present, strays, cut = set(store.keys(array.path)), [], []
    for axis in range(len(shape)):
        box = [range(shown[n] if n == axis else 0, end) for n, end in enumerate(shape)]
        for tile in writer.tiles(Selection.outer(box)):
            if array.key(tile.cell) not in present:
                continue
            if not writer.is_shown(tile):
                strays.append(array.key(tile.cell))
            elif within_shards:
                cut.append(FromShard(array, tile, None, keep_empty=True))
    store.delete(*strays)
    each_patch(lambda patch, width: publish(patch, lambda: None, width), cut, threads.CORES)
    store.flush([*strays, *(patch.key for patch in cut)])


def _replace(
    patch: Patch, guard: Guard, tag: Hashable | None, alone: bool, staged: str | None
) -> Hashable | None:
    store, key = patch.array.store, patch.key
    if alone and staged is not None and patch.keep_empty:
        guard()
        if store.copies_by_itself and patch.is_whole:  # it needs no condition
            store.copy(staged, key)
            return store.tag(key)
        return store.move_if(staged, key, tag)
    try:
        chunks = patch.over(None if alone else store.get(key))
    except CorruptDataError:
        guard()  # it may rather be the shard of another array
        raise
    threads.check_interrupt()
    guard()
    if not shard.is_empty(chunks) or not (alone or _can_delete(patch)):
        return store.put_if(key, shard.assemble(patch.array.meta, patch.wanted.cell, chunks), tag)
    if tag is not None:
        store.delete(key)
    return None


def _can_delete(patch: Patch) -> bool:
    """An object store deletes on no condition, and so could lose what another has just added."""
    return patch.is_whole or not patch.array.store.deletes_blindly
