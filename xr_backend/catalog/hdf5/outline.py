"""Walking a file's links, without leaving the file."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass, field

import h5py
from h5py import h5, h5l, h5o, h5t

from xr_backend.catalog.hdf5.library import FAILURES, translated
from xr_backend.catalog.netcdf.attributes import decoded
from xr_backend.errors import UnsupportedError, XrBackendError
from xr_backend.runtime.options import Options

_MOST_HOPS = 16  # through soft links, as in HDF5
_MEMBER_BYTES = 1024  # what a member counts for: links can make millions of paths in a small file
_HIDING_A_DIMENSION = "_nc4_non_coord_"  # starts a variable that has its name, but not its values


@dataclass(eq=False)
class Member:
    """A dataset."""

    path: str
    link: bytes  # the path that HDF5 knows
    dataset: h5py.Dataset
    is_linked: bool  # whether it is in another file


@dataclass(eq=False)
class Outline:
    """A group."""

    path: str
    link: bytes
    group: h5py.Group
    is_linked: bool
    members: list[Member] = field(default_factory=list)
    groups: list[Outline] = field(default_factory=list)
    types: dict[str, h5t.TypeID] = field(default_factory=dict)
    unreadable: dict[str, XrBackendError] = field(default_factory=dict)  # by path

    def walk(self) -> Iterator[Outline]:
        yield self
        for each in self.groups:
            yield from each.walk()


def not_followed(what: str) -> UnsupportedError:
    return UnsupportedError(
        f"{what}, which is not followed unless you ask. If you trust the file, which may name any "
        "that you can read, open it from a local disk with external_files=True."
    )


def _names(group: h5py.Group) -> list[bytes]:
    """By their age, if that is known. HDF5 1.14 crashes if a read fails while it sorts them."""
    found: list[tuple[int, bytes]] = []

    def add(name: bytes, info: h5l.LinkInfo) -> None:
        found.append((info.corder if info.corder_valid else 0, name))

    group.id.links.iterate(add, info=True, order=h5.ITER_NATIVE)
    return [name for _, name in sorted(found)]


class Walker:
    def __init__(self, root: h5py.Group, options: Options) -> None:
        self._root, self._options, self._count = root, options, 0
        self.has_skipped = False  # any group

    def outline(self, towards: str | None = None) -> Outline:
        """All groups, or only those on the way to a path."""
        top = Outline("", b"", self._root, is_linked=False)
        self._fill(top, towards, [self._root])
        return top

    def _fill(self, outline: Outline, towards: str | None, above: list[h5py.Group]) -> None:
        limits = self._options.limits
        limits.check("json_depth", len(above), "The nesting of groups")
        for stored in _names(outline.group):
            self._count += _MEMBER_BYTES
            limits.check("metadata_bytes", self._count, "The size of the list of members")
            path = posixpath.join(outline.path, decoded(stored).removeprefix(_HIDING_A_DIMENSION))
            try:
                found, is_linked = self._follow(outline.group, stored)
            except FAILURES as error:
                outline.unreadable[path] = translated(error)
                continue
            place = path, outline.link + b"/" + stored, found, is_linked or outline.is_linked
            if isinstance(found, h5py.Dataset):
                outline.members.append(Member(*place))
            elif isinstance(found, h5py.Datatype):
                outline.types[decoded(stored)] = found.id
            elif found is None or found in above:  # a link to nothing, or a loop
                continue
            elif towards is None or f"{towards}/".startswith(f"{path}/"):
                outline.groups.append(below := Outline(*place))
                self._fill(below, towards, [*above, found])
            else:
                self.has_skipped = True

    def _follow(self, group: h5py.Group, name: bytes) -> tuple[h5py.HLObject | None, bool]:
        """One link at a time, since a soft link's path may pass through one to another file."""
        found, ahead, hops, is_linked = group, [name], 0, False
        while ahead:
            if (step := ahead.pop()) in (b"", b"."):
                continue
            if hops and not (isinstance(found, h5py.Group) and found.id.links.exists(step)):
                return None, False
            kind = found.id.links.get_info(step).type
            if kind == h5l.TYPE_SOFT and not is_linked:
                if (hops := hops + 1) > _MOST_HOPS:
                    return None, False
                target = found.id.links.get_val(step)
                found = found.file["/"] if target.startswith(b"/") else found
                ahead += reversed(target.split(b"/"))
                continue
            if kind not in (h5l.TYPE_HARD, h5l.TYPE_SOFT):
                self._check_link(found, step)
                is_linked = True
            found = found[step]
        return found, is_linked

    def _check_link(self, group: h5py.Group, name: bytes) -> None:
        other = decoded(group.id.links.get_val(name)[0])
        if not self._options.external_files:
            raise not_followed(f"It is a link to the file {other!r}")
        if not h5o.exists_by_name(group.id, name):
            raise UnsupportedError(f"It is a link to {other!r}, but not to anything there.")
