"""Fetching a read's stored bytes now, to decode them later."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace

from xr_backend.catalog.stored import StoredArray
from xr_backend.errors import CorruptDataError
from xr_backend.read.fetch.shard import open_shard
from xr_backend.read.plan import Plan, Tile
from xr_backend.runtime import threads
from xr_backend.stores.base import Absent, Allocate, Changed, Reader, SizedReader, Store

Spans = list[tuple[int, memoryview]]


def fetch_ahead(array: StoredArray, plan: Plan) -> StoredArray:
    """The same array, from which the plan can be read once without a request."""
    recorder = _Recorder(array.store)
    recorded = replace(array, store=recorder)

    def fetch(wanted: Tile) -> None:
        key = array.key(wanted.cell)
        # What was replaced or is damaged is left for the read, which retries or reports it.
        with (
            array.location(key),
            suppress(Changed, CorruptDataError),
            open_shard(recorded, wanted, None) as shard,
            shard.fetch(shard.batches([wanted])[0], None),
        ):
            held[key] = recorder.readers[key]

    held: dict[str, _Recording | None] = {}
    threads.wait_each(fetch, plan, min(len(plan), array.options.remote.concurrency))
    return replace(array, store=_Player(array.store, held))


class _Wrapper(Store):
    def __init__(self, store: Store) -> None:
        self.store, self.name, self.identity = store, store.name, store.identity

    def folders(self, path: str) -> list[str] | None:
        return self.store.folders(path)


class _Recorder(_Wrapper):
    remote = True

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self.max_gap = store.max_gap
        self.readers: dict[str, _Recording | None] = {}

    def open(self, key: str, version: Hashable | None = None) -> Reader:
        self.readers[key] = None
        reader = self.readers[key] = _Recording(self.store.open(key, version))
        return reader


class _Recording(Reader):
    """Keeps what another reader returns. If that is nothing, the object is absent."""

    def __init__(self, reader: Reader) -> None:
        self.reader, self.size, self.version = reader, reader.size, reader.version
        self.spans: Spans = []

    def read(self, start: int, stop: int, allocate: Allocate | None = None) -> memoryview:
        return self._keep(start, self.reader.read(start, stop))

    def read_tail(self, count: int) -> memoryview:
        data = self.reader.read_tail(count)
        if self.reader.size is None:
            self.reader.stat()
        return self._keep((self.reader.size or 0) - len(data), data)

    def read_all(self, limit: int, allocate: Allocate | None = None) -> memoryview | None:
        data = self.reader.read_all(limit)
        self.size = self.reader.size
        return None if data is None else self._keep(0, data)

    def stat(self) -> None:
        self.reader.stat()
        self._keep(0, memoryview(b""))

    def close(self) -> None:
        self.reader.close()

    def _keep(self, start: int, data: memoryview) -> memoryview:
        self.size, self.version = self.reader.size, self.reader.version
        self.spans.append((start, data))
        return data


class _Player(_Wrapper):
    """Serves each recorded object once. Whatever else is asked for comes from the store."""

    def __init__(self, store: Store, held: dict[str, _Recording | None]) -> None:
        super().__init__(store)
        self.held = held

    def open(self, key: str, version: Hashable | None = None) -> Reader:
        if key not in self.held:
            return self.store.open(key, version)
        recording = self.held.pop(key)
        if recording is None or not recording.spans:
            raise Absent(key)
        if recording.size is None or version not in (None, recording.version):
            raise Changed()
        return _Playback(recording.size, recording.version, recording.spans)


class _Playback(SizedReader):
    def __init__(self, size: int, version: Hashable | None, spans: Spans) -> None:
        self.size, self.version = size, version
        self.spans = sorted(spans, key=lambda span: (span[0], len(span[1])))

    def read(self, start: int, stop: int, allocate: Allocate | None = None) -> memoryview:
        after = bisect_right(self.spans, start, key=lambda span: span[0])
        for n in reversed(range(after)):
            at, data = self.spans[n]
            if min(stop, self.size) <= at + len(data):
                return data[start - at : stop - at]
        raise Changed()  # the index was known then and is forgotten now: start again, at the store
