"""Kerchunk references, read by fsspec, with the checks that it lacks."""

from __future__ import annotations

import json
from collections.abc import Hashable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cached_property
from numbers import Integral
from typing import Any
from urllib.parse import unquote, urlsplit

import fsspec
from fsspec.core import split_protocol

from xr_backend.errors import CorruptDataError, StoreError, UnsupportedError
from xr_backend.runtime import tally
from xr_backend.stores import web_files
from xr_backend.stores.base import Absent, Allocate, Reader, Referring
from xr_backend.stores.cloud_options import SERVICES
from xr_backend.stores.filesystems import FsspecStore
from xr_backend.stores.keys import METADATA, checked
from xr_backend.stores.ranged import Mark, RangeReader, Reply
from xr_backend.stores.redact import public_url

_LOCAL = (None, "file", "local")
_PUBLIC = {"http", "https", *SERVICES}  # what references from elsewhere may point at


class ReferenceStore(FsspecStore, Referring):
    def open(self, key: str, version: Hashable | None = None) -> Reader:
        return _ReferenceReader(self, checked(key))

    def range_of(self, key: str) -> tuple[str, int, int] | None:
        """Whatever is odd is left for `fetch`."""
        match self._look_up((self.prefix + checked(key)).lstrip("/")):
            case [str(url), Integral() as offset, Integral() as size]:
                self._check_target(url)
                start, stop = int(offset), int(offset) + int(size)
                if 0 <= start < stop < 2**62 and split_protocol(url)[0] in self.fs.fss:
                    return url, start, stop - start
        return None

    def open_target(self, url: str) -> Reader:
        return _TargetReader(self._files_of(url), url)

    def _files_of(self, url: str) -> FsspecStore:
        return FsspecStore(self.fs.fss[split_protocol(url)[0]], "", self.settings)

    def fetch(self, key: str) -> memoryview:
        path = (self.prefix + key).lstrip("/")
        reference = self._look_up(path)
        if reference is None:
            if key.rpartition("/")[2] not in METADATA and self._skips_generated:
                raise UnsupportedError(
                    "The references have a 'gen' section, which fsspec skips. If you trust its "
                    "templates, add 'simple_templates': False to storage_options."
                )
            raise Absent(key)
        points = isinstance(reference, list | tuple)
        watch: AbstractContextManager[None] = nullcontext()
        if points:
            self._check_target(reference[0])
            if (url := reference[0] or self.fs.target) and split_protocol(url)[0] in self.fs.fss:
                watch = _watching(self._files_of(url), url)
        with watch:
            data = self.call("cat_file", path)
        if points and len(reference) == 3:
            _check_size(data, reference[2])
        return memoryview(data)

    def _check_target(self, url: str | None) -> None:
        if self.fs.simple_templates and any(map(callable, self.fs.templates.values())):
            # fsspec hands these to str.format, through which a URL can quote the environment.
            raise UnsupportedError(
                "The references have templates that take arguments. If you trust them, add "
                "'simple_templates': False to storage_options."
            )
        if url is None or not self._is_foreign:
            return
        protocol = _protocol(url)
        if protocol not in _PUBLIC and protocol not in self._named_protocols:
            what = "local file" if protocol in _LOCAL else "address"
            raise UnsupportedError(
                f"A remote reference file points at the {what} {public_url(url)!r}. If you trust "
                f"it, add 'remote_protocol': {protocol or 'file'!r} to storage_options."
            )

    def _look_up(self, path: str) -> Any:
        if isinstance(references := self.fs.references, dict):
            return references.get(path)
        # Parquet is read on demand. Nearly every row is at hand, and is no request to count.
        with suppress(Exception):
            return _row(references, path)
        return self.run(lambda fs: _row(fs.references, path), path)

    @cached_property
    def _given(self) -> dict[str, Any]:
        return dict(zip(["fo"], self.fs.storage_args, strict=False)) | self.fs.storage_options

    @cached_property
    def _is_foreign(self) -> bool:
        """Whether a file from elsewhere chose the targets, and local ones were not allowed."""
        given = self._given
        if not isinstance(given["fo"], str) or given.get("remote_protocol") in ("file", "local"):
            return False
        return given.get("target_protocol") not in _LOCAL or _protocol(given["fo"]) not in _LOCAL

    @cached_property
    def _named_protocols(self) -> set[str | None]:
        """Those that the user has named, for the references or for their targets."""
        given = self._given
        named = {_protocol(given["fo"]), given.get("target_protocol"), given.get("remote_protocol")}
        return named.difference(_LOCAL, [web_files.PROTOCOL])

    @cached_property
    def _skips_generated(self) -> bool:
        given, document = self._given, self._given["fo"]
        if not self.fs.simple_templates or not isinstance(self.fs.references, dict):
            return False
        if isinstance(document, str):
            options = given.get("ref_storage_args") or given.get("target_options") or {}

            def load(_: Any) -> Any:
                protocol = given.get("target_protocol")
                with fsspec.open(given["fo"], "rb", protocol=protocol, **options) as file:
                    return json.load(file)

            document = self.run(load, "")
        return isinstance(document, Mapping) and "version" in document and bool(document.get("gen"))


class _ReferenceReader(RangeReader):
    """A reference names one chunk, which is fetched whole."""

    def __init__(self, store: ReferenceStore, key: str) -> None:
        super().__init__(store.settings)
        self._store, self._key = store, key

    def _get_mark(self, *_: Any) -> Reply:
        data = self._store.fetch(self._key)
        return Reply(Mark(len(data)), data)

    _get_range = _get_all = _get_mark  # type: ignore[assignment]


class _TargetReader(Reader):
    """The references say all that is known of the file, so only its ranges are asked for."""

    def __init__(self, files: FsspecStore, url: str) -> None:
        self._files, self._url = files, url

    def read(self, start: int, stop: int, allocate: Allocate | None = None) -> memoryview:
        try:
            with _watching(self._files, self._url):
                data = self._files.call("cat_file", self._url, start=start, end=stop)
        except Absent:
            raise StoreError(
                f"A reference points at {public_url(self._url)!r}, which does not exist. Restore "
                "that file, or make the references again."
            ) from None
        tally.add(bytes_read=len(data))
        _check_size(data, stop - start)
        return memoryview(data)

    def stat(self) -> None:
        """There is no version to learn."""

    def read_tail(self, *_: Any) -> memoryview:
        raise NotImplementedError

    read_all = read_tail  # type: ignore[assignment]


def _row(references: Any, path: str) -> Any:
    """fsspec takes a table that it cannot parse for one that was never written."""
    is_chunk = path.rpartition("/")[2].replace(".", "").isdecimal()
    try:
        row = references[path]
    except (KeyError, TypeError, ValueError) as error:  # the last for a name such as zarr.json
        if is_chunk and isinstance(error.__cause__ or error, ValueError | TypeError):
            raise CorruptDataError(
                "The Parquet file that holds this chunk's reference is damaged. Copy or make the "
                "references again."
            ) from None
        return None
    return None if isinstance(row, list) and not isinstance(row[0], str) else row  # NaN for null


def _watching(files: FsspecStore, url: str) -> AbstractContextManager[None]:
    return files.watching(url, unquote(urlsplit(url).path.rpartition("/")[2]))


def _check_size(data: bytes, size: int) -> None:
    if len(data) != size:
        raise CorruptDataError(
            f"A reference names {size} bytes, but its file gave {len(data)}. The file "
            "has changed or its server ignores ranges. Make the references again."
        )


def _protocol(url: str) -> str | None:
    """That of a chain's last link."""
    return split_protocol(url.rpartition("::")[2])[0]
