"""NetCDF's dimensions, from HDF5's dimension scales, by the rules of netCDF-C.

h5netcdf has other rules for axes without a scale, refuses a variable that has only some, and
follows links to other files. https://github.com/Unidata/netcdf-c/blob/main/libhdf5/hdf5open.c
"""

from __future__ import annotations

import posixpath
from dataclasses import dataclass

import h5py
import numpy as np
from h5py import h5r

from xr_backend.catalog.hdf5 import attributes
from xr_backend.catalog.hdf5.library import FAILURES
from xr_backend.catalog.hdf5.outline import Member, Outline

_NO_VARIABLE = "This is a netCDF dimension but not a netCDF variable."


@dataclass(eq=False)
class Dimension:
    name: str
    length: int  # if it is unlimited, that of its longest variable
    is_unlimited: bool
    number: int
    scale: h5py.Dataset | None = None


class Dimensions:
    """Of every group and variable of an outline."""

    def __init__(self, top: Outline) -> None:
        self.of_group: dict[Outline, list[Dimension]] = {}
        self.of_variable: dict[Member, list[Dimension]] = {}
        self._own: dict[Member, Dimension] = {}
        self._next = 0
        for outline in top.walk():
            self.of_group[outline] = list(filter(None, map(self._scale, outline.members)))
        self._match(top, [])
        for dims in self.of_group.values():
            for dim in dims:
                dim.length *= not dim.is_unlimited
        for member, dims in self.of_variable.items():
            for dim, length in zip(dims, member.dataset.shape, strict=True):
                dim.length = max(dim.length, length)

    def depend_on_other_groups(self) -> bool:
        """Made-up names are numbered through the file, and any variable may be the longest."""
        used = (dim for dims in self.of_variable.values() for dim in dims)
        return any(dim.scale is None or dim.is_unlimited for dim in used)

    def _scale(self, member: Member) -> Dimension | None:
        dataset = member.dataset
        if not dataset.shape or attributes.read(dataset, "CLASS") != "DIMENSION_SCALE":
            return None
        number = attributes.read(dataset, "_Netcdf4Dimid")
        number = int(number) if isinstance(number, np.integer) else self._next
        self._next = max(self._next, number + 1)
        name, length = posixpath.basename(member.path), dataset.shape[0]
        is_unlimited = dataset.maxshape[0] is None or not length
        self._own[member] = dim = Dimension(name, length, is_unlimited, number, dataset)
        return dim

    def _match(self, outline: Outline, inherited: list[Dimension]) -> None:
        """The groups below come first, which decides the numbers of made-up names."""
        known = [*self.of_group[outline], *inherited]
        for below in outline.groups:
            self._match(below, known)
        for member in outline.members:
            dataset, own = member.dataset, self._own.get(member)
            if own and str(attributes.read(dataset, "NAME")).startswith(_NO_VARIABLE):
                continue
            dims: list[Dimension | None] = _named(member, known, own)
            has_scales = own is not None or any(dims) or "DIMENSION_LIST" in dataset.attrs
            for axis, dim in enumerate(dims):
                # A scale of another length, such as a start and a step, is no dimension.
                if dim is None or not (dim.is_unlimited or dim.length == dataset.shape[axis]):
                    dims[axis] = self._by_length(outline, dataset, axis, dims, has_scales)
            self.of_variable[member] = list(filter(None, dims))

    def _by_length(
        self,
        outline: Outline,
        dataset: h5py.Dataset,
        axis: int,
        taken: list[Dimension | None],
        has_scales: bool,
    ) -> Dimension:
        """A dataset that has scales of its own is not given another's labels."""
        length, is_unlimited = dataset.shape[axis], dataset.maxshape[axis] is None
        for dim in self.of_group[outline]:
            is_free = dim not in taken and not (has_scales and dim.scale is not None)
            if is_free and (dim.length, dim.is_unlimited) == (length, is_unlimited):
                return dim
        dim = Dimension(f"phony_dim_{self._next}", length, is_unlimited or not length, self._next)
        self.of_group[outline].append(dim)
        self._next += 1
        return dim


def _named(member: Member, known: list[Dimension], own: Dimension | None) -> list[Dimension | None]:
    """Those that the dataset's hidden attributes name."""
    dataset, ndim = member.dataset, len(member.dataset.shape)
    if ndim == 0 or (own and ndim == 1):
        return [own] * ndim
    numbers = np.ravel(attributes.read(dataset, "_Netcdf4Coordinates")).tolist()
    dims = [next((dim for dim in known if dim.number == n), None) for n in numbers]
    if len(dims) == ndim and all(dims) and not member.is_linked:  # another file has its own numbers
        return dims
    if own:
        return [own, *[None] * (ndim - 1)]
    scales = dataset.attrs.get("DIMENSION_LIST")
    if not isinstance(scales, np.ndarray) or scales.shape != (ndim,) or scales.dtype != object:
        return [None] * ndim
    return [_referred(dataset, references, known) for references in scales]


def _referred(
    dataset: h5py.Dataset, references: object, known: list[Dimension]
) -> Dimension | None:
    """Of several scales, the last counts."""
    try:
        scale = h5r.dereference(np.ravel(references)[-1], dataset.id)  # type: ignore[call-overload]
    except (*FAILURES, IndexError):  # none is attached, or it was deleted
        return None
    return next((dim for dim in known if dim.scale is not None and dim.scale.id == scale), None)
