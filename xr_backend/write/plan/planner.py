"""The plan of a write: a change of the store's metadata, and a job for each variable."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from xarray import Dataset, Variable

from xr_backend.arrays.documents import join
from xr_backend.errors import MetadataError, NotFoundError, UnsupportedError
from xr_backend.format.documents import Json
from xr_backend.location import Location
from xr_backend.options import Options
from xr_backend.stores.base import Store
from xr_backend.write.commit.change import Change, only_v3, updated
from xr_backend.write.encode import cf, storage
from xr_backend.write.encode.attributes import as_json
from xr_backend.write.plan import boxes, labels, layout, sources
from xr_backend.write.plan.boxes import Region
from xr_backend.write.plan.existing import Existing
from xr_backend.write.plan.groups import Groups, variables_of
from xr_backend.write.plan.jobs import Job
from xr_backend.write.plan.labels import Labeller, Placing
from xr_backend.write.plan.shapes import Shaper
from xr_backend.write.request import Request
from xr_backend.write.shards.writer import Writer

_REPLACE = "To replace it, pass mode='w', or --overwrite to convert."


@dataclass
class Plan:
    change: Change
    request: Request
    jobs: list[Job] = field(default_factory=list)
    _placings: dict[str, Placing] = field(default_factory=dict)
    _appends: bool = False

    @classmethod
    def of(cls, groups: Groups, store: Store, top: str, request: Request, options: Options) -> Plan:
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
        for path, (dataset, encoding) in groups.items():
            plan._add_group(join(top, path), dataset, encoding)
        plan._check_sources()
        for job in plan.jobs:
            if job.overwrites or (change.replaced and not store.takes_any_key):
                job.check()
        return plan

    def _add_group(self, path: str, dataset: Dataset, encoding: Mapping) -> None:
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

        above = self._placings.get(path.rpartition("/")[0], Placing())
        labeller = Labeller(path, dataset, old, request, change.premises)
        dataset, own = labeller.align(above), labeller.placing
        self._placings[path] = Placing(above.region | own.region, above.order | own.order)
        if request.region is not None:
            dataset = _for_region(dataset, own.region, labeller.agreed)

        variables, attrs = variables_of(dataset, encoding)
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
                    self._update(name, variable, old, labeller, read_in)

    def _check_sources(self) -> None:
        """Afterwards the data would read new values, and perhaps by old metadata."""
        overwritten = [job.writer.array.path for job in self.jobs if job.overwrites]
        if not (paths := [*self.change.replaced, *overwritten]):
            return
        read = {where for job in self.jobs for where in sources.places_read(job.variable)}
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
        self, name: str, variable: Variable, old: Existing, labeller: Labeller, read_in: Mapping
    ) -> None:
        change, request, region = self.change, self.request, labeller.placing.region
        array, stored, document = old.array(name), old.raw(name), old.arrays[name].document
        variable = boxes.in_stored_order(variable, stored)
        box = boxes.box_of(variable, stored, region, request.append_dim)
        shape = [max(length, along.stop) for length, along in zip(stored.shape, box, strict=True)]
        grows, is_whole = request.append_dim in stored.dims, box == list(map(range, stored.shape))
        if request.mode == "a-" and request.append_dim is not None and not grows:
            return
        idle = name in labeller.agreed or (
            is_whole and sources.is_unchanged(variable, array.store.place(array.path))
        )
        described = request.mode != "r+" and request.region is None and not grows
        if not described:
            labels.check_meaning(variable, stored)
        new = document
        if request.mode != "r+":
            attrs = _attributes(variable, stored, all_of_them=described)
            new = document | {
                "shape": shape,
                "attributes": updated(document.get("attributes"), attrs),
            }
        differs = shape != list(stored.shape) or _differ(new, document)
        change.premises.rely_on(array, labels.RELIED_ON, may_grow=not differs)

        shown: tuple[int, ...] | None = stored.shape
        if labels.other_meaning(variable, stored) and not idle:
            # Neither may the new values ever show in the old units, nor the old in the new.
            change.claim(array.path, overwrite=True, remedy="")
            shown = None
        if differs:
            array = change.describe_array(array.path, new)
        if grows and differs:
            change.claims.grown[array.path] = shape
        if idle:
            return
        change.premises.labels.pop(array.path, None)  # this write changes them itself
        (change.claims.shared if request.region else change.claims.owned).append(array.path)
        if request.safe_chunks:
            boxes.check_shared_shards(array, stored.dims, box, region)
        encoded = cf.encode_like(name, variable, array.meta.dtype, stored.attrs)
        writer = Writer(array, shown, request.write_empty_chunks, encoded.pack)
        self._add(Job(encoded.variable, writer, box, read_in))

    def _add(self, job: Job) -> None:
        if all(job.box):
            self.jobs.append(job)


def _for_region(dataset: Dataset, region: Region, agreed: set[Hashable]) -> Dataset:
    """Indexes are only for finding the region. Each other variable must lie in it."""
    dataset = dataset.drop_vars(list({*dataset.xindexes, *agreed}))
    outside = [name for name, v in dataset.variables.items() if not region.keys() & set(v.dims)]
    if region and outside:
        raise MetadataError(
            f"{outside} have no dimension in common with the region, so each writer would write "
            f"all of them. Leave them out with .drop_vars({outside})."
        )
    return dataset


def _attributes(variable: Variable, stored: Variable, *, all_of_them: bool) -> Json:
    """Those that a stored array takes over. It stays encoded as it is."""
    fixed = {*cf.PACKING, "calendar", "dtype"}
    if cf.is_time(variable) or " since " in str(stored.attrs.get("units")):
        fixed.add("units")
    names = variable.attrs.keys() - fixed if all_of_them else {"coordinates"}
    return as_json({name: value for name, value in variable.attrs.items() if name in names})


def _differ(new: Json, old: Json) -> bool:
    """In their attributes, among which NaN is the same as NaN."""
    return repr(new.get("attributes") or {}) != repr(old.get("attributes") or {})


def _check_new(variable: Variable, sizes: Mapping[Hashable, int], mode: str) -> None:
    if mode == "r+":
        raise NotFoundError("There is no such array, and mode='r+' adds none. Use mode='a'.")
    for dim, length in variable.sizes.items():
        if sizes.get(dim, length) != length:
            raise MetadataError(
                f"It is new and has length {length} along {dim!r}, where the store's arrays will "
                f"have {sizes[dim]}. Add all of it with mode='a'."
            )
