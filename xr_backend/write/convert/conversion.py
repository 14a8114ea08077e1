"""Opening what is to be converted, so that it is copied exactly and in bounded memory."""

from __future__ import annotations

import glob
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from xr_backend.engine.entrypoint import Entrypoint
from xr_backend.errors import MetadataError, NotFoundError, UnsupportedError
from xr_backend.stores.urls import is_url
from xr_backend.write.encode import cf
from xr_backend.write.plan import layout
from xr_backend.write.plan.shapes import Shaper


@dataclass(frozen=True)
class Conversion:
    chunks: Mapping[str, int]
    shards: Mapping[str, int]
    compressors: list[Any] | None

    @contextmanager
    def opened(
        self, sources: Sequence[str], target: str, storage_options: dict[str, Any] | None
    ) -> Iterator[tuple[xr.DataTree, dict[str, Any]]]:
        """The lazy tree to save, and its encoding."""
        paths = [path for source in sources for path in _matches(source)]
        inside = os.path.join(os.path.realpath(os.path.expanduser(target)), "")
        if any(os.path.join(os.path.realpath(path), "").startswith(inside) for path in paths):
            raise UnsupportedError("A source lies in the target. Convert to another place.")
        with ExitStack() as stack:
            # One source is copied as it is stored. Several may differ in units and packing.
            trees = [
                stack.enter_context(_open(path, storage_options, decode=len(paths) > 1))
                for path in paths
            ]
            tree = trees[0] if len(trees) == 1 else self._joined(trees)
            dims = {str(dim) for node in tree.subtree for dim in node.dims}
            if unknown := sorted({*self.chunks, *self.shards} - dims):
                raise NotFoundError(f"There is no dimension {unknown[0]!r}, only {sorted(dims)}.")
            yield (
                tree,
                {
                    node.path: {
                        name: self._encoding(variable)
                        for name, variable in node.to_dataset(inherit=False).variables.items()
                    }
                    for node in tree.subtree
                },
            )

    def _encoding(self, variable: xr.Variable) -> dict[str, Any]:
        encoding = {key: value for key, value in variable.encoding.items() if key in cf.KEYS}
        encoding.setdefault("_FillValue", None)  # none is added
        if self.compressors is not None:
            encoding["compressors"] = self.compressors
        if not _is_index(variable):
            for key, sizes in {"chunks": self.chunks, "shards": self.shards}.items():
                if sizes.keys() & set(variable.dims):
                    encoding[key] = [sizes.get(str(dim), -1) for dim in variable.dims]
        if "chunks" in encoding and "shards" in encoding:  # a whole dimension is whole chunks
            along = zip(encoding["chunks"], encoding["shards"], variable.shape, strict=True)
            pairs = [
                (c if c > 0 else s, s if s > 0 or c < 0 else c * -(-n // c)) for c, s, n in along
            ]
            encoding["chunks"], encoding["shards"] = zip(*pairs, strict=True)
        sized = xr.Variable(variable.dims, np.broadcast_to(0, variable.shape), None, encoding)
        itemsize = max(1, np.dtype(encoding.get("dtype", variable.dtype)).itemsize)
        shaper = Shaper(frozenset(), frozenset(), None, layout.SHARD_BYTES)
        with suppress(MetadataError):  # which to_zarr raises too, naming the variable
            encoding["chunks"], encoding["shards"] = shaper.shapes("", sized, itemsize)
        return encoding

    def _joined(self, trees: list[xr.DataTree]) -> xr.DataTree:
        if len({tree.groups for tree in trees}) > 1:
            raise MetadataError("The sources have different groups. Convert each by itself.")
        groups = {}
        for path in trees[0].groups:
            parts = [tree[path].to_dataset() for tree in trees]
            # Blocks are cut to the shards' shape, or a shard could need all files at once.
            draft = _combined([_chunked(part, {}) for part in parts])
            shards = {name: self._encoding(v)["shards"] for name, v in draft.variables.items()}
            groups[path] = joined = _combined([_chunked(part, shards) for part in parts])
            for name, variable in joined.variables.items():
                variable.encoding = _shared([part[name].encoding for part in parts if name in part])
        return xr.DataTree.from_dict(groups)


def _is_index(variable: xr.Variable) -> bool:
    return isinstance(variable, xr.IndexVariable)


def _matches(source: str) -> list[str]:
    if is_url(source):
        return [source]
    path = os.path.expanduser(source)
    if found := [path] if os.path.exists(path) else sorted(glob.glob(path)):
        return found
    raise NotFoundError(f"There is no file or folder {source!r}. Check the path.")


def _open(path: str, storage_options: dict[str, Any] | None, *, decode: bool) -> xr.DataTree:
    keywords: dict[str, Any] = {"cache": False, "decode_cf": decode}
    if is_url(path) or os.path.isdir(path) or path.lower().endswith(".zip"):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Failed to open Zarr store with consolidated")
            return xr.open_datatree(
                path, engine=Entrypoint, storage_options=storage_options, **keywords
            )
    engines = xr.backends.list_engines().values()
    if not any(engine.guess_can_open(path) for engine in engines):
        raise UnsupportedError(
            f"No installed engine of xarray's opens {path!r}. For NetCDF: pip install netCDF4."
        )
    try:
        return xr.open_datatree(path, **keywords)
    except NotImplementedError:  # the format has no groups
        tree = xr.DataTree(dataset := xr.open_dataset(path, **keywords))
        tree.set_close(dataset.close)
        return tree


def _chunked(part: xr.Dataset, shards: Mapping[Any, Any]) -> xr.Dataset:
    """Times are loaded, so that xarray can choose units that suit all the files."""
    part = part.copy()
    for name, variable in part.variables.items():
        if cf.is_time(variable) or not variable.ndim:
            variable.load()
        elif not _is_index(variable):
            shard = shards.get(name, variable.shape)
            variable.data = variable.chunk(dict(zip(variable.dims, shard, strict=True))).data
    return part


def _combined(parts: list[xr.Dataset]) -> xr.Dataset:
    if not any(part.variables for part in parts):
        return parts[0]
    try:
        joined = xr.combine_by_coords(
            parts,
            data_vars="minimal",
            coords="minimal",
            compat="equals",
            join="exact",
            combine_attrs="drop_conflicts",
        )
    except ValueError as error:
        raise MetadataError(
            f"The sources do not join along their coordinates ({error}). Open them with "
            "xarray.open_mfdataset, and save that with xr_backend.to_zarr."
        ) from None
    assert isinstance(joined, xr.Dataset)
    return joined


def _shared(encodings: list[dict[str, Any]]) -> dict[str, Any]:
    """The first encoding, without its packing unless all files are packed alike."""
    packing = (*cf.PACKING, "dtype", "units")
    kinds = {repr([each.get(key) for key in packing]) for each in encodings}
    dropped = packing if len(kinds) > 1 else ()
    return {key: value for key, value in encodings[0].items() if key not in dropped}
