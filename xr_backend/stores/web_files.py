"""Lend fsspec our HTTP client, since aiohttp sends headers on to wherever a redirect leads."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote

from fsspec import AbstractFileSystem, register_implementation

from xr_backend.runtime.options import Remote
from xr_backend.stores.base import Absent, Reader

PROTOCOL = "xr-backend-http"


class WebFiles(AbstractFileSystem):  # type: ignore[misc]
    """Whole files by their URLs: enough to load Kerchunk references."""

    protocol = PROTOCOL

    def __init__(self, settings: Remote, given: dict[str, Any]) -> None:
        super().__init__()
        self._settings, self._given = settings, given

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        with self._reader(path) as reader:
            reader.stat()
            return {"name": path, "type": "file", "size": reader.size, "mark": reader.mark}

    def _open(self, path: str, *_: Any, **__: Any) -> io.BytesIO:
        with self._reader(path) as reader:
            return io.BytesIO(reader.read_all(2**62) or b"")

    def cat_file(self, path: str, start: Any = None, end: Any = None, **_: Any) -> bytes:
        return self._open(path).getvalue()[start:end]

    @contextmanager
    def _reader(self, url: str) -> Iterator[Reader]:
        from xr_backend.stores.web import HttpStore

        address, mark, query = url.partition("?")
        folder, _, name = address.rpartition("/")
        store = HttpStore(folder + mark + query, self._settings, **self._given)
        try:
            with store.open(unquote(name)) as reader:
                yield reader
        except Absent:
            raise FileNotFoundError(address) from None


register_implementation(PROTOCOL, WebFiles, clobber=True)
