"""Opening a source as it is stored: nothing is unpacked, masked or read as a time."""

from __future__ import annotations

import glob
import math
import os
import posixpath
import uuid
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from xr_backend.catalog.formats import reads_hdf5
from xr_backend.catalog.netcdf.file import File
from xr_backend.compat.xarray_engines import netcdf4_datatype
from xr_backend.engine.entrypoint import Entrypoint
from xr_backend.errors import MetadataError, NotFoundError, UnsupportedError
from xr_backend.stores.local import LocalStore
from xr_backend.stores.redact import public_url
from xr_backend.stores.reference_files import is_references_path
from xr_backend.stores.signatures import what_else
from xr_backend.stores.urls import is_url
from xr_backend.write.convert.notes import Notes
from xr_backend.write.encode import marks
from xr_backend.write.encode.attributes import as_json

BLOCK_BYTES = 2**23
REPEATED_DIMS = "Duplicate dimension names"  # xarray warns of m(x, x) at every step; it is copied
# Each is named, because xarray.open_groups ignores decode_cf=False.
_DECODERS = ("mask_and_scale", "decode_times", "decode_timedelta", "decode_coords")
_RAW: dict[str, Any] = dict.fromkeys((*_DECODERS, "concat_characters", "cache"), False)


class SourceFile(NamedTuple):
    name: str  # for messages, so without a URL's secrets
    groups: dict[str, xr.Dataset]


def paths_of(sources: Sequence[str], target: str) -> list[str]:
    paths = [path for source in sources for path in _matches(source)]
    inside = os.path.join(os.path.realpath(os.path.expanduser(target)), "")
    if any(os.path.join(os.path.realpath(path), "").startswith(inside) for path in paths):
        raise UnsupportedError("A source lies in the target. Convert to another place.")
    return paths


@contextmanager
def opened(
    path: str, storage_options: dict[str, Any] | None, notes: Notes, *, chunked: bool
) -> Iterator[SourceFile]:
    """If `chunked`, variables are Dask arrays whose blocks follow the stored chunks."""
    name = public_url(path) if is_url(path) else path
    is_ours = is_url(path) or os.path.isdir(path) or path.lower().endswith(".zip")
    is_ours = is_ours or is_references_path(path) or _is_netcdf_for_us(path)
    # A variable of a type that NetCDF lacks is skipped, with a warning.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        warnings.filterwarnings("ignore", REPEATED_DIMS)
        warnings.filterwarnings("ignore", "Failed to open Zarr store with consolidated")
        groups = _open_ours(path, storage_options, chunked) if is_ours else _open_file(path)
    for text in (str(each.message) for each in caught):
        notes.add(text, "", f"On opening {name!r}: {text!r}")
    with ExitStack() as stack:
        for group in groups.values():
            stack.callback(group.close)
        for where, group in groups.items():
            _leave_out_attributes(group.attrs, where, name, notes)
            for key, variable in group.variables.items():
                owner = member(where, key)
                if not is_ours or "original_shape" in variable.encoding:  # it is not Zarr's
                    _prepare(variable, owner, name, chunked)
                _leave_out_attributes(variable.attrs, owner, name, notes)
        yield SourceFile(name, groups)


@contextmanager
def small_caches() -> Iterator[None]:
    """netCDF4 keeps 64 MiB of chunks for each open variable. A copy reads each chunk once."""
    if find_spec("netCDF4") is None:
        yield
        return
    import netCDF4

    before = netCDF4.get_chunk_cache()
    netCDF4.set_chunk_cache(2**20)
    try:
        yield
    finally:
        netCDF4.set_chunk_cache(*before)


def member(group: str, name: object) -> str:
    """What messages call a variable."""
    return posixpath.join(group, str(name)).lstrip("/")


def _matches(source: str) -> list[str]:
    if is_url(source):
        return [source]
    path = os.path.expanduser(source)
    if found := [path] if os.path.exists(path) else sorted(glob.glob(path)):
        return found
    raise NotFoundError(f"There is no file or folder {source!r}. Check the path.")


def _is_netcdf_for_us(path: str) -> bool:
    """netCDF4 is left to read it where only that is installed."""
    try:
        found = File.at(LocalStore(path))
    except NotFoundError:
        return False
    return found.is_classic or reads_hdf5() or not find_spec("netCDF4")


def _open_ours(
    path: str, storage_options: dict[str, Any] | None, chunked: bool
) -> dict[str, xr.Dataset]:
    return xr.open_groups(
        path,
        engine=Entrypoint,
        chunks={} if chunked else None,
        storage_options=storage_options,
        prototype="numpy",
        **_RAW,
    )


def _open_file(path: str) -> dict[str, xr.Dataset]:
    engines = xr.backends.list_engines()
    try:
        engine = next((name for name, each in engines.items() if each.guess_can_open(path)), None)
        if engine is not None and engines[engine].supports_groups:
            return xr.open_groups(path, engine=engine, **_RAW)
        if engine is not None:
            return {"/": xr.open_dataset(path, engine=engine, cache=False, decode_cf=False)}
    except Exception as error:  # each engine has its own, and even guessing may unpack the file
        raise UnsupportedError(
            f"xarray cannot open {path!r}: {str(error)!r}. Repair the file, or leave it out."
        ) from error
    raise UnsupportedError(f"No installed engine of xarray's opens {path!r}. {_why_not(path)}")


def _why_not(path: str) -> str:
    with open(path, "rb") as file:
        start = file.read(256)
    if start.startswith(b"GRIB"):
        return "For GRIB, in a file whose name ends in .grib or .grib2: pip install cfgrib"
    return f"The file is not NetCDF. {what_else(memoryview(start))} Or else leave it out."


def _prepare(variable: xr.Variable, owner: str, file: str, chunked: bool) -> None:
    if _is_ragged(variable):
        raise UnsupportedError(
            f"The variable {owner!r} of {file!r} holds lists of any length, which Zarr cannot "
            "store. Convert a copy of the file without it."
        )
    if (key := "least_significant_digit") in variable.encoding:  # xarray moved it there
        variable.attrs[key] = variable.encoding[key]
    if not chunked or isinstance(variable, xr.IndexVariable):
        return
    if variable.chunks is not None and variable.size:
        variable.data = variable.data.rechunk(tuple(_block(variable)))
    elif variable.ndim and variable.size:
        sizes = dict(zip(variable.dims, _block(variable), strict=True))
        # Without a name, Dask would pickle the open file to make one.
        variable.data = variable.chunk(sizes, f"read-{uuid.uuid4().hex}").data
    else:
        variable.load()


def _is_ragged(variable: xr.Variable) -> bool:
    """xarray gives such a variable the dtype of its lists' items, so netCDF4 has to be asked."""
    if (datatype := netcdf4_datatype(variable)) is not None:
        return type(datatype).__name__ == "VLType" and datatype.dtype is not str
    if variable.dtype.hasobject and (stored := variable.encoding.get("dtype")) is not None:
        return np.dtype(stored).kind in "iuf"  # as we give it
    return isinstance((variable.dtype.metadata or {}).get("vlen"), np.dtype)  # as h5py marks it


def _block(variable: xr.Variable) -> list[int]:
    """As many whole chunks as fit, taken along the last dimensions first."""
    stored = variable.encoding.get("chunksizes") or (1,) * variable.ndim
    block = list(map(min, stored, variable.shape))
    for axis in reversed(range(variable.ndim)):
        room = BLOCK_BYTES // (math.prod(block) * max(1, variable.dtype.itemsize))
        block[axis] = min(variable.shape[axis], block[axis] * max(1, room))
    return block


def _leave_out_attributes(attrs: dict[Any, Any], owner: str, file: str, notes: Notes) -> None:
    # The writer has its own spellings for the marks of gaps.
    for key in [key for key in attrs if key not in marks.KEYS]:
        try:
            as_json({key: attrs[key]})
        except MetadataError:
            del attrs[key]
            notes.add(
                ("not JSON", key),
                owner,
                f"The attribute {key!r} of {owner!r} in {file!r} is left out: JSON cannot hold it.",
            )
