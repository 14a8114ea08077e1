"""Bringing a dataset under the store's labels, so that no value lies under another's.

Labels are compared as they would be stored. They are coordinates, and what CF's attributes name as
such: bounds, grid mappings and station ids. They may change only together with every value that
they label, or in a write that holds nothing else and adds nothing.
"""

from __future__ import annotations

import warnings
from collections.abc import Collection, Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xarray import Dataset, Variable

from xr_backend.catalog.zarr.documents import brief
from xr_backend.catalog.zarr.files import join
from xr_backend.compat.xarray_conventions import decode_cf_variable
from xr_backend.engine.members import bounds_names, words
from xr_backend.errors import MetadataError, NotFoundError, UnsupportedError
from xr_backend.runtime.location import Location
from xr_backend.write.commit.premises import Premises, read
from xr_backend.write.encode import cf, meaning
from xr_backend.write.encode.packing import SCALING
from xr_backend.write.plan import boxes, matching
from xr_backend.write.plan.boxes import Region
from xr_backend.write.plan.existing import Existing
from xr_backend.write.request import WriteRequest
from xr_backend.write.shards.writer import on_host

RELIED_ON = (*cf.PACKING, *meaning.KEYS, "calendar")


@dataclass
class Placement:
    """By dimension. The groups below a group share it, unless they have labels of their own."""

    region: Region = field(default_factory=dict)
    order: dict[Hashable, NDArray[np.intp]] = field(default_factory=dict)  # to take the data in


@dataclass
class Labeller:
    path: str
    dataset: Dataset
    old: Existing
    request: WriteRequest
    premises: Premises
    written: Collection[str]  # the paths of all the write's variables
    holds_values: bool  # whether any of them is no label
    placement: Placement = field(default_factory=Placement)
    agreed: set[Hashable] = field(default_factory=set)  # coordinates that need not be written

    def align(self, above: Placement) -> Dataset:
        """The dataset in the store's order. This fills in `placement` and `agreed`."""
        dataset, wanted = self.dataset, self.request.region
        wanted = dict.fromkeys(dataset.dims, "auto") if wanted == "auto" else wanted or {}
        for dim in dataset.dims:
            with Location(variable=join(self.path, str(dim))):
                self._place(dim, wanted.get(dim), above)
        if self.placement.order:
            self.dataset = dataset.isel(self.placement.order)
        stored = [node.attrs for node in (self.old.node, *self.old.arrays.values()) if node]
        names = label_names(dataset, stored)
        for name in filter(names.__contains__, dataset.variables):
            if name in self.old.arrays and not self._labels(name):
                with Location(variable=join(self.path, str(name))):
                    self._compare_other(str(name))
        return self.dataset

    def _place(self, dim: Hashable, part: Any, above: Placement) -> None:
        placement, size = self.placement, self.dataset.sizes[dim]
        is_auto = isinstance(part, str) and part == "auto"
        if part is not None and not is_auto:
            if not isinstance(part, slice) or part.step not in (None, 1):
                raise ValueError(f"A region takes 'auto' or slices with step 1, not {part!r}.")
            placement.region[dim] = part
        if not self._labels(dim):
            if is_auto:
                placement.region[dim] = above.region.get(dim, slice(0, size))
            if dim in above.order and len(above.order[dim]) == size:
                placement.order[dim] = above.order[dim]
        elif (group := self.old.labelling(dim)) is None:
            if is_auto:
                raise NotFoundError(
                    f"The store has no coordinate {dim!r}. Give the region as a slice."
                )
        elif dim == self.request.append_dim:
            self._check_appended(str(dim), group)
        else:
            if is_auto:
                placement.region[dim] = self._locate(str(dim), group)
            self._compare_index(str(dim), group)

    def _labels(self, name: Hashable) -> bool:
        """Whether the dataset has this variable as the labels of a dimension."""
        return name in self.dataset.variables and self.dataset.variables[name].dims == (name,)

    def _locate(self, dim: str, group: Existing) -> slice:
        given, array = self.dataset.variables[dim], group.array(dim)
        stored = read(array, [range(array.meta.shape[0])])
        if (encoded := _as_stored(dim, given, group)) is None:
            found = np.array([-1])
        else:
            found = matching.positions(stored, encoded, matching.slack(stored, given.dtype))
            if encoded.shape == stored.shape and matching.same(stored, encoded, 0).all():
                found = np.arange(len(stored))
        if (found < 0).any():
            raise NotFoundError(
                f"Not all values of the coordinate {dim!r} are in the store, each once. To add "
                "some, use append_dim=."
            )
        if (np.diff(np.sort(found)) != 1).any():
            raise UnsupportedError(
                f"The values of {dim!r} do not lie side by side in the store. Write each stretch "
                "by itself."
            )
        return slice(int(found.min()), int(found.max()) + 1) if len(found) else slice(0, 0)

    def _compare_index(self, dim: str, group: Existing) -> None:
        given = self.dataset.variables[dim]
        may_change = self.request.region is None and group is self.old and self._may_change(dim)
        if may_change and other_meaning(given, group.raw(dim)):
            return
        stored, encoded = self._both(dim, given, group)
        tolerance = matching.slack(stored, given.dtype)
        if encoded is not None and matching.same(stored, encoded, tolerance).all():
            self.agreed.add(dim)
        elif encoded is not None and matching.is_order(
            found := matching.positions(stored, encoded, tolerance)
        ):
            if self._only_relabels:
                raise MetadataError(
                    f"{dim!r} has the store's labels in another order, and no values to go with "
                    f"them. Leave it out or, to relabel the stored values, assign to it with "
                    "open_array."
                )
            self.placement.order[dim] = np.argsort(found)
            self.agreed.add(dim)
        elif not may_change:
            raise self._refusal(dim, given, stored, encoded, group)

    def _compare_other(self, name: str) -> None:
        """A coordinate of several dimensions, of none, or that is not its dimension's index."""
        given, raw, region = self.dataset.variables[name], self.old.raw(name), self.placement.region
        if self.request.append_dim in raw.dims or self._may_change(name):
            return
        if meaning.is_projection(raw.attrs):
            check_meaning(given, raw)
            return self.agreed.add(name)
        given = boxes.in_stored_order(given, raw)
        stored, encoded = self._both(name, given, self.old)
        if encoded is not None:
            if name in bounds_names(node.attrs for node in self.old.arrays.values()):
                stored, encoded = np.sort(stored), np.sort(encoded)  # either end may come first
            agree = matching.same(stored, encoded, matching.slack(stored, given.dtype))
            if agree.all():
                return self.agreed.add(name)
            holes = matching.same(stored, self.old.array(name).meta.fill, 0)
            unwritten = region.keys() & set(raw.dims) or (stored != stored).all()
            if unwritten and (agree | holes).all():  # as in a template
                return
        raise self._refusal(name, given, stored, encoded, self.old)

    def _may_change(self, name: str) -> bool:
        dims, region = set(self.old.arrays[name].dims or ()), self.placement.region
        if self.request.append_dim is not None or (region and not region.keys() & dims):
            return False
        if self._only_relabels:
            return True
        partly = any(
            dim not in dims and len(range(length)[region[dim]]) < length
            for dim, length in self.old.sizes.items()
            if dim in region
        )
        return not partly and all(path in self.written for path in self.old.labelled_by(dims))

    @property
    def _only_relabels(self) -> bool:
        return not self.holds_values and self.dataset.variables.keys() <= self.old.arrays.keys()

    def _both(
        self, name: str, given: Variable, group: Existing
    ) -> tuple[NDArray[Any], NDArray[Any] | None]:
        """The stored labels where the given ones would go, and those, if they could be stored."""
        raw, array = group.raw(name), group.array(name)
        box = boxes.box_of(given, raw, self.placement.region, None)
        encoded = _as_stored(name, given, group)
        self.premises.rely_on(array, RELIED_ON)
        return self.premises.read(array, box), encoded

    def _check_appended(self, dim: str, group: Existing) -> None:
        given, array = self.dataset.variables[dim], group.array(dim)
        if (encoded := _as_stored(dim, given, group)) is None:
            return  # writing them will say why
        stored = read(array, [range(array.meta.shape[0])])
        scaled = group.raw(dim).attrs.keys() & set(SCALING)
        if not scaled and (lost := matching.blurred(stored, given.values, encoded)).any():
            raise UnsupportedError(
                f"The label {given.values[lost][0]} would be rounded to {encoded[lost][0]}, as "
                f"the store keeps {stored.dtype}. Write it again with a wider coordinate."
            )
        if (again := matching.positions(encoded, stored, 0)).max(initial=-1) >= 0:
            warnings.warn(
                f"{dim!r} of {array.store.name!r} has the label "
                f"{brief(str(given.values[again[again >= 0][0]]))} already, and will have it "
                "twice. To replace values, use region='auto'.",
                stacklevel=1,
            )

    def _refusal(
        self,
        name: str,
        given: Variable,
        stored: NDArray[Any],
        encoded: NDArray[Any] | None,
        group: Existing,
    ) -> MetadataError:
        differ = np.ones(stored.shape, bool)
        if encoded is not None:
            differ = ~matching.same(stored, encoded, matching.slack(stored, given.dtype))
        first = np.unravel_index(differ.argmax(), stored.shape)
        label = Variable((), stored[first], group.raw(name).attrs)
        with suppress(ValueError, OverflowError):
            label = decode_cf_variable(name, label, decode_timedelta=True)
        ours, theirs = (brief(str(on_host(v.compute().data)[()])) for v in (given[first], label))
        hint = "Select or interpolate the data to the store's labels"
        if self.placement.region.keys() & set(given.dims):
            hint = "Use region='auto' to find the place of these labels"
        return MetadataError(
            f"The coordinate {name!r} is {ours} where the store's is {theirs}, so values would lie "
            f"under labels that are not theirs. {hint} or, if the store's are right for it, leave "
            f"this one out with .drop_vars({name!r})."
        )


def label_names(dataset: Dataset, stored: Iterable[Mapping[str, Any]] = ()) -> set[Hashable]:
    """Those that the dataset, or these attributes of the store's, take for labels."""
    variables = dataset.variables
    every = [
        *stored,
        dataset.attrs,
        *(n for v in variables.values() for n in (v.attrs, v.encoding)),
    ]
    named = {
        w for notes in every for key in ("coordinates", "grid_mapping") for w in words(notes, key)
    }
    own = {
        n for n, v in variables.items() if "cf_role" in v.attrs or meaning.is_projection(v.attrs)
    }
    return {*dataset.coords, *bounds_names(every), *named, *own}


def other_meaning(given: Variable, stored: Variable) -> str | None:
    """The attribute by which it differs. The units of times are for encoding to compare."""
    timed = all(meaning.counts_dates(each.attrs) for each in (given, stored))
    attrs = {key: value for key, value in given.attrs.items() if not (timed and key == "units")}
    return meaning.difference(attrs, stored.attrs)


def check_meaning(given: Variable, stored: Variable) -> None:
    if (key := other_meaning(given, stored)) is not None:
        raise MetadataError(
            f"Its {key} attribute is {brief(given.attrs[key])}, but the store's is "
            f"{brief(stored.attrs[key])}. Convert the values or, if both mean the same, set the "
            "attribute as the store has it. To replace all of the variable, use mode='a'."
        )


def _as_stored(name: str, given: Variable, group: Existing) -> NDArray[Any] | None:
    """None if the array cannot hold these labels, which therefore are not its."""
    raw = group.raw(name)
    if meaning.counts_dates(given.attrs) and meaning.difference(given.attrs, raw.attrs):
        given = decode_cf_variable(name, given)
    check_meaning(given, raw)
    try:
        encoded = cf.encode_like(name, given, raw.dtype, raw.attrs)
        return encoded.pack(np.asarray(on_host(encoded.variable.compute().data)))
    except UnsupportedError:
        return None
