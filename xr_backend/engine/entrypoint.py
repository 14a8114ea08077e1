"""What xarray finds as `engine="xr_backend"`. It imports the rest only when it is used."""

from __future__ import annotations

import os
from collections.abc import Iterable
from importlib.util import find_spec
from inspect import signature
from typing import Any

from xarray import Dataset, DataTree
from xarray.backends import BackendEntrypoint

_NOT_OPTIONS = ("self", "filename_or_obj", "cache_members", "store", "engine")


class Entrypoint(BackendEntrypoint):
    """The engine "xr_backend", which opens Zarr stores, and NetCDF and HDF5 files.

    Name it in xarray's `open_dataset`, `open_dataarray`, `open_mfdataset`, `open_datatree` or
    `open_groups`. `help(xr_backend.open_zarr)` explains every keyword that it takes.

    Examples
    --------
    >>> import xarray as xr
    >>> ds = xr.open_dataset("era.zarr", engine="xr_backend", chunks={})
    >>> ds.t2m.dims
    ('time', 'lat', 'lon')
    """

    description = "Read Zarr stores and NetCDF files fast, into NumPy or CuPy blocks"
    supports_groups = True

    def guess_can_open(self, filename_or_obj: Any) -> bool:
        """Where zarr-python is installed, programs that name no engine keep getting it."""
        if not isinstance(filename_or_obj, str | os.PathLike):
            return False
        return os.fsdecode(filename_or_obj).rstrip("/").endswith(".zarr") and not find_spec("zarr")

    def open_dataset(
        self,
        filename_or_obj: Any,
        *,
        mask_and_scale: Any = True,
        decode_times: Any = True,
        concat_characters: Any = True,
        decode_coords: Any = True,
        drop_variables: str | Iterable[str] | None = None,
        use_cftime: Any = None,
        decode_timedelta: Any = None,
        group: str | None = None,
        mode: str = "r",
        consolidated: bool | None = None,
        storage_options: dict[str, Any] | None = None,
        zarr_format: int | None = None,
        use_zarr_fill_value_as_mask: bool | None = None,
        cache_members: bool = True,
        store: Any = None,
        engine: Any = None,
        prototype: Any = None,
        variables: str | Iterable[str] | None = None,
        unpack_dtype: Any = None,
        missing_chunks: str | None = None,
        io: str | None = None,
        chunk_cache: int | str | None = None,
        decompress: str | None = None,
        extra_codecs: str | Iterable[str] | None = None,
        external_files: bool | None = None,
        auto_complex: bool | None = None,
        lock: Any = None,
    ) -> Dataset:
        keywords = {name: value for name, value in locals().items() if name not in _NOT_OPTIONS}
        from xr_backend.engine.opening import open_dataset

        return open_dataset(filename_or_obj if store is None else store, keywords)

    # xarray fills this in only when it looks for engines, which engine=Entrypoint does not cause.
    open_dataset_parameters = tuple(signature(open_dataset).parameters)[1:]

    def open_groups_as_dict(self, filename_or_obj: Any, **keywords: Any) -> dict[str, Dataset]:
        from xr_backend.engine.opening import open_groups

        return open_groups(filename_or_obj, keywords)

    def open_datatree(self, filename_or_obj: Any, **keywords: Any) -> DataTree:
        from xr_backend.engine.opening import open_datatree

        return open_datatree(filename_or_obj, keywords)
