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
    """Opens Zarr stores, and NetCDF and HDF5 files.

    It takes the keywords of `engine="zarr"`, `auto_complex` and `lock` of `engine="netcdf4"` (no
    lock is needed) and, with their defaults in `dask.config`:

    prototype : "numpy", "cupy", "cupy:N", "auto" or a Prototype
        What the blocks of numeric data variables are.
    variables : name or names
        Open only these, with their coordinates.
    unpack_dtype : "float32" or "float64"
        What packed integers decode to, if not xarray's choice.
    missing_chunks : "fill", "nan", "warn" or "raise"
        What an absent chunk gives.
    io : "buffered", "mmap" or "direct"
        How local files are read.
    chunk_cache : bytes, or a size such as "1GB"
        How much of the decoded chunks each process keeps.
    decompress : "host", "device" or "auto"
        Where chunks that go to a GPU are decompressed. `xr_backend.explain` says what "auto" picks.
    extra_codecs : name or names
        The codecs that other packages register with numcodecs, and that may be loaded.
    external_files : bool
        Whether a local HDF5 file's links to other files, and its external storage, are followed.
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
