"""The ways by which a task's values reach the store. Each can be sent to a cluster."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from xr_backend.indexing.selection import Selection
from xr_backend.stores.local import LocalStore
from xr_backend.write.commit.area import Area
from xr_backend.write.commit.premises import Premises
from xr_backend.write.commit.publish import publish
from xr_backend.write.shards import shard
from xr_backend.write.shards.patch import Patch
from xr_backend.write.shards.writer import Writer, each_patch

Route = Callable[[Selection, NDArray[Any], int], Any]
"""Writes values at a selection, on so many cores. What it gives goes back to the write."""


@dataclass(frozen=True, eq=False)
class Aside:
    """Where no reader looks: to its place, if that is not shown yet, or else into the area."""

    writer: Writer
    area: Area
    replaces: bool  # whether the array is in a folder that takes another's place

    def __call__(self, selection: Selection, values: NDArray[Any], width: int) -> None:
        each_patch(self.deliver, self.writer.patches(selection, values), width)

    def deliver(self, patch: Patch, width: int) -> None:
        store = self.area.store
        if self.replaces or self.writer.is_shown(patch.wanted):
            self._stage(patch, width)
        elif isinstance(store, LocalStore):
            # It has no conditional put, but a rename fails once the area has been removed.
            if self._stage(patch, width):
                store.move(self.area.key(f"new/{patch.key}"), patch.key)
            elif store.tag(patch.key) is not None:
                self.area.check()
                store.delete(patch.key)
        else:
            publish(patch, self.area.check, width, merge=False)

    def _stage(self, patch: Patch, width: int) -> bool:
        """False if there is nothing to store."""
        patch.prepare(width, merging=False)
        if shard.is_empty(chunks := patch.over(None)):
            return False
        parts = shard.assemble(patch.array.meta, patch.wanted.cell, chunks)
        self.area.put(f"new/{patch.key}", parts)
        return True


@dataclass(frozen=True, eq=False)
class Direct:
    """Straight into the shards, each in one step. Nothing takes that back."""

    writer: Writer
    premises: Premises | None

    def __call__(self, selection: Selection, values: NDArray[Any], width: int) -> None:
        array, patches = self.writer.array, self.writer.patches(selection, values)
        if self.premises is not None and self.premises.labels:
            self.premises.verify(array.store, array.options)
        each_patch(self._deliver, patches, width)
        array.store.flush(patch.key for patch in patches)

    def _deliver(self, patch: Patch, width: int) -> None:
        array = self.writer.array
        array.store.check_writable()
        publish(patch, self._guard, width, merge=self.writer.is_shown(patch.wanted))

    def _guard(self) -> None:
        if self.premises is not None:
            array = self.writer.array
            self.premises.verify(array.store, array.options, [array.path])
