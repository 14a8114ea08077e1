"""Joining files, a variable at a time. Each must fill its dimensions, with no gap or conflict."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from xarray import Dataset, Variable

from xr_backend.compat.xarray_conventions import CF_RELATED_DATA
from xr_backend.engine.members import bounds_names, words
from xr_backend.errors import MetadataError, XrBackendError
from xr_backend.write.convert import attributes, times, values
from xr_backend.write.convert.axes import Axes, grids_differ, overlap
from xr_backend.write.convert.notes import Notes
from xr_backend.write.convert.opening import BLOCK_BYTES, SourceFile, member
from xr_backend.write.convert.parts import Part, parts_by_group
from xr_backend.write.convert.values import Pieces


def join(files: Sequence[SourceFile], concat_dim: str | None, notes: Notes) -> dict[str, Dataset]:
    is_new = not any(concat_dim in group.dims for file in files for group in file.groups.values())
    groups, axes = parts_by_group(files, concat_dim), {}
    for path, parts in groups.items():
        with _in_group(path):
            axes[path] = Axes.of(parts, concat_dim)
    if not any(each.joined for each in axes.values()):
        _check_distinct(files)

    # One order for all groups, or a group could be aligned otherwise than the labels it inherits.
    def position(n: int) -> list[float]:
        found = (groups[path][n].ranks.get(dim) for path in axes for dim in axes[path].joined)
        return [ranks[0] if ranks is not None and ranks.size else math.inf for ranks in found]

    order, result = sorted(range(len(files)), key=position), {}
    for path, parts in groups.items():
        group = _Group(path, [parts[n] for n in order], axes[path], concat_dim, is_new, notes)
        with _in_group(path):
            result[path] = group.dataset()
    return result


@contextmanager
def _in_group(path: str) -> Iterator[None]:
    try:
        yield
    except XrBackendError as error:
        error.args = (*[f"In group {path!r}:"] * (path != "/"), *error.args)
        raise


def _check_distinct(files: Sequence[SourceFile]) -> None:
    """Files that no coordinate tells apart must be there for their different variables."""
    seen: dict[frozenset[str], SourceFile] = {}
    for file in files:
        names = (member(path, n) for path, group in file.groups.items() for n in group.variables)
        if (twin := seen.setdefault(frozenset(names), file)) is not file:
            raise MetadataError(
                f"The files {twin.name!r} and {file.name!r} do not join: they have the same "
                "labels along every dimension. Leave one out, or name a dimension, a scalar "
                "coordinate or a new name with --concat-dim."
            )


@dataclass(frozen=True)
class _Group:
    path: str
    parts: list[Part]  # in joined order
    axes: Axes
    concat_dim: str | None
    is_new: bool  # no file has `concat_dim` as a dimension
    notes: Notes

    def dataset(self) -> Dataset:
        self.axes.align(self.parts)
        found: dict[str, Pieces] = {}
        for part in self.parts:
            for name, variable in part.variables.items():
                found.setdefault(name, {})[part] = variable
        # What has the most joined dimensions shows best why files do not fit.
        names = sorted(found, key=lambda name: -len(self._along(next(iter(found[name].values())))))
        joined = {name: self._variable(name, found[name]) for name in names}
        times.share_units(joined)
        attrs = attributes.merged(self.path, {part: part.attrs for part in self.parts}, self.notes)
        return Dataset({name: joined[name] for name in found}, attrs=attrs)

    def _variable(self, name: str, stored: Pieces) -> Variable:
        owner, unified = member(self.path, name), values.unified(name, stored)
        pieces = {
            part: each.isel(part.order, missing_dims="ignore") if part.order else each
            for part, each in unified.items()
        }
        pieces = _with_same_dims(name, self._stacked(name, pieces))
        first = next(iter(pieces.values()))
        data = self._tiled(name, pieces, self._along(first), {}).data
        rescaled = unified is not stored and any(map(_is_scaled, stored.values()))
        found = {part: each.attrs for part, each in pieces.items()}
        attrs = attributes.merged(owner, found, self.notes, rescaled=rescaled)
        # The first file's chunks say nothing of the whole, and its strings may be the shortest.
        encoding = {k: first.encoding[k] for k in ("calendar", "_FillValue") if k in first.encoding}
        if isinstance(first.encoding.get("dtype"), np.dtypes.StringDType):
            encoding["dtype"] = first.encoding["dtype"]
        if enum := self._enum(owner, stored):
            encoding["dtype"] = np.dtype(data.dtype.str, metadata=dict(enum))
        return Variable(first.dims, data, attrs, encoding)

    def _enum(self, owner: str, stored: Pieces) -> Any:
        enums = {part: values.enum_of(each) for part, each in stored.items()}
        enum = next(filter(None, enums.values()), None)
        if enum and (bare := next((part for part in enums if not enums[part]), None)):
            fact = f"The variable {owner!r} is an enum in some files, but not in {bare.file!r}."
            self.notes.add("enum", owner, f"{fact} The enum's names are kept, for all the files.")
        return enum

    def _along(self, variable: Variable) -> list[str]:
        return [dim for dim in self.axes.joined if dim in variable.dims]

    def _stacked(self, name: str, pieces: Pieces) -> Pieces:
        """With `concat_dim`, where a file holds one step of it as a scalar, or not at all."""
        if (dim := self.concat_dim) is None or not self._varies(name, pieces, dim):
            return pieces
        return {
            part: each
            if dim in each.dims or len(part.ranks[dim]) != 1
            else Variable((dim, *each.dims), each.data[None], each.attrs, each.encoding)
            for part, each in pieces.items()
        }

    def _varies(self, name: str, pieces: Pieces, dim: str) -> bool:
        if any(dim in each.dims for each in pieces.values()):
            return True
        if not self.is_new or name in self.axes.shared:
            return False
        if name in self._coordinates:
            return self._conflict(name, _with_same_dims(name, pieces)) is not None
        lacking = next((part for part in self.parts if part not in pieces), None)
        if lacking is None or any(dim in words(v.attrs, "coordinates") for v in pieces.values()):
            return True
        owner = member(self.path, name)
        fact = f"The variable {owner!r} is absent from {lacking.file!r}"
        self.notes.add("static", owner, f"{fact}, so it is stored without {dim!r}.")
        return False

    def _tiled(self, name: str, pieces: Pieces, dims: list[str], at: dict[str, int]) -> Variable:
        """Cut at the edges of all the pieces, join each cut along the other `dims`, and lay the
        cuts end to end. `at` is where on the dimensions before these the pieces lie."""
        if not dims:
            return self._agreed(name, pieces, at)
        dim, filled = dims[0], [part for part in pieces if len(part.ranks[dims[0]])]
        spans = {part: (int(part.ranks[dim][0]), int(part.ranks[dim][-1]) + 1) for part in filled}
        edges = sorted({0, self.axes.joined[dim]}.union(*spans.values()))
        cuts: list[Pieces] = [{} for _ in edges[1:]]
        for part, (start, stop) in spans.items():
            covered = range(bisect_left(edges, start), bisect_left(edges, stop))
            for n in covered:
                inside = {dim: slice(*np.searchsorted(part.ranks[dim], edges[n : n + 2]).tolist())}
                cuts[n][part] = pieces[part].isel(inside) if len(covered) > 1 else pieces[part]
        blocks = []
        for start, cut in zip(edges, cuts, strict=False):
            if not cut:
                raise self._gap(name, next(iter(pieces)), dim, at | {dim: start})
            blocks.append(self._tiled(name, cut, dims[1:], at | {dim: start}).data)
        first = next(iter(pieces.values()))
        if not blocks:
            return first
        return Variable(first.dims, np.concatenate(blocks, first.dims.index(dim)))

    def _agreed(self, name: str, pieces: Pieces, at: dict[str, int]) -> Variable:
        """The one value of pieces that lie in the same place."""
        if len(pieces) > 1 and at and len(at) == len(self.axes.joined):
            # Files of different variables may cover the same place, and share their coordinates.
            seen: dict[frozenset[str], Part] = {}
            for part in pieces:
                names = frozenset(n for n, each in part.variables.items() if self._along(each))
                if (twin := seen.setdefault(names, part)) is not part:
                    odd = (d for d in at if not np.array_equal(part.ranks[d], twin.ranks[d]))
                    raise overlap(next(odd, next(iter(at))), twin, part)
        if (other := self._conflict(name, pieces)) is not None:
            raise MetadataError(
                f"The variable {name!r} differs between {next(iter(pieces)).file!r} and "
                f"{other.file!r}, and the store has room for only one of them. Make it the same "
                "in both, or give it the dimension that the files are joined along. To stack the "
                "files along a scalar coordinate or a new dimension, pass --concat-dim."
            )
        return next(iter(pieces.values()))

    def _conflict(self, name: str, pieces: Pieces) -> Part | None:
        """A part whose values are not the first's."""

        def comparable(variable: Variable) -> Variable:
            if name in self._bounds and variable.shape[1:] == (2,):  # a flip may swap the ends
                return Variable(variable.dims, np.sort(variable.values))
            is_small = variable.nbytes <= BLOCK_BYTES
            return variable.compute(scheduler="synchronous") if is_small else variable

        first, *others = pieces
        ours = comparable(pieces[first]) if others else pieces[first]
        return next((part for part in others if not ours.equals(comparable(pieces[part]))), None)

    def _gap(self, name: str, holder: Part, dim: str, at: dict[str, int]) -> MetadataError:
        for part in self.parts:
            if all(rank in part.ranks.get(each, ()) for each, rank in at.items()):
                return MetadataError(
                    f"The variable {name!r} is in {holder.file!r} but not in {part.file!r}, so it "
                    f"would have a gap along {dim!r}. Add it to that file, or leave the file out."
                )
        other = next(part for part in self.parts if at[dim] in part.ranks.get(dim, ()))
        return grids_differ(dim, holder, other)

    @cached_property
    def _bounds(self) -> set[str]:
        return bounds_names(each.attrs for part in self.parts for each in part.variables.values())

    @cached_property
    def _coordinates(self) -> set[str]:
        """The names of the variables that describe others."""
        return {
            word
            for part in self.parts
            for attrs in (part.attrs, *(each.attrs for each in part.variables.values()))
            for key in ("coordinates", *CF_RELATED_DATA)
            for word in words(attrs, key)
        }


def _is_scaled(variable: Variable) -> bool:
    is_time = times.is_dated(variable) or times.is_duration(variable)
    return is_time or values.is_recoded(variable)


def _with_same_dims(name: str, pieces: Pieces) -> Pieces:
    first, dims = next((part, each.dims) for part, each in pieces.items())
    for part, each in pieces.items():
        if sorted(map(str, each.dims)) != sorted(map(str, dims)):
            raise MetadataError(
                f"The variable {name!r} has the dimensions {dims} in {first.file!r}, but "
                f"{each.dims} in {part.file!r}. Make the files agree. If one holds a single step "
                "without its dimension, name that with --concat-dim."
            )
    return {p: each if each.dims == dims else each.transpose(*dims) for p, each in pieces.items()}
