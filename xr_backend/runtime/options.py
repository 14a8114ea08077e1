"""The settings of one open: keywords first, then `dask.config`, then the defaults here."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

import dask.config
import numpy as np
from dask.utils import parse_bytes

from xr_backend.errors import LimitError


@dataclass(frozen=True)
class Limits:
    """What a store may ask of us. Each is checked before anything is allocated."""

    metadata_bytes: int = 256 * 2**20
    json_depth: int = 100
    shard_depth: int = 8
    dimensions: int = 32
    chunk_bytes: int = 4 * 2**30
    index_bytes: int = 256 * 2**20
    string_bytes: int = 256 * 2**20  # one chunk of variable-length values, or any one value
    codecs: int = 16  # in one list
    objects: int = 2**24  # along an axis that is gone through, or in an array that is verified
    coordinate_bytes: int = 4 * 2**30  # of one that xarray loads when it opens a dataset

    def check(self, name: str, value: int, what: str) -> None:
        """Refuse a `value` above the limit `name`. `what` is a noun phrase for the value."""
        limit = getattr(self, name)
        if value > limit:
            raise LimitError(
                f"{what} is {value}, above the limit of {limit}. If you trust the store, raise "
                f"the limit with dask.config.set({{'xr_backend.limits.{name}': {value}}})."
            )


@dataclass(frozen=True)
class Remote:
    """How requests to a server are made."""

    concurrency: int = 32  # requests in flight in one process
    memory_bytes: int = 512 * 2**20  # fetched and not yet decoded, in one process
    retries: int = 10
    timeout: float = 30.0  # seconds without a byte before a request is tried again
    deadline: float = 180.0  # seconds after which a failing request is not tried again
    forbidden_is_missing: bool = False


@dataclass(frozen=True)
class Writing:
    """How writes are made."""

    flush: bool = True  # whether local files reach the disk before the metadata that names them
    memory: int = 0  # bytes of blocks in one process; 0 follows Dask's array.chunk-size
    temp_store: Any = None  # where rechunking keeps its values between passes
    wait: float = 600.0  # seconds to wait for another writer


@dataclass(frozen=True)
class Options:
    prototype: Any = "numpy"
    unpack_dtype: Literal["float32", "float64"] | None = None
    missing_chunks: Literal["fill", "nan", "warn", "raise"] = "fill"
    io: Literal["buffered", "mmap", "direct"] = "buffered"
    chunk_cache: int = 0
    decompress: Literal["host", "device", "auto"] = "host"
    kernels: Literal["compiled", "numpy"] = "compiled"  # if they were built
    extra_codecs: tuple[str, ...] = ()  # those of other packages that may be loaded
    external_files: bool = False  # whether HDF5 may lead to other files
    key_separator: Literal[".", "/"] | None = None  # overrides what v2 metadata says
    limits: Limits = Limits()
    remote: Remote = Remote()
    write: Writing = Writing()

    @classmethod
    def resolve(cls, **keywords: Any) -> Options:
        """The options for an open that was given `keywords`, where None means not given."""
        values = _underscored(dask.config.get("xr_backend", None) or {}) | _given(keywords)
        return _build(cls, values, "")

    @classmethod
    def for_writing(cls, **keywords: Any) -> Options:
        """With these settings of `write`. A write reads raw values, to the host."""
        options = cls.resolve(prototype="numpy", missing_chunks="fill")
        given = {name: _parse(name, value) for name, value in _given(keywords).items()}
        return replace(options, write=replace(options.write, **given))


_CHOICES = {
    "unpack_dtype": ("float32", "float64"),
    "missing_chunks": ("fill", "nan", "warn", "raise"),
    "io": ("buffered", "mmap", "direct"),
    "decompress": ("host", "device", "auto"),
    "kernels": ("compiled", "numpy"),
    "key_separator": (".", "/"),
    "forbidden_is_missing": (False, True),
    "external_files": (False, True),
    "flush": (False, True),
}
_SECTIONS = {"limits": Limits, "remote": Remote, "write": Writing}


def _given(keywords: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in keywords.items() if value is not None}


def _underscored(section: Mapping[str, Any]) -> dict[str, Any]:
    """Dask's configuration takes hyphens and underscores as the same."""
    return {name.replace("-", "_"): value for name, value in _given(section).items()}


def _build(kind: type, values: dict[str, Any], prefix: str) -> Any:
    known = [field.name for field in fields(kind)]
    if unknown := sorted(values.keys() - known):
        raise ValueError(f"xr_backend.{prefix}{unknown[0]} is not a setting. Use one of {known}.")
    return kind(**{name: _parse(name, value) for name, value in values.items()})


def _parse(name: str, value: Any) -> Any:
    if name in ("prototype", "temp_store"):
        return value
    if name == "extra_codecs":
        return _codec_names(value)
    if name in _SECTIONS:
        return _build(_SECTIONS[name], _underscored(value), f"{name}.")
    if name in _CHOICES:
        if name == "unpack_dtype" and isinstance(value, type | np.dtype):
            value = np.dtype(value).name
        if value not in _CHOICES[name]:
            raise ValueError(f"{name} must be one of {_CHOICES[name]}, not {value!r}.")
        return value
    try:
        number = float(value) if name in ("timeout", "deadline", "wait") else parse_bytes(value)
    except (AttributeError, TypeError, ValueError, OverflowError):
        number = -1
    if not number >= 0 or isinstance(value, bool):
        raise ValueError(f"{name} must be 0 or more, such as 100 or '1GB', not {value!r}.")
    return number


def _codec_names(value: Any) -> tuple[str, ...]:
    """One string may hold several with commas, as an environment variable must."""
    names = value.split(",") if isinstance(value, str) else value
    names = list(names) if isinstance(names, Iterable) else [names]
    if not all(isinstance(name, str) for name in names):
        raise ValueError(f"extra_codecs must be ids of codecs, as in ['grib'], not {value!r}.")
    return tuple(filter(None, map(str.strip, names)))
