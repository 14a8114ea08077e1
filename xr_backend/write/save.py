"""Saving datasets: everything is planned and checked before the store is touched."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

from dask.delayed import Delayed
from xarray import DataArray, Dataset, DataTree, Variable, conventions

from xr_backend.arrays.documents import join
from xr_backend.engine.members import bounds_names
from xr_backend.errors import MetadataError, NotFoundError, UnsupportedError
from xr_backend.format.consolidated import is_name
from xr_backend.format.create import group_document
from xr_backend.location import Location
from xr_backend.options import Options
from xr_backend.stores.base import Store
from xr_backend.write.commit.change import Change, only_v3
from xr_backend.write.encode import cf, storage
from xr_backend.write.encode.attributes import as_json
from xr_backend.write.plan import layout, shapes, sources
from xr_backend.write.plan.existing import Existing, Region, box_of, check_whole_shards
from xr_backend.write.request import Request
from xr_backend.write.run import jobs
from xr_backend.write.run.graph import postponed
from xr_backend.write.run.jobs import Job
from xr_backend.write.shards.writer import Writer

_REPLACE = "To replace it, pass mode='w', or --overwrite to convert."


def save(
    obj: Any, store: Store, top: str, encoding: Mapping, request: Request, options: Options
) -> Delayed | None:
    groups = _groups(obj, encoding)
    named = [*(() if request.region in (None, "auto") else request.region), request.append_dim]
    for dim in named:
        if dim is not None and not any(dim in dataset.dims for dataset, _ in groups.values()):
            raise ValueError(f"{dim!r}, of region= or append_dim=, is no dimension of the data.")

    change = Change(store, options, consolidate=True)
    if request.mode != "r+":
        change.recover()
    if request.mode in ("w", "w-"):
        change.claim(top, overwrite=request.mode == "w", remedy=_REPLACE)
    plan = _Plan(change, request)
    for path, (dataset, given) in groups.items():
        plan.add_group(join(top, path), dataset, given)
    plan.check_sources()
    for job in plan.jobs:
        if job.overwrites or change.destroys:
            job.check()

    later = [job for job in plan.jobs if job.is_dask and not request.compute]
    graphs = [job.graph() for job in later]
    with change.applying() as target:
        now = [job.into(target) for job in plan.jobs if job not in later]
        jobs.run(now, options.remote.concurrency if store.remote else None)
    return None if request.compute else postponed(graphs)


def _groups(obj: Any, encoding: Mapping) -> dict[str, tuple[Dataset, Mapping]]:
    """Each group's dataset and encoding, parents first."""
    if isinstance(obj, DataTree):
        if unknown := sorted(set(encoding) - set(obj.groups)):
            raise ValueError(f"A tree's encoding is by group, and it has no group {unknown[0]!r}.")
        return {
            "" if node is obj else path: (
                node.to_dataset(inherit=node is obj),
                encoding.get(node.path, {}),
            )
            for path, node in obj.subtree_with_keys
        }
    if isinstance(obj, DataArray):  # under the names that xarray.open_dataarray knows
        name, clashes = obj.name, obj.name in obj.coords or obj.name in obj.dims
        obj = obj.to_dataset(name="__xarray_dataarray_variable__" if clashes or not name else name)
        obj.attrs |= {"__xarray_dataarray_name__": name} if clashes else {}
    if not isinstance(obj, Dataset):
        raise TypeError(f"Pass a Dataset, DataArray or DataTree, not a {type(obj).__name__}.")
    return {"": (obj, encoding)}


@dataclass
class _Plan:
    change: Change
    request: Request
    jobs: list[Job] = field(default_factory=list)
    read: set[str] = field(default_factory=set)
    regions: dict[str, Region] = field(default_factory=dict)
    appends: bool = False

    def add_group(self, path: str, dataset: Dataset, encoding: Mapping) -> None:
        store, options, mode = self.change.store, self.change.options, self.request.mode
        fresh = mode in ("w", "w-")
        old = Existing(store, options) if fresh else Existing.at(store, path, options)
        if old.node is None and mode == "r+":
            raise NotFoundError(f"There is no group at {'/' + path!r}. Create it with mode='w'.")
        above = self.regions.get(path.rpartition("/")[0], {})
        region = old.region(dataset, self.request.region, above)
        self.regions[path] = above | region
        if self.request.region is not None:
            dataset = _for_region(dataset, region)
        variables, attrs = _variables(dataset, encoding)
        if mode != "r+":
            self._describe_group(path, old, attrs)
        sizes = self._sizes(dataset, old)
        shaper = shapes.Shaper.of(
            dataset, template=not self.request.compute, shard_bytes=layout.SHARD_BYTES
        )
        for name, variable in variables.items():
            with Location(variable=join(path, name)):
                if name not in old.arrays:
                    _check_new(variable, sizes, mode)
                    self._create(join(path, name), variable, shaper)
                elif name in encoding:
                    raise MetadataError("It exists already, so encoding= cannot apply to it.")
                else:
                    self._update(name, variable, old, region)

    def check_sources(self) -> None:
        store = self.change.store
        overwritten = [job.writer.array.path for job in self.jobs if job.overwrites]
        for path in (*self.change.doomed, *overwritten):
            if any(where.startswith(store.place(path)) for where in self.read):
                raise UnsupportedError(
                    f"The data is still to be read from {'/' + path!r}, which this write would "
                    "replace. Write somewhere else, or call .load() first."
                )

    def _describe_group(self, path: str, old: Existing, attrs: dict) -> None:
        document = group_document() if old.node is None else old.node.document
        if old.node is not None and old.node.zarr_format != 3:
            raise only_v3()
        if old.node is None and self.request.mode in ("a", "a-"):
            self.change.check_parents(path)
        before = document.get("attributes") or {}
        attrs = before | as_json(attrs)
        if isinstance(listed := before.get("coordinates"), str):
            names = f"{listed} {attrs['coordinates']}".split()
            attrs["coordinates"] = " ".join(dict.fromkeys(names))
        self.change.add(path, document | {"attributes": attrs})

    def _sizes(self, dataset: Dataset, old: Existing) -> dict[Hashable, int]:
        """The lengths that the stored dimensions will have. An append must grow all alike."""
        dim = self.request.append_dim
        if dim not in dataset.dims:
            return old.sizes
        along = {name: node for name, node in old.arrays.items() if dim in (node.dims or ())}
        if not along and (dataset.variables or not self.appends):
            raise NotFoundError(
                f"append_dim={dim!r} does not match any stored dimension. Write the first part "
                "without it."
            )
        self.appends = True
        if absent := sorted(along.keys() - dataset.variables.keys()):
            raise MetadataError(f"{absent} would be left shorter along {dim!r}. Append them too.")
        lengths = {name: old.raw(name).sizes[dim] for name in along}
        if len(set(lengths.values())) > 1:
            raise MetadataError(f"The stored lengths of {dim!r} differ: {lengths}. Resize them.")
        return old.sizes | {dim: old.sizes.get(dim, 0) + dataset.sizes[dim]}

    def _create(self, path: str, variable: Variable, shaper: shapes.Shaper) -> None:
        encoded = cf.encode_new(path, variable)
        sizes = shaper.shapes(
            path.rpartition("/")[2], encoded.variable, max(1, encoded.pack.dtype.itemsize)
        )
        self.change.add(path, storage.document(encoded, *sizes, self.change.options.limits))
        self.change.claim(path, overwrite=None, remedy="Give the variable another name.")
        writer = Writer(self.change.array(path), self.request.write_empty_chunks, encoded.pack)
        self._add(Job(encoded.variable, writer, list(map(range, variable.shape))))

    def _update(self, name: str, variable: Variable, old: Existing, region: Region) -> None:
        array, stored, request = old.array(name), old.raw(name), self.request
        if sorted(map(str, variable.dims)) != sorted(map(str, stored.dims)):
            raise MetadataError(
                f"It has the dimensions {variable.dims}, but is stored with {stored.dims}. Save "
                "it under another name."
            )
        if variable.dims != stored.dims:
            variable = variable.transpose(*stored.dims)
        box = box_of(variable, stored, region, request.append_dim)
        grows = request.append_dim in stored.dims
        if grows:
            along = zip(stored.shape, box, strict=True)
            shape = [max(length, positions.stop) for length, positions in along]
            self.change.add(array.path, old.arrays[name].document | {"shape": shape})
            array = self.change.array(array.path)
        elif (request.mode == "a-" and request.append_dim is not None) or (
            variable.shape == stored.shape
            and sources.is_unchanged(variable, array.store.place(array.path))
        ):
            return
        if request.safe_chunks:
            check_whole_shards(array, stored.dims, box, region)
        encoded = cf.encode_like(name, variable, array.meta.dtype, stored.attrs)
        writer = Writer(array, request.write_empty_chunks, encoded.pack)
        self._add(Job(encoded.variable, writer, box, overwrites=not grows))

    def _add(self, job: Job) -> None:
        if all(job.box):
            self.jobs.append(job)
            self.read |= sources.places_read(job.variable)


def _variables(dataset: Dataset, encoding: Mapping) -> tuple[dict[str, Variable], dict]:
    """The variables, each with the encoding to save it by, and the group's attributes."""
    if unknown := [name for name in encoding if name not in dataset.variables]:
        raise NotFoundError(f"encoding= names {unknown}, but there is no such variable to write.")
    if bad := [name for name in dataset.variables if not (isinstance(name, str) and is_name(name))]:
        raise UnsupportedError(f"Zarr does not allow the names {bad}. Rename those variables.")
    variables, attrs = conventions.encode_dataset_coordinates(dataset)
    for name, variable in variables.items():
        with Location(variable=name):
            storage.check_keys(encoding.get(name, {}))
        variable.encoding = (
            encoding[name]
            if name in encoding
            else storage.inherited(variable) | shapes.inherited(variable)
        )
    for variable in list(variables.values()):  # CF has bounds in the units of their times
        lent = cf.timing(variable.encoding)
        for name in bounds_names([variable.attrs, variable.encoding]) & variables.keys():
            if "units" in lent and cf.is_time(variables[name]):
                variables[name].encoding = lent | variables[name].encoding
    return variables, attrs


def _for_region(dataset: Dataset, region: Region) -> Dataset:
    """Indexes are only for finding the region. Each other variable must lie in it."""
    dataset = dataset.drop_vars(list(dataset.xindexes))
    outside = [name for name, v in dataset.variables.items() if not region.keys() & set(v.dims)]
    if region and outside:
        raise MetadataError(
            f"{outside} have no dimension in common with the region, so each writer would write "
            f"all of them. Leave them out with .drop_vars({outside})."
        )
    return dataset


def _blocks(dataset: Dataset) -> dict[Hashable, int]:
    chunked = [variable.chunksizes for variable in dataset.variables.values()]
    return {dim: max(sizes) for each in chunked for dim, sizes in each.items()}


def _check_new(variable: Variable, sizes: Mapping[Hashable, int], mode: str) -> None:
    if mode == "r+":
        raise NotFoundError("There is no such array, and mode='r+' adds none. Use mode='a'.")
    for dim, length in variable.sizes.items():
        if sizes.get(dim, length) != length:
            raise MetadataError(
                f"It is new and has length {length} along {dim!r}, where the store's arrays will "
                f"have {sizes[dim]}. Add all of it with mode='a'."
            )
