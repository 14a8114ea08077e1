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
    """The base of every error that xr_backend raises about a store or a GPU.

    A wrong argument raises a plain ValueError, TypeError or IndexError.

    Attributes
    ----------
    store, variable, key : str or None
        Where it happened, as far as that is known.

    Examples
    --------
    >>> import xr_backend as xb
    >>> try:
    ...     xb.open_array("era.zarr", "snow")
    ... except xb.errors.XrBackendError as error:
    ...     print(error.store.endswith("era.zarr"))
    True
    """

    store: str | None = None
    variable: str | None = None
    key: str | None = None

    def __str__(self) -> str:
        places = {"store": self.store, "variable": self.variable, "key": self.key}
        where = ", ".join(f"{name} {value!r}" for name, value in places.items() if value)
        message = " ".join(map(str, self.args))
        return f"In {where}: {message}" if where else message


class NotFoundError(XrBackendError, FileNotFoundError, ValueError, KeyError):
    """Raised when there is no such store, group or array.

    Examples
    --------
    >>> import xr_backend as xb
    >>> xb.open_array("era.zarr", "snow")
    Traceback (most recent call last):
    xr_backend.errors.NotFoundError: ...
    """


class MetadataError(XrBackendError, ValueError):
    """Raised when a store's metadata is malformed, or contradicts itself.

    Examples
    --------
    >>> import xr_backend as xb
    >>> xb.open_array({"zarr.json": b'{"zarr_format": 3, "node_'})
    Traceback (most recent call last):
    xr_backend.errors.MetadataError: ...
    """


class UnsupportedError(XrBackendError, ValueError):
    """Raised for a codec, data type or feature that xr_backend does not handle.

    If one variable is the cause, `drop_variables=` opens the rest.

    Examples
    --------
    >>> import xr_backend as xb
    >>> xb.to_zarr(xb.open_zarr("era.zarr"), "v2.zarr", zarr_format=2)
    Traceback (most recent call last):
    xr_backend.errors.UnsupportedError: ...
    """


class CorruptDataError(XrBackendError, ValueError):
    """Raised when stored bytes are damaged, as by a failed checksum or a shard that is cut off.

    `verify` lists all the damage in a store.

    Examples
    --------
    >>> import xr_backend as xb
    >>> store = {}
    >>> a = xb.create_array(store, "t", shape=4, dtype="f4")
    >>> store["t/c/0"] = b"not a chunk"
    >>> a[:]
    Traceback (most recent call last):
    xr_backend.errors.CorruptDataError: ...
    """


class MissingChunkError(XrBackendError, LookupError, ValueError):
    """Raised when a chunk is absent, if you opened with `missing_chunks="raise"`.

    Examples
    --------
    >>> import xr_backend as xb
    >>> a = xb.create_array("unwritten.zarr", "t", shape=4, dtype="f4")
    >>> xb.open_array("unwritten.zarr", "t", missing_chunks="raise")[:]
    Traceback (most recent call last):
    xr_backend.errors.MissingChunkError: ...
    """


class LimitError(XrBackendError, ValueError):
    """Raised when a store asks for more than a limit allows. The message names the setting.

    Examples
    --------
    >>> import dask, xr_backend as xb
    >>> with dask.config.set({"xr_backend.limits.dimensions": 2}):
    ...     xb.open_array("era.zarr", "t2m")
    Traceback (most recent call last):
    xr_backend.errors.LimitError: ...
    """


class StoreError(XrBackendError, OSError):
    """Raised when a file system or server fails or refuses, or a file changes under a read.

    Examples
    --------
    >>> import os, xarray as xr, xr_backend as xb
    >>> xr.Dataset({"t": ("x", [1.0, 2.0])}).to_netcdf("gone.nc")
    >>> a = xb.open_array("gone.nc", "t")
    >>> os.remove("gone.nc")
    >>> try:
    ...     a[:]
    ... except xb.errors.StoreError as error:
    ...     print("Cannot read", error.variable)
    Cannot read t
    """


class ConflictError(StoreError):
    """Raised when another writer has changed the store, or holds a part of it for too long.

    Examples
    --------
    >>> import xr_backend as xb
    >>> mine = xb.create_array("both.zarr", "t", shape=4, dtype="f4")
    >>> theirs = xb.create_array("both.zarr", "t", shape=4, dtype="i2", overwrite=True)
    >>> try:
    ...     mine[:] = 1
    ... except xb.errors.ConflictError:
    ...     print("Open the array again")
    Open the array again
    """


class DeviceError(XrBackendError, RuntimeError):
    """Raised when CuPy or a usable GPU is missing, or the GPU is out of memory.

    `prototype="auto"` uses NumPy where there is no GPU.

    Examples
    --------
    >>> import xr_backend as xb
    >>> xb.open_zarr("era.zarr", prototype="cupy:99")
    Traceback (most recent call last):
    xr_backend.errors.DeviceError: ...
    """
