"""One group of one file, made ready to be joined with the same group of the others."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray
from xarray import Variable

from xr_backend.compat.xarray_conventions import decode_cf_variable
from xr_backend.engine.members import bounds_names
from xr_backend.errors import MetadataError
from xr_backend.write.convert.opening import SourceFile
from xr_backend.write.convert.times import is_dated
from xr_backend.write.encode.cf import timing


@dataclass(eq=False)
class Part:
    file: str
    variables: dict[str, Variable]
    attrs: dict[str, Any]
    # By dimension:
    labels: dict[str, Variable] = field(default_factory=dict)  # its own, or a parent's
    ranks: dict[str, NDArray[Any]] = field(default_factory=dict)  # its places on a joined axis
    order: dict[str, Any] = field(default_factory=dict)  # the indexer that aligns it

    @property
    def sizes(self) -> dict[str, int]:
        return {str(dim): n for each in self.variables.values() for dim, n in each.sizes.items()}


def parts_by_group(files: Sequence[SourceFile], concat_dim: str | None) -> dict[str, list[Part]]:
    """For each group, parents first, a part for each file."""
    for file in files:
        if odd := sorted(file.groups.keys() ^ files[0].groups.keys()):
            raise MetadataError(
                f"The group {odd[0]!r} is in only one of {files[0].name!r} and {file.name!r}. "
                "Convert each by itself."
            )
    groups: dict[str, list[Part]] = {}
    for path in files[0].groups:
        groups[path] = parts = [_part(file, path) for file in files]
        _spell_out_characters(parts, concat_dim)
        for part in parts:
            _lend_units(part)
            if concat_dim in part.variables and not part.variables[concat_dim].ndim:
                part.variables[concat_dim] = part.variables[concat_dim].set_dims([concat_dim])
        _find_labels(parts, None if path == "/" else groups[posixpath.dirname(path)])
    return groups


def _part(file: SourceFile, path: str) -> Part:
    group = file.groups[path]
    variables = {str(name): each.to_base_variable() for name, each in group.variables.items()}
    return Part(file.name, variables, dict(group.attrs))


def _spell_out_characters(parts: list[Part], concat_dim: str | None) -> None:
    """A table of characters becomes strings if it holds labels, or differs in width."""
    tables: dict[str, list[Part]] = {}
    for part in parts:
        for name, variable in part.variables.items():
            if variable.ndim and variable.dims[-1] != concat_dim and _is_table(variable, part):
                tables.setdefault(name, []).append(part)
    for name, holders in tables.items():
        found = [part.variables[name] for part in holders]
        widths = {(each.dims[-1], each.shape[-1]) for each in found}
        is_mixed = len(holders) < sum(name in part.variables for part in parts)
        if len(widths) > 1 or is_mixed or name in (concat_dim, found[0].dims[0]):
            for part, variable in zip(holders, found, strict=True):
                part.variables[name] = decode_cf_variable(
                    name, variable, mask_and_scale=False, decode_times=False
                )


def _is_table(variable: Variable, part: Part) -> bool:
    """As xarray decides: only characters have its last dimension."""
    if variable.dtype != "S1" or (dim := variable.dims[-1]) in part.variables:
        return False
    users = [each for each in part.variables.values() if dim in each.dims]
    return all(each.dtype.kind == "S" and each.dims[-1] == dim for each in users)


def _lend_units(part: Part) -> None:
    """CF has bounds in the units of their times, whether they say so or not."""
    for variable in filter(is_dated, part.variables.values()):
        for name in bounds_names([variable.attrs]) & part.variables.keys():
            part.variables[name].attrs = timing(variable.attrs) | part.variables[name].attrs


def _find_labels(parts: list[Part], parents: list[Part] | None) -> None:
    for n, part in enumerate(parts):
        sizes, inherited = part.sizes, parents[n].labels if parents else {}
        # An overview has its parent's names for dimensions of other lengths.
        part.labels = {d: v for d, v in inherited.items() if sizes.get(d, v.size) == v.size}
        part.labels |= {name: v for name, v in part.variables.items() if v.dims == (name,)}
