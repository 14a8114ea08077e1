"""From an HDF5 file to nodes, which hold nothing of h5py's."""

from __future__ import annotations

import posixpath
import warnings
from collections import Counter
from dataclasses import replace

from h5py import h5t

from xr_backend.catalog.hdf5 import attributes, types
from xr_backend.catalog.hdf5.dimensions import Dimensions
from xr_backend.catalog.hdf5.library import FAILURES, is_on_disk, opened, translated
from xr_backend.catalog.hdf5.outline import Member, Outline, Walker
from xr_backend.catalog.hdf5.variables import Variable
from xr_backend.catalog.netcdf.file import File
from xr_backend.catalog.netcdf.metadata import FileMeta
from xr_backend.catalog.netcdf.nodes import FileArray, FileGroup
from xr_backend.errors import XrBackendError
from xr_backend.runtime.options import Options

_FORMAT = "NetCDF-4/HDF5"
_USER_TYPES = {h5t.ENUM: "Enum", h5t.COMPOUND: "Compound"}


def read_root(
    file: File, path: str, options: Options, *, deep: bool, auto_complex: bool
) -> FileGroup:
    """With the node at `path` and its variables, the groups on the way, and if `deep` all below."""
    path = "/".join(filter(None, path.split("/")))
    options = replace(options, external_files=options.external_files and is_on_disk(file))
    with opened(file, by_path=options.external_files) as root:
        walker = Walker(root, options)
        reading = _Reading(file, walker.outline(None if deep else path), options, auto_complex)
        if walker.has_skipped and reading.dimensions.depend_on_other_groups():
            reading = _Reading(file, Walker(root, options).outline(), options, auto_complex)
        group = reading.group(reading.top, path, deep)
    for name in reading.left_out:
        warnings.warn(
            f"The dataset {name!r} of {file.store.name!r} is left out, since NetCDF has no type or "
            "shape like its own. Read it with h5py.",
            UserWarning,
            stacklevel=1,
        )
    return group


class _Reading:
    def __init__(self, file: File, top: Outline, options: Options, auto_complex: bool) -> None:
        self._file, self.top, self._options = file, top, options
        self.left_out: list[str] = []
        self._types: dict[Member, types.Type] = {}
        self._unusable: dict[Outline, list[str]] = {}
        self._user_types: list[tuple[h5t.TypeID, str]] = []
        self._unnamed: Counter[int] = Counter()
        for outline in top.walk():
            self._user_types += [(each, name) for name, each in outline.types.items()]
            for member in outline.members:
                self._note_type(member, auto_complex)
            self._unusable[outline] = [m.path for m in outline.members if m not in self._types]
            outline.members = [member for member in outline.members if member in self._types]
        self.dimensions = Dimensions(top)

    def group(self, outline: Outline, wanted: str, deep: bool) -> FileGroup:
        def is_wanted(path: str) -> bool:
            below = deep and f"{path}/".startswith(f"{wanted}/".lstrip("/"))
            return below or path == wanted

        is_whole, known = is_wanted(outline.path), [each for each, _ in self._user_types]
        attrs = attributes.visible(outline.group, known) if is_whole else {}
        unlimited = {dim.name for dim in self.dimensions.of_group[outline] if dim.is_unlimited}
        group = FileGroup(_FORMAT, outline.path, attrs, unlimited)
        found: dict[str, FileMeta | XrBackendError] = {
            member.path: self._meta(member, known)
            for member in outline.members
            if member in self.dimensions.of_variable and (is_whole or member.path == wanted)
        }
        for path, meta in (found | outline.unreadable).items():
            group.members[posixpath.basename(path)] = FileArray(_FORMAT, path, meta)
        for below in outline.groups:
            if is_wanted(below.path) or f"{wanted}/".startswith(f"{below.path}/"):
                group.members[posixpath.basename(below.path)] = self.group(below, wanted, deep)
        self.left_out += [path for path in self._unusable[outline] if is_whole or path == wanted]
        return group

    def _note_type(self, member: Member, auto_complex: bool) -> None:
        stored = member.dataset.id.get_type()
        type = types.type_of(stored, auto_complex=auto_complex)
        if type is not None and member.dataset.shape is not None:
            self._types[member] = type
            if (kind := stored.get_class()) in _USER_TYPES and self._name_of(stored) is None:
                self._unnamed[kind] += 1
                name = f"_Anonymous{_USER_TYPES[kind]}{self._unnamed[kind]}"
                self._user_types.append((stored, name))

    def _name_of(self, stored: h5t.TypeID) -> str | None:
        return next((name for each, name in self._user_types if each.equal(stored)), None)

    def _meta(self, member: Member, known: list[h5t.TypeID]) -> FileMeta | XrBackendError:
        try:
            stored, type = member.dataset.id.get_type(), self._types[member]
            dims = self.dimensions.of_variable[member]
            attrs = attributes.visible(member.dataset, known)
            variable = Variable(self._file, member, type, dims, attrs, self._options)
            return variable.meta(types.reported(stored, type, self._name_of(stored)))
        except FAILURES as error:
            return translated(error)
