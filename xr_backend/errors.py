"""The errors that xr_backend raises. Each is also the built-in that a program would catch."""

from __future__ import annotations

__all__ = [
    "ConflictError",
    "CorruptDataError",
    "DeviceError",
    "LimitError",
    "MetadataError",
    "MissingChunkError",
    "NotFoundError",
    "StoreError",
    "UnsupportedError",
    "XrBackendError",
]


class XrBackendError(Exception):
    """The base of all our errors. `store`, `variable` and `key` say where, if that is known."""

    store: str | None = None
    variable: str | None = None
    key: str | None = None

    def __str__(self) -> str:
        places = {"store": self.store, "variable": self.variable, "key": self.key}
        where = ", ".join(f"{name} {value!r}" for name, value in places.items() if value)
        message = " ".join(map(str, self.args))
        return f"In {where}: {message}" if where else message


class NotFoundError(XrBackendError, FileNotFoundError, ValueError, KeyError):
    """There is no such store, group or array."""


class MetadataError(XrBackendError, ValueError):
    """A metadata document is malformed, or contradicts itself."""


class UnsupportedError(XrBackendError, ValueError):
    """The store uses a codec, data type or feature that xr_backend does not handle."""


class CorruptDataError(XrBackendError, ValueError):
    """Stored bytes are damaged: a failed checksum, a cut-off shard, a chunk of the wrong size."""


class MissingChunkError(XrBackendError, LookupError, ValueError):
    """A chunk is absent, and `missing_chunks="raise"`."""


class LimitError(XrBackendError, ValueError):
    """The store asks for more than a limit allows."""


class StoreError(XrBackendError, OSError):
    """The file system or the service failed, or refused."""


class ConflictError(StoreError):
    """Another writer has changed the store, or holds the part of it that a write needs."""


class DeviceError(XrBackendError, RuntimeError):
    """CuPy or a usable GPU is missing, or the device is out of memory."""
