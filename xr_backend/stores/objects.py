"""Any obstore store: S3, Google Cloud Storage, Azure and the rest."""

from __future__ import annotations

import gzip
import io
import os
import re
import sys
import uuid
import zlib
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

import obstore
from obstore import exceptions

from xr_backend.errors import StoreError, XrBackendError
from xr_backend.runtime.options import Remote
from xr_backend.stores import forks
from xr_backend.stores.base import Absent, Allocate, Changed, Denied, Parts, Reader, Store, Unable
from xr_backend.stores.hidden_redirects import check_redirects, doubtful_url
from xr_backend.stores.keys import as_prefix, checked, folders_of, under
from xr_backend.stores.mappings import MappingStore
from xr_backend.stores.ranged import (
    MAX_GAP,
    Mark,
    NoRanges,
    OverLimit,
    PastEnd,
    RangeReader,
    Reply,
    read_stream,
)
from xr_backend.stores.redact import describe, public_url
from xr_backend.stores.redirects import LedAway
from xr_backend.stores.retry import Transient, forbidden, retrying
from xr_backend.stores.signatures import is_html

T = TypeVar("T")

_PAST_END = re.compile(r"416 Range Not|Wanted range starting at")
_NO_RANGES = re.compile(r"non-partial response|Range request not supported")
_PART_BYTES = 16 * 2**20  # a longer object is uploaded in parts
_ONE_REQUEST_BYTES = 5 * 10**9  # S3 takes no more at once, and obstore sets no condition on parts
_UNSUPPORTED = NotImplementedError, exceptions.NotSupportedError
_conditional: dict[Hashable, bool] = {}
_SCHEMES = {"S3Store": "s3", "GCSStore": "gs", "AzureStore": "az"}


class ObjectStore(Store):
    """obstore retries by itself, and resumes a body that breaks off."""

    remote = True
    max_gap = MAX_GAP
    read_only: str | None = None

    def __init__(self, client: Any, settings: Remote) -> None:
        forks.claim("obstore")  # its owner may have used it already
        self._given, self.settings = client, settings
        self.name, self.identity = _name(client), uuid.uuid4().hex
        kind = type(client).__name__
        self.remote = kind != "MemoryStore"
        self.home = None if self.remote else os.getpid()
        self.max_gap = MAX_GAP if self.remote else 0
        self.has_suffixes = kind != "AzureStore"
        self.transcodes = kind == "GCSStore"  # whether Content-Encoding: gzip is to be undone
        self._can_list = kind != "HTTPStore"

    def __reduce_ex__(self, protocol: Any) -> Any:
        """obstore's MemoryStore does not pickle, so a copy of its objects stands in."""
        if self.remote:
            return super().__reduce_ex__(protocol)
        objects = {key: self.open(key).read(0, sys.maxsize).tobytes() for key in self.keys()}
        copy = MappingStore(objects, self.name)
        copy.identity = self.identity
        return copy.__reduce__()

    def client(self, *, writing: bool = False) -> Any:
        return self._given

    def check_absent(self, key: str, url: str) -> None:
        """Raise if it was not `url` that denied having `key`. obstore hides its redirects."""
        given = (self.client().client_options or {}).get("default_headers", {})
        headers = {name: os.fsdecode(value) for name, value in given.items()}
        check_redirects(url, key, headers, self.settings)

    def open(self, key: str, version: Hashable | None = None) -> Reader:
        return ObjectReader(self, checked(key), version)

    def folders(self, path: str) -> list[str] | None:
        prefix = as_prefix(path)
        try:
            found = self.call(lambda: obstore.list_with_delimiter(self.client(), prefix or None))
        except Absent:
            return None
        except StoreError as error:
            if not self._can_list or isinstance(error, Denied):
                return None
            raise
        return folders_of(prefix, (f"{name}/_" for name in found["common_prefixes"]))

    def keys(self, path: str = "") -> Iterator[str]:
        prefix = as_prefix(path)
        try:
            found = self.call(lambda: obstore.list(self.client(), prefix or None).collect())
        except Absent:
            found = []
        return under(prefix, (meta["path"] for meta in found))

    def copy(self, source: str, key: str) -> None:
        self.check_writable()
        with suppress(Absent, StoreError):  # as for an object that is too large for one request
            if self._copies:
                client = self.client(writing=True)
                return self.call(lambda: obstore.copy(client, source, checked(key)))
        super().copy(source, key)

    @property
    def _copies(self) -> bool:
        """Azure may answer before its copy is complete, and obstore does not wait for that."""
        return not self.name.startswith(("az://", "abfs://", "abfss://"))

    def arbitrates(self, path: str = "") -> bool:
        """Services that mimic S3 may refuse a condition, or ignore it. A false one shows both."""
        if self.identity not in _conditional:
            key = f"{as_prefix(path)}.{uuid.uuid4().hex}.probe"
            try:
                self._put_on_condition(key, b"", ('"0"', "1"))
                self._delete([key])
                _conditional[self.identity] = False
            except (Absent, Changed):
                _conditional[self.identity] = True
            except Unable:
                _conditional[self.identity] = False
        return _conditional[self.identity]

    def tag(self, key: str) -> Hashable | None:
        try:
            meta = self.call(lambda: obstore.head(self.client(), checked(key)))
        except Absent:
            return None
        except Denied as error:
            if isinstance(refusal := forbidden(error.args[0], self.settings), Absent):
                return None
            raise refusal from None
        return meta["e_tag"], meta["version"]

    def put_if(self, key: str, parts: Parts, tag: Hashable | None) -> Hashable:
        self.check_writable()
        data = b"".join(parts)
        if len(data) > _ONE_REQUEST_BYTES or not self.arbitrates(key.rpartition("/")[0]):
            return super().put_if(key, [data], tag)
        try:
            return self._put_on_condition(checked(key), data, tag)
        except Absent:
            raise (self._no_bucket() if tag is None else Changed()) from None

    def move_if(self, source: str, key: str, tag: Hashable | None) -> Hashable:
        """The service copies, if it can do so on the one condition that there is no object."""
        if tag is None and self._copies and self.arbitrates(key.rpartition("/")[0]):
            client = self.client(writing=True)
            try:
                self.call(lambda: obstore.copy(client, source, checked(key), overwrite=False))
                return self.tag(key)
            except Changed:
                raise
            except (Absent, StoreError):
                pass
        if (data := self.get(source)) is None:
            raise StoreError(f"{source!r} was removed before it could be moved.")
        return self.put_if(key, [data], tag)

    def _put_on_condition(self, key: str, data: bytes, tag: Any) -> Hashable:
        fields = zip(("e_tag", "version"), tag or (), strict=False)
        mode: Any = "create" if tag is None else {name: value for name, value in fields if value}

        def request() -> Any:
            try:
                return obstore.put(self.client(writing=True), key, data, mode=mode)
            except exceptions.GenericError as error:
                # obstore does not try again if the put may have landed. Our callers allow for that.
                if "error sending request" in str(error):
                    raise Transient(self._problem(error)) from None
                raise

        done = self.call(request)
        return done["e_tag"], done["version"]

    def _no_bucket(self) -> StoreError:
        return StoreError(f"The bucket of {self.name!r} does not exist. Create it.")

    def _wrapped(self) -> object:
        return self._given

    def _put(self, key: str, parts: Parts) -> None:
        data = b"".join(parts)
        part = max(_PART_BYTES, len(data) // 9000)
        try:
            self.call(lambda: obstore.put(self.client(writing=True), key, data, chunk_size=part))
        except Absent:
            raise self._no_bucket() from None

    def _delete(self, keys: list[str]) -> None:
        try:
            if keys:
                self.call(lambda: obstore.delete(self.client(writing=True), keys))
        except Absent:  # some services mind a key that is gone, and stop there
            for key in keys if len(keys) > 1 else ():
                self._delete([key])

    def call(self, request: Callable[[], T]) -> T:
        """Make a request, and turn its errors into ours."""
        forks.claim("obstore")

        def attempt() -> T:
            try:
                return request()
            except XrBackendError:
                raise
            except (exceptions.BaseError, OSError, ValueError, NotImplementedError) as error:
                failure = self._failure(error)
            raise failure

        return retrying(attempt, self.settings)

    def _problem(self, error: Exception) -> str:
        return describe(error, self._secrets())

    def _secrets(self) -> Any:
        return [getattr(self._given, name, None) for name in ("config", "client_options", "url")]

    def _failure(self, error: Exception) -> Exception:
        if isinstance(error, FileNotFoundError | NotADirectoryError):
            return Absent()
        if isinstance(error, exceptions.PreconditionError | exceptions.AlreadyExistsError):
            return Changed()
        if _NO_RANGES.search(str(error)):
            return NoRanges()
        if isinstance(error, _UNSUPPORTED) or "501 Not Implemented" in str(error):
            return Unable(f"The service cannot do this: {self._problem(error)}.")
        if _PAST_END.search(str(error)):
            return PastEnd()
        problem = self._problem(error)
        if "Content-Length Header missing" in problem:
            return StoreError(
                f"{problem}. obstore cannot read what a server compresses or inflates on the way, "
                "as Google does with Content-Encoding: gzip. Open it by its gs:// or https:// URL."
            )
        if isinstance(error, exceptions.PermissionDeniedError) or "403 Forbidden" in problem:
            return Denied(f"{problem}. A public bucket needs storage_options={{'anon': True}}.")
        return StoreError(
            f"{problem}. Check the address and your credentials; a public bucket needs "
            "storage_options={'anon': True}."
        )


class ObjectReader(RangeReader):
    def __init__(self, store: ObjectStore, key: str, version: Hashable | None) -> None:
        super().__init__(store.settings, version)
        self._store, self._key = store, key

    def _get_mark(self) -> Reply:
        return self._get({"head": True})

    def _get_range(self, start: int, stop: int, allocate: Allocate | None) -> Reply:
        return self._get({"range": (start, stop)})

    def _get_tail(self, count: int) -> Reply | None:
        try:
            return self._get({"range": {"suffix": count}}) if self._store.has_suffixes else None
        except PastEnd:
            return None

    def _get_all(self, limit: int, allocate: Allocate | None) -> Reply:
        return self._get({}, limit)

    def _get(self, options: Any, limit: int | None = None) -> Reply:
        if self.mark and self.mark.exact:
            options["if_match"] = self.mark.stamp

        refusals: list[str] = []

        def request() -> Reply:
            try:
                result = obstore.get(self._store.client(), self._key, options=options)
            except (FileNotFoundError, exceptions.PermissionDeniedError) as error:
                refusals.append(str(error))
                raise
            return self._reply(result, limit, head="head" in options)

        try:
            return self._store.call(request)
        except Absent as error:
            failure: Exception = error
        except Denied as error:
            failure = forbidden(error.args[0], self._settings)
        if refusals and isinstance(failure, Absent) and (url := doubtful_url(refusals[-1])):
            self._store.check_absent(self._key, url)
        raise failure

    def _reply(self, result: Any, limit: int | None, *, head: bool) -> Reply:
        """`limit` is None unless the whole object was asked for."""
        meta, labels, (start, stop) = result.meta, result.attributes, result.range
        size, etag = meta["size"], meta["e_tag"]
        if self._store.transcodes and labels.get("Content-Encoding") == "gzip":
            if limit is None:
                raise NoRanges
            if size > max(limit, self._settings.memory_bytes):
                raise OverLimit(size)
            data = _inflate(result.bytes(), limit)
            return Reply(Mark(len(data), etag), data)
        exact = bool(etag) and not etag.startswith("W/")
        mark = Mark(size, etag if exact else (etag, meta["last_modified"]), exact)
        if limit is not None and size > limit:
            raise OverLimit(size)
        if head:
            return Reply(mark)
        if len(data := memoryview(result.bytes())) != stop - start:
            raise Transient(f"The reply has {len(data)} bytes for a range of {stop - start}")
        # A bucket may label an object wrongly, but never sends one without an ETag.
        page = "html" in labels.get("Content-Type", "") and (not etag or is_html(data))
        if page and not self._key.endswith((".html", ".htm")):
            raise LedAway(
                "The server sends a web page in place of the object, as one does that wants a "
                "login. Check the address and your credentials."
            )
        return Reply(mark, data, start)


def _inflate(packed: Any, limit: int) -> memoryview:
    try:
        return read_stream(gzip.GzipFile(fileobj=io.BytesIO(packed)).read, limit)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise StoreError("The object is not valid gzip. Correct its Content-Encoding.") from None


def _name(client: Any) -> str:
    kind, prefix = type(client).__name__, getattr(client, "prefix", None)
    if kind in _SCHEMES:
        bucket = client.config.get("bucket") or client.config.get("container_name", "")
        return f"{_SCHEMES[kind]}://{bucket}/{prefix or ''}".rstrip("/")
    return public_url(str(getattr(client, "url", None) or prefix or f"obstore {kind}"))
