"""Along which dimensions the parts of a group join, and where each lies."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xr_backend.errors import MetadataError
from xr_backend.write.convert import times, values
from xr_backend.write.convert.parts import Part
from xr_backend.write.plan import matching

Labels = dict[Part, NDArray[Any]]


@dataclass(frozen=True)
class Axes:
    joined: dict[str, int]  # the number of places on each, the likeliest to be meant first
    shared: dict[str, Labels]  # all parts have the same labels, in some order

    @classmethod
    def of(cls, parts: list[Part], concat_dim: str | None) -> Axes:
        """It sets each part's `ranks`, and its `order` along the joined dimensions."""
        sizes = {part: part.sizes for part in parts}
        dims = dict.fromkeys(dim for each in sizes.values() for dim in each)
        labels = {dim: found for dim in dims if (found := _labels(dim, parts))}
        differing = {dim: pair for dim, found in labels.items() if (pair := _differing(found))}
        joined = {}
        if concat_dim is not None:
            for dim in sorted(differing.keys() - {concat_dim}):
                raise grids_differ(dim, *differing[dim])
            _check_repeats(concat_dim, labels.get(concat_dim, {}))
            joined[concat_dim] = _rank_as_given(concat_dim, sizes)
        else:
            ordered = sorted(differing, key=lambda dim: _likelihood(dim, labels[dim]))
            for dim in reversed(ordered):
                joined[dim] = _rank_by_labels(dim, labels[dim], is_grid=dim != ordered[0])
            joined = {dim: joined[dim] for dim in ordered}
        for dim in dims:
            lengths = {part: each[dim] for part, each in sizes.items() if dim in each}
            if dim not in joined:
                _check_lengths(dim, lengths)
            elif dim in labels and (bare := [p for p in lengths if p not in labels[dim]]):
                raise MetadataError(
                    f"The dimension {dim!r} has a coordinate in {next(iter(labels[dim])).file!r}, "
                    f"but none in {bare[0].file!r}. Give it one there, or leave that file out."
                )
        return cls(joined, {dim: found for dim, found in labels.items() if dim not in joined})

    def align(self, parts: list[Part]) -> None:
        """Set each part's `order` along the shared dimensions, to that of the first."""
        for dim, labels in self.shared.items():
            first, *others = (part for part in parts if part in labels)
            for part in others:
                order = _order(labels[first], labels[part])
                if order is not None and (np.diff(order) != 1).any():
                    part.order[dim] = _indexer(order)


def grids_differ(dim: str, first: Part, second: Part) -> MetadataError:
    return MetadataError(
        f"The files {first.file!r} and {second.file!r} have different grids: their labels along "
        f"{dim!r} differ. Bring them to one grid, or convert them apart. If they are tiles, add "
        "those that are missing."
    )


def overlap(dim: str, first: Part, second: Part) -> MetadataError:
    return MetadataError(
        f"The files {first.file!r} and {second.file!r} do not join: their labels along {dim!r} "
        "overlap or repeat. Leave one of them out, or trim it."
    )


def _labels(dim: str, parts: list[Part]) -> Labels:
    found = {part: part.labels[dim] for part in parts if dim in part.labels}
    found = values.unified(dim, found) if found else found
    return {
        part: (values.unpacked(each) if values.is_recoded(each) else each).values
        for part, each in found.items()
    }


def _order(ours: NDArray[Any], theirs: NDArray[Any]) -> NDArray[np.intp] | None:
    """Where each of our labels is among theirs, unless they differ in more than their order."""
    if ours.size != theirs.size:
        return None
    if matching.same(ours, theirs, 0).all():
        return np.arange(ours.size)
    found = matching.positions(theirs, ours, 0)  # labels that repeat cannot say what goes where
    return found if matching.is_order(found) else None


def _differing(labels: Labels) -> tuple[Part, Part] | None:
    """Two parts whose labels differ in more than their order."""
    first, *others = labels
    return next(((first, p) for p in others if _order(labels[first], labels[p]) is None), None)


def _likelihood(dim: str, labels: Labels) -> tuple[bool, int]:
    """Least for the dimension that files are likeliest to be split along on purpose."""
    is_time = dim == "time" or times.is_dated(next(iter(labels)).labels[dim])
    return not is_time, -len({str(each[:1]) for each in labels.values()})


def _rank_as_given(dim: str, sizes: dict[Part, dict[str, int]]) -> int:
    count = 0
    for part, each in sizes.items():
        part.ranks[dim] = count + np.arange(each.get(dim, 1))
        count += len(part.ranks[dim])
    return count


def _rank_by_labels(dim: str, labels: Labels, *, is_grid: bool) -> int:
    axis, found = _places(labels)
    if next((each[0] > each[-1] for each in found.values() if len(set(each)) > 1), False):
        found = {part: len(axis) - 1 - ranks for part, ranks in found.items()}
    for part, ranks in found.items():
        if (np.diff(ranks) < 0).any():
            order = ranks.argsort(kind="stable")
            part.order[dim], ranks = _indexer(order), ranks[order]
        if (gaps := np.flatnonzero(np.diff(ranks) > 1)).size:
            other = next(other for other in found if ranks[gaps[0]] + 1 in found[other])
            raise (grids_differ if is_grid else overlap)(dim, part, other)
        part.ranks[dim] = ranks
    return len(axis)


def _places(labels: Labels) -> tuple[NDArray[Any], Labels]:
    """All the labels, sorted, and the place of each part's among them."""
    axis, places = np.unique(np.concatenate(list(labels.values())), return_inverse=True)
    ends = np.cumsum([len(each) for each in labels.values()])
    return axis, dict(zip(labels, np.split(places, ends[:-1]), strict=True))


def _indexer(order: NDArray[Any]) -> Any:
    """A flip is a slice, which keeps Dask's blocks whole."""
    return slice(None, None, -1) if (np.diff(order) == -1).all() else order


def _check_repeats(dim: str, labels: Labels) -> None:
    owners: dict[int, Part] = {}
    for part, places in _places(labels)[1].items() if labels else ():
        for place in places.tolist():
            if owners.setdefault(place, part) is not part:
                raise overlap(dim, owners[place], part)


def _check_lengths(dim: str, lengths: dict[Part, int]) -> None:
    first, *others = lengths
    for part in others:
        if lengths[part] != lengths[first]:
            raise MetadataError(
                f"The dimension {dim!r} has length {lengths[first]} in {first.file!r}, but "
                f"{lengths[part]} in {part.file!r}. To join along it, name it with --concat-dim. "
                "Otherwise convert the files apart."
            )
