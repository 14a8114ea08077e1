"""The plan of a write: a change of the store's metadata, and a job for each variable."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from xarray import Dataset, Variable

from xr_backend.catalog.stored import StoredArray
from xr_backend.catalog.zarr.documents import Json
from xr_backend.catalog.zarr.files import join
from xr_backend.engine.places import places_read
from xr_backend.errors import MetadataError, NotFoundError, UnsupportedError
from xr_backend.runtime.location import Location
from xr_backend.runtime.options import Options
from xr_backend.stores.base import Store
from xr_backend.write.commit.change import Change, only_v3, updated
from xr_backend.write.encode import cf, meaning, storage
from xr_backend.write.encode.attributes import as_json
from xr_backend.write.plan import boxes, labels, layout, sources
from xr_backend.write.plan.boxes import Region
from xr_backend.write.plan.existing import Existing
from xr_backend.write.plan.groups import Groups, variables_of
from xr_backend.write.plan.jobs import Job
from xr_backend.write.plan.labels import Labeller, Placement
from xr_backend.write.plan.shapes import Shaper
from xr_backend.write.request import WriteRequest
from xr_backend.write.shards.writer import Writer

_REPLACE = "To replace it, pass mode='w', or --overwrite to convert."


@dataclass
class WritePlan:
    change: Change
    request: WriteRequest
    jobs: list[Job] = field(default_factory=list)
    _placements: dict[str, Placement] = field(default_factory=dict)
    _appends: bool = False

    @classmethod
    def of(
        cls, groups: Groups, store: Store, top: str, request: WriteRequest, options: Options
    ) -> WritePlan:
        for dim in (
            *(() if request.region in (None, "auto") else request.region),
            request.append_dim,
        ):
            if dim is not None and not any(dim in dataset.dims for dataset, _ in groups.values()):
                raise ValueError(
                    f"{dim!r}, of region= or append_dim=, is no dimension of the data."
                )
        change = Change(store, options, consolidate=request.consolidate)
        if request.mode in ("w", "w-"):
            change.claim(top, overwrite=request.mode == "w", remedy=_REPLACE)
        plan = cls(change, request)
        datasets = {join(top, path): dataset for path, (dataset, _) in groups.items()}
        written = {join(path, str(n)) for path, each in datasets.items() for n in each.variables}
        holds_values = any(ds.variables.keys() - labels.label_names(ds) for ds in datasets.values())
        for path, (dataset, encoding) in groups.items():
            with Location(variable=join(top, path)):
                _check_sizes_known(dataset)
            plan._add_group(join(top, path), dataset, encoding, written, holds_values)
        plan._check_sources()
        for job in plan.jobs:
            if job.overwrites or (change.replaced and not store.takes_any_key):
                job.check()
        return plan

    def _add_group(
        self, path: str, dataset: Dataset, encoding: Mapping, written: set[str], holds_values: bool
    ) -> None:
        change, request = self.change, self.request
        old = Existing(change.store, change.options)
        if request.mode not in ("w", "w-"):
            expected = request.zarr_format if request.mode == "r+" else None
            old = Existing.at(change.store, path, change.options, expected)
        if old.node is None and request.mode == "r+":
            raise NotFoundError(f"There is no group at {'/' + path!r}. Create it with mode='w'.")
        if old.node is not None and old.node.zarr_format != 3 and request.mode != "r+":
            raise only_v3()
        change.premises.shapes |= {n.path: n.document["shape"] for n in old.arrays.values()}
        sizes = self._sizes(dataset, old)

        above = self._placements.get(path.rpartition("/")[0], Placement())
        labeller = Labeller(path, dataset, old, request, change.premises, written, holds_values)
        dataset, own = labeller.align(above), labeller.placement
        self._placements[path] = Placement(above.region | own.region, above.order | own.order)

        variables, attrs = variables_of(dataset, encoding)
        if request.region is not None:  # indexes are only for finding the region
            variables = _in_region(variables, own.region, {*dataset.xindexes, *labeller.agreed})
        if request.mode != "r+":
            if old.node is None and request.mode in ("a", "a-"):
                change.check_parents(path)
            change.describe_group(path, as_json(attrs))
        memory = change.options.write.memory
        shard_bytes = min(layout.SHARD_BYTES, memory // 4 or layout.SHARD_BYTES)
        shaper = Shaper.of(dataset, template=not request.compute, shard_bytes=shard_bytes)
        for name, variable in variables.items():
            read_in = dataset.variables[name].encoding.get("preferred_chunks") or {}
            with Location(variable=join(path, name)):
                if name not in old.arrays:
                    _check_new(variable, sizes, request.mode)
                    self._create(join(path, name), variable, shaper, read_in)
                elif name in encoding:
                    raise MetadataError("It exists already, so encoding= cannot apply to it.")
                else:
                    self._update(name, variable, labeller, shaper, read_in)

    def _check_sources(self) -> None:
        """Afterwards the data would read new values, and perhaps by old metadata."""
        overwritten = [job.writer.array.path for job in self.jobs if job.overwrites]
        if not (paths := [*self.change.replaced, *overwritten]):
            return
        read = {where for job in self.jobs for where in places_read(job.variable)}
        for path in paths:
            if any(where.startswith(self.change.store.place(path)) for where in read):
                raise UnsupportedError(
                    f"The data is still to be read from {'/' + path!r}, which this write would "
                    "replace. Write somewhere else, or call .load() first."
                )

    def _sizes(self, dataset: Dataset, old: Existing) -> dict[Hashable, int]:
        """The lengths that the stored dimensions will have. An append must grow all alike."""
        dim = self.request.append_dim
        if dim not in dataset.dims:
            return old.sizes
        along = {name: node for name, node in old.arrays.items() if dim in (node.dims or ())}
        if not along and (dataset.variables or not self._appends):
            raise NotFoundError(
                f"append_dim={dim!r} does not match any stored dimension. Write the first part "
                "without it."
            )
        self._appends = True
        if absent := sorted(along.keys() - dataset.variables.keys()):
            raise MetadataError(f"{absent} would be left shorter along {dim!r}. Append them too.")
        lengths = {name: old.raw(name).sizes[dim] for name in along}
        if len(set(lengths.values())) > 1:
            raise MetadataError(f"The stored lengths of {dim!r} differ: {lengths}. Resize them.")
        return old.sizes | {dim: old.sizes.get(dim, 0) + dataset.sizes[dim]}

    def _create(self, path: str, variable: Variable, shaper: Shaper, read_in: Mapping) -> None:
        change, encoded = self.change, cf.encode_new(path, variable)
        itemsize = max(1, encoded.pack.dtype.itemsize)
        chunks, shards = shaper.shapes(path.rpartition("/")[2], encoded.variable, itemsize)
        document = storage.document(encoded, chunks, shards, change.options.limits)
        change.claim(path, overwrite=None, remedy="Give the variable another name.")
        array = change.describe_array(path, document)
        writer = Writer(array, None, self.request.write_empty_chunks, encoded.pack)
        self._add(Job(encoded.variable, writer, list(map(range, array.meta.shape)), read_in))

    def _update(
        self, name: str, variable: Variable, labeller: Labeller, shaper: Shaper, read_in: Mapping
    ) -> None:
        change, request, old = self.change, self.request, labeller.old
        array, stored, region = old.array(name), old.raw(name), labeller.placement.region
        variable = boxes.in_stored_order(variable, stored)
        box = boxes.box_of(variable, stored, region, request.append_dim)
        grows, agreed = request.append_dim in stored.dims, name in labeller.agreed
        if request.append_dim is not None and not grows and (agreed or request.mode == "a-"):
            return
        is_whole = box == list(map(range, stored.shape))
        idle = agreed or (
            is_whole and sources.is_unchanged(variable, array.store.place(array.path))
        )
        replaces = request.mode != "r+" and request.region is None and not grows
        if not replaces:
            labels.check_meaning(variable, stored)
        elif labels.other_meaning(variable, stored) and not idle:
            return self._recreate(array, variable, stored, shaper, read_in)

        _check_precision(variable, stored)
        encoded = None if agreed else cf.encode_like(name, variable, array.meta.dtype, stored.attrs)
        new = document = old.arrays[name].document
        if request.mode != "r+":
            shape = [max(n, along.stop) for n, along in zip(stored.shape, box, strict=True)]
            attrs = _attributes(variable, stored, all_of_them=replaces)
            new = new | {"shape": shape, "attributes": updated(new.get("attributes"), attrs)}
        differs = _differ(new, document)
        change.premises.rely_on(array, labels.RELIED_ON, may_grow=not differs)
        if differs:
            array = change.describe_array(array.path, new)
            change.claims.grown |= {array.path: new["shape"]} if grows else {}
        if idle or encoded is None:
            return
        change.premises.labels.pop(array.path, None)  # this write changes them itself
        (change.claims.shared if request.region else change.claims.owned).append(array.path)
        if request.safe_chunks:
            boxes.check_shared_shards(array, stored.dims, box, region)
        writer = Writer(array, stored.shape, request.write_empty_chunks, encoded.pack)
        self._add(Job(encoded.variable, writer, box, read_in))

    def _recreate(
        self,
        array: StoredArray,
        variable: Variable,
        stored: Variable,
        shaper: Shaper,
        read_in: Mapping,
    ) -> None:
        """Values in other units must never show in the old, and the old packing is not for them."""
        self.change.premises.rely_on(array, may_grow=False)
        self.change.premises.labels.pop(array.path, None)
        self.change.claim(array.path, overwrite=True, remedy="")
        variable.encoding |= {key: stored.encoding[key] for key in ("chunks", "shards")}
        if "coordinates" in stored.attrs:
            variable.attrs = updated({"coordinates": stored.attrs["coordinates"]}, variable.attrs)
        self._create(array.path, variable, shaper, read_in)

    def _add(self, job: Job) -> None:
        if all(job.box):
            self.jobs.append(job)


def _in_region(
    variables: dict[str, Variable], region: Region, left_out: set[Hashable]
) -> dict[str, Variable]:
    kept = {name: variable for name, variable in variables.items() if name not in left_out}
    outside = [name for name, variable in kept.items() if not region.keys() & set(variable.dims)]
    if region and outside:
        raise MetadataError(
            f"{outside} have no dimension in common with the region, so each writer would write "
            f"all of them. Leave them out with .drop_vars({outside})."
        )
    return kept


def _attributes(variable: Variable, stored: Variable, *, all_of_them: bool) -> Json:
    """Those that a stored array takes over. It stays encoded as it is."""
    fixed = {*cf.PACKING, "calendar", "dtype"}
    if cf.is_time(variable) or meaning.counts_dates(stored.attrs):
        fixed.add("units")
    names = variable.attrs.keys() - fixed if all_of_them else {"coordinates"}
    return as_json({name: value for name, value in variable.attrs.items() if name in names})


def _differ(new: Json, old: Json) -> bool:
    """In their shapes or attributes, among which NaN is the same as NaN."""
    first, second = (repr([each["shape"], each.get("attributes") or {}]) for each in (new, old))
    return first != second


def _check_precision(variable: Variable, stored: Variable) -> None:
    """Files of one product differ a little in their scales, and that is let pass."""
    ours, theirs = variable.encoding.get("scale_factor"), stored.attrs.get("scale_factor")
    if ours and theirs and stored.dtype.kind in "iu" and abs(theirs) >= 10 * abs(ours):
        raise MetadataError(
            f"It is packed with scale_factor={ours}, but the store with {theirs}, which would "
            "round it. Write the store again with a finer scale or, to allow the rounding, call "
            ".drop_encoding()."
        )


def _check_sizes_known(dataset: Dataset) -> None:
    if unknown := [name for name, v in dataset.variables.items() if math.isnan(v.size)]:
        raise UnsupportedError(
            f"The sizes of the blocks of {unknown} are not known. Call compute_chunk_sizes() on "
            "their Dask arrays."
        )


def _check_new(variable: Variable, sizes: Mapping[Hashable, int], mode: str) -> None:
    if mode == "r+":
        raise NotFoundError("There is no such array, and mode='r+' adds none. Use mode='a'.")
    for dim, length in variable.sizes.items():
        if sizes.get(dim, length) != length:
            raise MetadataError(
                f"It is new and has length {length} along {dim!r}, where the store's arrays will "
                f"have {sizes[dim]}. Add all of it with mode='a'."
            )
