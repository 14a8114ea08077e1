"""A write that shows whole or not at all.

Until the commit, nothing that a reader can see is changed. The commit checks that the plan still
holds, moves the shards in, and writes the metadata last. If it fails, it is taken back.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any

from numpy.typing import NDArray

from xr_backend.catalog.zarr.documents import Json
from xr_backend.errors import StoreError, XrBackendError
from xr_backend.indexing.selection import Selection
from xr_backend.runtime import threads
from xr_backend.write.commit import journal, recovery, swap, tickets, tree
from xr_backend.write.commit.area import Area, Overtaken
from xr_backend.write.commit.change import Change, content
from xr_backend.write.commit.holds import Hold
from xr_backend.write.commit.publish import Receipt, erase_beyond, publish
from xr_backend.write.commit.routes import Aside, Route
from xr_backend.write.commit.swap import Swap
from xr_backend.write.commit.tickets import Ticket
from xr_backend.write.shards.patch import FromShard, Patch
from xr_backend.write.shards.writer import Writer, each_patch


class Write(ABC):
    """Call `begin`, give it the values, then `commit` or `abort`, and `end`."""

    area: Area | None = None  # if it has one

    def __init__(self, change: Change) -> None:
        self.change, self.store, self.options = change, change.store, change.options

    @abstractmethod
    def begin(self) -> None: ...

    @abstractmethod
    def put(self, writer: Writer, selection: Selection, values: NDArray[Any]) -> None:
        """Values that are in memory, and stay there until the commit. Threads may call it."""

    @abstractmethod
    def route(self, writer: Writer, selection: Selection) -> Route:
        """For tasks that will, between them, write all of the selection."""

    def leave_empty(self, writer: Writer) -> None:
        """The array grows, but its new part is not written now."""
        if writer.shown not in (None, writer.array.meta.shape):
            erase_beyond(writer.array, writer.shown or (), within_shards=True)

    @abstractmethod
    def commit(self, results: list[Any]) -> None:
        """`results` are what the routes gave."""

    @abstractmethod
    def abort(self) -> None: ...

    @abstractmethod
    def end(self) -> None: ...


class Transaction(Write):
    area: Area

    def __init__(self, change: Change, ticket: Ticket) -> None:
        super().__init__(change)
        self._ticket, self.area = ticket, ticket.area
        self._keys: list[str] = []  # of all the shards
        self._shown: list[Patch] = []  # for those that readers see, and so wait for the commit
        self._receipts: list[Receipt] = []
        self._swaps = [Swap.of(self.area, self.options, path) for path in change.replaced]
        self._committed = False
        self._in_doubt = False  # whether the metadata is known to be neither old nor new
        self._taken_back = False

    def begin(self) -> None:
        self.area.open()
        for path in self.change.leftovers:
            self.store.delete(*content(self.store, path))

    def put(self, writer: Writer, selection: Selection, values: NDArray[Any]) -> None:
        patches = writer.patches(selection, values)
        self._keys += [patch.key for patch in patches]
        self._shown += [patch for patch in patches if writer.is_shown(patch.wanted)]
        hidden = [patch for patch in patches if not writer.is_shown(patch.wanted)]
        each_patch(self._aside(writer).deliver, hidden, threads.CORES)

    def route(self, writer: Writer, selection: Selection) -> Route:
        array, keep_empty = writer.array, writer.write_empty_chunks
        for tile in writer.tiles(selection):
            self._keys.append(key := array.key(tile.cell))
            if writer.is_shown(tile):
                staged = self.area.key(f"new/{key}")
                self._shown.append(FromShard(array, tile, staged, keep_empty=keep_empty))
        return self._aside(writer)

    def commit(self, results: list[Any]) -> None:
        change = self.change
        self._ticket.check()
        if not (change.arrays or change.groups):
            change.premises.verify(self.store, self.options)
            self._publish_shards()
            self._committed = True
            return
        for each in self._swaps:
            each.prepare(change.documents(), change.summarised)
        if self._shown:
            change.premises.verify(self.store, self.options)
        self._publish_shards()
        with tickets.metadata_lock(self.store, self.options) as lock:
            self._ticket.check()
            journal.recover(self.store, self.options)
            change.verify()
            self._publish_documents(lock)

    def abort(self) -> None:
        """What fails here is left, with the ticket, for the next writer."""
        if self._committed or self._in_doubt:
            return
        store, hold = self.store, self._ticket.hold
        with suppress(XrBackendError):
            width = store.at_once(self.options)
            with suppress(Overtaken):  # the shards are no longer those of our arrays
                threads.fetch_each(lambda r: r.undo(self.area.check), self._receipts, width)
            self.area.close()
            store.flush(receipt.patch.key for receipt in self._receipts)
            if hold is not None and hold.is_ours():
                recovery.remove_strays(self._ticket, self.options, within_shards=False)
            self._taken_back = True

    def end(self) -> None:
        with suppress(StoreError):
            self.area.close()
        self._ticket.end(settled=self._committed or self._taken_back)
        for each in self._swaps:
            each.discard()

    def _aside(self, writer: Writer) -> Aside:
        return Aside(writer, self.area, self.change.replaces(writer.array.path))

    def _publish_shards(self) -> None:
        def publish_shown(patch: Patch, width: int) -> None:
            self._receipts.append(receipt := Receipt(patch, self.area.key(f"old/{patch.key}")))
            staged = patch.source if isinstance(patch, FromShard) else None
            publish(patch, self.area.check, width, staged=staged, receipt=receipt)

        each_patch(publish_shown, self._shown, threads.CORES)
        self.store.flush(self._keys)

    def _publish_documents(self, lock: Hold) -> None:
        change, store, options = self.change, self.store, self.options
        written: journal.Journal | None = None
        try:
            self._in_doubt = True
            summarised = self._swap() if self._swaps else []
            if not any(each.is_final for each in self._swaps):
                summarised += change.summarised
                written = tree.journal_of(store, options, change.documents(), summarised)
                tickets.require(lock)
                written.apply()
            self._committed = True
        except BaseException as error:
            with suppress(XrBackendError):  # the first error is the one to report
                self._committed = written is not None and written.has_landed()
                if lock.is_ours():
                    journal.recover(store, options)
                if not self._committed:
                    for each in self._swaps:
                        each.undo()
                    swap.recover(self.area, options)
                self._in_doubt = False
            if not (self._committed and isinstance(error, StoreError) and store.may_lose_replies):
                raise  # else only the reply was lost

    def _swap(self) -> list[str]:
        """Gives the groups that lost their consolidated metadata."""
        store, replaced = self.store, self.change.replaced
        above: dict[str, Json] = {}
        for path in replaced:
            above |= tree.summaries_above(store, self.options, path)
        swap.record(self.area, replaced, list(above))
        tree.unsummarise(store, above)
        self._end_others()
        for each in self._swaps:
            each.take_away()
        self._end_others()  # those that began in between
        for each in self._swaps:
            each.bring_in()
        return list(above)

    def _end_others(self) -> None:
        """Writes to the values of the old arrays must not land in the new."""
        above = {"", *(top for path in self.change.replaced for top in tree.ancestors(path))}
        for other in tickets.tickets(self.store, self.options, above):
            ours = other.area.path == self.area.path
            if not ours and tickets.overlap(other.claims.shared, self.change.replaced):
                other.area.close()
