"""Fetching the metadata files of a store."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

from xr_backend.catalog.zarr import documents
from xr_backend.catalog.zarr.documents import Json
from xr_backend.catalog.zarr.metadata import ZarrMeta
from xr_backend.errors import XrBackendError
from xr_backend.runtime import threads
from xr_backend.runtime.location import Location
from xr_backend.runtime.options import Limits, Options
from xr_backend.stores.base import Absent, Forbidden, Store


def join(path: str, name: str) -> str:
    return f"{path}/{name}" if path and name else path or name


def read_metadata(store: Store, key: str, limits: Limits) -> memoryview | None:
    """The bytes of a metadata file, or None if there is no such file."""
    with Location(store.name, key=key), suppress(Absent), store.open(key) as reader:
        if (data := reader.read_all(limits.metadata_bytes)) is None:
            size = reader.size or limits.metadata_bytes + 1
            limits.check("metadata_bytes", size, "The size of the metadata")
        assert data is not None
        return data
    return None


class Documents:
    """The files that one open has asked for. Each is fetched once."""

    def __init__(self, store: Store, options: Options) -> None:
        self.store, self.options = store, options
        self._known: dict[str, Json | XrBackendError | None] = {}
        self.layouts: dict[bytes, ZarrMeta] = {}  # what the arrays' documents were parsed into
        self.refusal: Forbidden | None = None  # the first that `probe` met

    def expect(self, keys: Iterable[str]) -> None:
        """Fetch these side by side, if requests are slow. Errors wait until `get`."""
        if (width := self.store.at_once(self.options)) > 1:
            new = [key for key in dict.fromkeys(keys) if key not in self._known]
            found = threads.fetch_each(self._fetch, new, width)
            self._known.update(zip(new, found, strict=True))

    def get(self, key: str) -> Json | None:
        """The file's content, or None if there is no such file."""
        if key not in self._known:
            self._known[key] = self._fetch(key)
        if isinstance(found := self._known[key], XrBackendError):
            raise found
        return found

    def probe(self, key: str) -> Json | None:
        """As `get`, for a file that may well not exist: some buckets answer that with 403."""
        try:
            return self.get(key)
        except Forbidden as error:
            self.refusal = self.refusal or error
            return None

    def _fetch(self, key: str) -> Json | XrBackendError | None:
        limits = self.options.limits
        try:
            data = read_metadata(self.store, key, limits)
            with Location(self.store.name, key=key):
                return None if data is None else documents.parse(data, limits)
        except XrBackendError as error:
            return error
