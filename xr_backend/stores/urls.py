"""Choose the store for a path, a URL or an fsspec file system."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from xr_backend.errors import NotFoundError, StoreError, UnsupportedError, XrBackendError
from xr_backend.runtime.options import Options
from xr_backend.stores import cloud_options, repositories
from xr_backend.stores.base import Absent, Forbidden, Store
from xr_backend.stores.local import LocalStore
from xr_backend.stores.modes import READERS
from xr_backend.stores.redact import describe, public_url
from xr_backend.stores.reference_files import (
    is_parquet_summary,
    is_references_path,
    is_references_url,
    load_references,
    split_options,
)
from xr_backend.stores.signatures import is_netcdf_path
from xr_backend.stores.subtree import subtree

_URL = re.compile(r"([a-z][a-z0-9+.\-_]+)(://|::)", re.I)
_CHAIN = re.compile(r"::(?![0-9a-f:.]*\])", re.I)  # not the "::" of an IPv6 address
_WEB_ZIP = re.compile(r"([^?#]+://[^?#]+)/([^/?#]+\.zip)(\?[^#]*)?", re.I)
_ROOTS = ("zarr.json", ".zgroup", ".zarray")


def is_url(text: str) -> bool:
    """A name such as "run::2" is a path if there is something at it."""
    found = _URL.match(text)
    return found is not None and (found[2] == "://" or not os.path.exists(text))


def from_path(
    path: str, options: Options, writable: bool, storage_options: dict[str, Any] | None = None
) -> Store:
    """A folder, a file, a place in a zip file, Kerchunk references or an Icechunk repository."""
    path, reader = _absolute(os.path.expanduser(path)), READERS[options.io]
    if os.path.isfile(path) and is_netcdf_path(path):
        return _one_file(path, options, writable)
    if repositories.is_repository_path(path):
        return repositories.open_repository(path, {}, options.remote, writable)
    if is_references_path(path):
        return _references(path, options, storage_options or {}, writable)
    nearest = path
    while not os.path.exists(nearest) and nearest != os.path.dirname(nearest):
        nearest = os.path.dirname(nearest)
    if os.path.isdir(nearest):
        if nearest != path and not writable:
            _explain_missing(path)
        if nearest != path and path.lower().endswith(".zip"):
            raise UnsupportedError(
                f"Cannot write the zip file {path!r}. Write a folder, and zip it."
            )
        return LocalStore(path, reader, flushes=options.write.flush)
    import zipfile

    if not os.path.isfile(nearest) or not (
        nearest.lower().endswith(".zip") or zipfile.is_zipfile(nearest)
    ):
        if nearest != path:
            raise NotFoundError(f"{path!r} does not exist.")
        return _one_file(path, options, writable)
    folder, name = os.path.split(nearest)
    archive = _zip(LocalStore(folder, reader), name, options)
    return subtree(archive, path[len(nearest) :].replace(os.sep, "/"))


def _one_file(path: str, options: Options, writable: bool) -> Store:
    if writable or not os.path.isfile(path):
        raise NotFoundError(
            f"{path!r} is a file, not a Zarr store. Pass a folder"
            + (": xr_backend writes only Zarr." if writable else ", or a regular file.")
        )
    return LocalStore(path, READERS[options.io])


def from_url(url: str, options: Options, storage_options: dict[str, Any], writable: bool) -> Store:
    scheme, _, rest = url.partition("://")
    scheme = scheme.lower()
    if scheme in ("file", "local"):
        return from_path(_file_path(rest), options, writable, storage_options)
    is_repository = repositories.is_repository_url(url)
    if not is_repository and (_CHAIN.search(url) or not is_references_url(url)):
        return _zarr_at(url, options, storage_options, writable)

    def zarr_at(address: str) -> Store:
        return _zarr_at(address, options, storage_options, writable)

    is_certain = url.startswith(repositories.PREFIX)  # a suffix is only a hint
    if writable and not is_certain and not _is_taken(url, zarr_at):
        return zarr_at(url)
    try:
        if not is_repository:
            return _references(url, options, storage_options, writable)
        address = url.removeprefix(repositories.PREFIX)
        return repositories.open_repository(address, storage_options, options.remote, writable)
    except XrBackendError:
        with suppress(XrBackendError):
            if not (writable or is_certain) and _has(store := zarr_at(url), *_ROOTS):
                return store
        raise


def _is_taken(url: str, zarr_at: Callable[[str], Store]) -> bool:
    """Whether references or a repository are at a URL that is named like them."""
    (store := zarr_at(url)).check_writable()
    if repositories.is_repository_url(url):
        return _has(store, "repo", "refs/branch.main/ref.json")
    folder, _, name = url.rpartition("/")
    if not name.lower().endswith(".json"):
        return is_parquet_summary(bytes(store.get(".zmetadata") or b""))
    is_bucket = folder.removesuffix(":/") in cloud_options.SERVICES
    return not is_bucket and _has(zarr_at(f"{folder}/"), name)


def _has(store: Store, *keys: str) -> bool:
    for key in keys:
        with suppress(Absent, Forbidden), store.open(key) as reader:
            reader.read_all(0)
            return True
    return False


def _zarr_at(url: str, options: Options, storage_options: dict[str, Any], writable: bool) -> Store:
    scheme = url.partition("://")[0].lower()
    if _CHAIN.search(url):
        return _through_fsspec(url, options, storage_options, writable)
    if scheme in ("http", "https") and (given := _web_options(storage_options)) is not None:
        from xr_backend.stores.web import HttpStore

        if zipped := _WEB_ZIP.fullmatch(url):
            holder = HttpStore(zipped[1] + (zipped[3] or ""), options.remote, **given)
            return _zip(holder, unquote(zipped[2]), options)
        return HttpStore(url, options.remote, **given)
    if scheme in cloud_options.SERVICES and (
        place := cloud_options.translate(url, storage_options)
    ):
        from xr_backend.stores.cloud import BucketStore

        bucket, path = BucketStore(scheme, place[0], options.remote), place[1]
        return _zip(bucket, path, options) if path.endswith(".zip") else subtree(bucket, path)
    return _through_fsspec(url, options, storage_options, writable)


def from_filesystem(fs: Any, root: str, options: Options, writable: bool) -> Store:
    from xr_backend.stores.filesystems import FsspecStore, protocol_of

    fs = vars(fs).get("sync_fs", fs)  # zarr-python wraps a blocking file system
    kind = type(fs).__name__
    if kind == "LocalFileSystem":
        return from_path(fs._strip_protocol(root), options, writable)
    if kind == "HTTPFileSystem" and _web_options(fs.storage_options) is not None:
        return from_url(root, options, fs.storage_options, writable)
    if protocol_of(fs) == "reference":
        from xr_backend.stores.references import ReferenceStore

        return ReferenceStore(fs, root.strip("/"), options.remote)
    return FsspecStore(fs, fs._strip_protocol(root), options.remote)


def _references(
    address: str, options: Options, storage_options: dict[str, Any], writable: bool
) -> Store:
    if writable:
        raise UnsupportedError(
            f"Cannot write to {public_url(address)!r}: it is a file or folder of Kerchunk "
            "references. Write to another place."
        )
    web = None
    if address.lower().startswith(("http://", "https://")) and (
        given := _web_options(split_options(storage_options)[1])
    ):
        web = {"settings": options.remote, "given": given}

    def load(url: str, **given: Any) -> tuple[Any, str]:
        return load_references(url, web, **given)

    store = _through_fsspec(address, options, storage_options, writable, load)
    store.consolidates = False  # the references hold all metadata in one place
    return store


def _through_fsspec(
    url: str,
    options: Options,
    storage_options: dict[str, Any],
    writable: bool,
    connect: Callable[..., tuple[Any, str]] | None = None,
) -> Store:
    from fsspec.core import url_to_fs

    try:
        fs, root = (connect or url_to_fs)(url, **_blocking(storage_options))
    except Exception as error:
        # Over HTTP, every failure comes wrapped in FileNotFoundError.
        wrapped = error.__cause__ if isinstance(error, FileNotFoundError) else None
        reason = describe(wrapped or error, url, storage_options)
        problem = f"fsspec cannot open {public_url(url)!r}: {reason}."
        if isinstance(error, FileNotFoundError) and (
            wrapped is None or getattr(wrapped, "status", None) == 404
        ):
            failure: Exception = NotFoundError(problem)
        elif isinstance(error, ImportError | ValueError | TypeError):
            failure = UnsupportedError(f"{problem} Check the protocol and storage_options.")
        else:
            failure = StoreError(problem)
    else:
        store = from_filesystem(fs, root, options, writable)
        store.name = public_url(url)
        return store
    raise failure


def _blocking(storage_options: dict[str, Any]) -> dict[str, Any]:
    """The options without `asynchronous`, which programs add for zarr-python's sake."""
    return {
        name: _blocking(value) if isinstance(value, dict) and name != "fo" else value
        for name, value in storage_options.items()
        if name != "asynchronous"
    }


def _web_options(storage_options: dict[str, Any]) -> dict[str, Any] | None:
    """The options as `HttpStore` takes them, or None if there are some that need fsspec."""
    rest = _blocking(storage_options)
    client = rest.pop("client_kwargs", None) or {}
    headers = {**(client.pop("headers", None) or {}), **(rest.pop("headers", None) or {})}
    use_netrc = bool(client.pop("trust_env", False))
    return None if rest or client else {"headers": headers, "use_netrc": use_netrc}


def _zip(holder: Store, key: str, options: Options) -> Store:
    from xr_backend.stores.archive import ZipStore

    return ZipStore(holder, key, options.limits)


def _absolute(path: str) -> str:
    """`abspath` alone would drop "link/..", which the system resolves through the link."""
    return os.path.realpath(path) if ".." in path.split(os.sep) else os.path.abspath(path)


def _file_path(rest: str) -> str:
    """fsspec takes what follows file:// literally, and `Path.as_uri` percent-encodes it."""
    path = re.sub(r"\Alocalhost(?=/)", "", rest)
    if os.name == "nt":
        path = re.sub(r"\A/(?=[A-Za-z]:)", "", path)
    return path if os.path.exists(path) else unquote(path)


def _explain_missing(path: str) -> None:
    try:
        os.stat(path)
    except PermissionError as error:
        raise StoreError(f"Could not open {path!r}: {error.strerror}.") from error
    except (OSError, ValueError):
        raise NotFoundError(f"{path!r} does not exist.") from None
