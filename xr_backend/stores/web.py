"""A folder on an HTTP server."""

from __future__ import annotations

import html
import re
from collections.abc import Hashable, Mapping
from functools import partial
from urllib.parse import quote, unquote, urljoin

from urllib3 import BaseHTTPResponse
from urllib3.util import make_headers, parse_url

from xr_backend.errors import StoreError, UnsupportedError
from xr_backend.runtime import tally
from xr_backend.runtime.options import Remote
from xr_backend.stores.base import Absent, Allocate, Changed, Reader, Store, allocate_plain
from xr_backend.stores.browsing import Browser
from xr_backend.stores.connections import answer, read_into
from xr_backend.stores.keys import as_prefix, checked, folders_of
from xr_backend.stores.ranged import (
    MAX_GAP,
    STEP,
    Mark,
    NoRanges,
    OverLimit,
    PastEnd,
    RangeReader,
    Reply,
    read_stream,
)
from xr_backend.stores.redact import digest, public_url
from xr_backend.stores.redirects import (
    LOGIN_REMEDY,
    SENDS_A_PAGE,
    LedAway,
    check_landing,
    ends_in,
    is_data,
)
from xr_backend.stores.retry import Transient, forbidden
from xr_backend.stores.signatures import is_html

_CONTENT_RANGE = re.compile(r"bytes[ =](\d{1,19})-(\d{1,19})/(\d{1,19})")
_ENCODINGS = re.compile(r"\b(?:gzip|deflate|br|zstd|compress)\b")
_INDEX_PAGE = re.compile(r"<title>\s*(?:Index of|Directory listing)", re.I)
_LINK = re.compile(r"""<a\s[^<>]*?href=["']([^"'?#<>\[\]]+/)["']""", re.I)
_PAGE_BYTES = 16 * 2**20
_SNIFFED = 4096  # the bytes that tell data from a page


class HttpStore(Store):
    remote = True
    max_gap = MAX_GAP
    read_only = "Plain HTTP is read-only."
    has_suffixes = True

    def __init__(
        self, url: str, settings: Remote, *, headers: Mapping[str, str], use_netrc: bool
    ) -> None:
        try:
            parts = parse_url(url)
        except ValueError:
            parts = parse_url("")
        if not parts.host:
            raise UnsupportedError(
                f"{public_url(url).rpartition('@')[2]!r} is not a valid URL. Check its host and "
                "port, and percent-encode any password in it."
            )
        private = dict(headers)
        if any(not f"{name}{value}".isprintable() for name, value in private.items()):
            raise UnsupportedError("A header holds a line break or a control character. Strip it.")
        if parts.auth:
            private |= make_headers(basic_auth=unquote(parts.auth))
        self._folder = (parts.path or "").rstrip("/") + "/"
        self._path = parts.path or "/"
        self._query = f"?{parts.query}" if parts.query else ""
        home = f"{parts.scheme}://{parts.netloc}"
        self.browser = Browser(home, private, self._query, use_netrc, settings)
        self.name = home + self._folder[:-1]
        self.identity = self.name, digest(self._query, private)

    def open(self, key: str, version: Hashable | None = None) -> Reader:
        return HttpReader(self, key, self._folder + quote(checked(key)) + self._query, version)

    def open_root(self) -> Reader:
        if not (name := unquote(self._path.rpartition("/")[2])):
            raise Absent()
        return HttpReader(self, name, self._path + self._query, None)

    def folders(self, path: str) -> list[str] | None:
        """HTTP has no listing, but some servers generate an index page for a folder."""
        folder = self._folder + quote(as_prefix(path))

        def page(response: BaseHTTPResponse, _: str | None) -> str:
            if response.status != 200 or "html" not in response.headers.get("Content-Type", ""):
                return ""
            return str(_read_decoded(response, _PAGE_BYTES), "utf-8", "replace")

        try:
            text = self.browser.get(folder + self._query, {}, page)
        except OverLimit:
            return None
        tally.add(bytes_read=len(text))
        if not _INDEX_PAGE.search(text):
            return None
        base = self.browser.home + folder
        links = (unquote(urljoin(base, html.unescape(link))) for link in _LINK.findall(text))
        return folders_of(unquote(base), (link + "_" for link in links)) or None


class HttpReader(RangeReader):
    def __init__(self, store: HttpStore, key: str, target: str, version: Hashable | None) -> None:
        super().__init__(store.browser.settings, version)
        self._store, self._key, self._target = store, key, target

    def _get_mark(self) -> Reply:
        """Asks for one byte, since some servers and signed URLs refuse HEAD."""
        try:
            return self._get_range(0, 1, None)
        except PastEnd:
            raise NoRanges from None

    def _get_range(self, start: int, stop: int, allocate: Allocate | None) -> Reply:
        return self._get(f"bytes={start}-{stop - 1}", start, stop, stop - start, allocate)

    def _get_tail(self, count: int) -> Reply | None:
        if not self._store.has_suffixes:
            return None
        try:
            return self._get(f"bytes=-{count}", -count, None, count, None)
        except PastEnd:
            self._store.has_suffixes = not self._known_size()
            return None

    def _get_all(self, limit: int, allocate: Allocate | None) -> Reply:
        return self._get(None, 0, None, limit, allocate)

    def _get(
        self, span: str | None, start: int, stop: int | None, limit: int, allocate: Allocate | None
    ) -> Reply:
        headers = {"Accept-Encoding": "identity"}
        if span:
            headers["Range"] = span
        if self.mark and self.mark.exact:
            headers["If-Match"] = str(self.mark.stamp)
        buffers: list[memoryview] = []
        doubted: list[str] = []  # mirrors that label what they send as HTML

        def buffer(size: int) -> memoryview:
            """The caller's memory is asked for once, however many attempts there are."""
            if not buffers:
                buffers.append((allocate or allocate_plain)(size))
            return buffers[0] if len(buffers[0]) == size else allocate_plain(size)

        def read(response: BaseHTTPResponse) -> Reply:
            status = response.status
            if status == 206 and span:
                try:
                    return _read_part(response, limit, buffer)
                except NoRanges:
                    if stop is not None:
                        self._store.max_gap = self._settings.memory_bytes  # as if it were ignored
                    raise
            if status == 200 and span:
                return self._read_ignored(response, start, stop)
            if status == 200:
                return _read_whole(response, limit, buffer)
            if span and (status == 416 or (start < 0 and status in (400, 501))):
                raise PastEnd
            raise self._refusal(response)

        def use(response: BaseHTTPResponse, moved_to: str | None) -> Reply:
            if moved_to is None:
                return read(response)
            content_type = response.headers.get("Content-Type", "")
            if "html" in content_type.lower() and ends_in(moved_to, self._key):
                doubted.append(moved_to)
                content_type = ""
            check_landing(self._key, moved_to, response.status, content_type, self._settings)
            reply = read(response)
            if reply.start == 0 and is_html(reply.data):
                raise LedAway.to(moved_to, SENDS_A_PAGE)
            return reply

        reply = self._store.browser.get(self._target, headers, use)
        if doubted and not is_data(self._key, reply.data):
            seen_enough = reply.start == 0 and len(reply.data) >= min(_SNIFFED, reply.mark.size)
            is_second = (start, stop) == (0, _SNIFFED)
            if seen_enough or is_second or self._get_range(0, _SNIFFED, None).mark != reply.mark:
                raise LedAway.to(doubted[-1], SENDS_A_PAGE)
        return reply

    def _read_ignored(self, response: BaseHTTPResponse, start: int, stop: int | None) -> Reply:
        """The server sends all of the object. Keep it if it fits in memory, or else the range."""
        size = _length(response)
        if stop is None and size is not None and size > -start and self._store.max_gap == MAX_GAP:
            self._store.has_suffixes = False
        elif stop is not None and (start or size is None or size > stop):
            self._store.max_gap = self._settings.memory_bytes  # so: one request for each object
            self._store.has_suffixes = True
        try:
            return _read_whole(response, self._settings.memory_bytes, allocate_plain)
        except OverLimit:
            if size is None:
                raise NoRanges from None
        start, stop, _ = slice(start, stop).indices(size)
        skipped = allocate_plain(STEP)
        for at in range(0, start, STEP):
            read_into(response, skipped[: start - at])
        read_into(response, data := allocate_plain(stop - start))
        return Reply(_mark(response, size), data, start)

    def _refusal(self, response: BaseHTTPResponse) -> Exception:
        if response.status == 404:
            return Absent()
        if response.status == 412:
            return Changed()
        if response.status == 403:
            return forbidden(answer(response), self._settings)
        if response.status == 401:
            return StoreError(f"{answer(response)}. Check your credentials. {LOGIN_REMEDY}")
        return StoreError(f"{answer(response)}. Check the URL.")


def _read_part(response: BaseHTTPResponse, most: int, allocate: Allocate) -> Reply:
    found = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", "").strip())
    if not found or _encoding(response):
        raise NoRanges
    first, last, size = map(int, found.groups())
    count = last + 1 - first
    if not first <= last < size or count > most:
        raise NoRanges
    if (length := _length(response)) not in (None, count):
        raise Transient(f"The reply has {length} bytes for a range of {count}")
    read_into(response, data := allocate(count))
    if length is None and response.read(1):
        raise Transient("The reply is longer than its range")
    return Reply(_mark(response, size), data, first)


def _read_whole(response: BaseHTTPResponse, limit: int, allocate: Allocate) -> Reply:
    if (size := _length(response)) is None:
        data = _read_decoded(response, limit)
    elif size > limit:
        raise OverLimit(size)
    else:
        read_into(response, data := allocate(size))
    return Reply(_mark(response, len(data)), data)


def _read_decoded(response: BaseHTTPResponse, limit: int) -> memoryview:
    """A body of unknown length, with its Content-Encoding undone."""
    encoding = _encoding(response)
    if encoding and not {e.strip() for e in encoding.split(",")} <= {*response.CONTENT_DECODERS}:
        raise UnsupportedError(
            f"The server sends Content-Encoding {encoding!r}, which urllib3 cannot undo here. "
            'Serve the object as it is, or: pip install "urllib3[brotli,zstd]"'
        )
    return read_stream(partial(response.read, decode_content=bool(encoding)), limit)


def _encoding(response: BaseHTTPResponse) -> str:
    """Labels that compress nothing, such as "identity" and "aws-chunked", do not count."""
    label = response.headers.get("Content-Encoding", "").lower()
    return label if label and _ENCODINGS.search(label) else ""


def _length(response: BaseHTTPResponse) -> int | None:
    """The length of the decoded body, if the headers tell it."""
    return None if _encoding(response) else response.length_remaining


def _mark(response: BaseHTTPResponse, size: int) -> Mark:
    """If-Match never accepts a weak or unquoted tag, so those are only compared."""
    tag = response.headers.get("ETag", "")
    if tag.startswith('"') and tag.isascii() and tag.isprintable():
        return Mark(size, tag, exact=True)
    return Mark(size, (tag, response.headers.get("Last-Modified")))
