"""From the sources that the user names to groups that are ready to save."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from xarray import IndexVariable, Variable

from xr_backend.errors import NotFoundError
from xr_backend.write.convert import joining, opening, times
from xr_backend.write.convert.notes import Notes
from xr_backend.write.encode import cf
from xr_backend.write.plan.groups import Groups


@dataclass(frozen=True)
class Conversion:
    chunks: Mapping[str, int]
    shards: Mapping[str, int]
    compressors: list[Any] | None
    concat_dim: str | None = None

    @contextmanager
    def opened(
        self, sources: Sequence[str], target: str, storage_options: dict[str, Any] | None
    ) -> Iterator[Groups]:
        """The lazy groups to save, parents first, and the encoding of each."""
        paths, notes = opening.paths_of(sources, target), Notes()
        joins = len(paths) > 1 or self.concat_dim is not None
        with warnings.catch_warnings(), ExitStack() as stack:
            warnings.filterwarnings("ignore", opening.REPEATED_DIMS)
            stack.enter_context(opening.small_caches())
            files = [
                stack.enter_context(opening.opened(path, storage_options, notes, chunked=joins))
                for path in paths
            ]
            groups = joining.join(files, self.concat_dim, notes) if joins else files[0].groups
            groups = {path: times.in_seconds(group) for path, group in groups.items()}
            dims = {str(dim) for group in groups.values() for dim in group.dims}
            if unknown := sorted({*self.chunks, *self.shards} - dims):
                raise NotFoundError(
                    f"There is no dimension {unknown[0]!r}. Use one of {sorted(dims)}."
                )
            notes.warn()
            yield {
                path.strip("/"): (group, {n: self._encoding(v) for n, v in group.variables.items()})
                for path, group in groups.items()
            }

    def _encoding(self, variable: Variable) -> dict[str, Any]:
        encoding = {key: value for key, value in variable.encoding.items() if key in cf.KEYS}
        encoding.setdefault("_FillValue", None)  # none is added
        if self.compressors is not None:
            encoding["compressors"] = self.compressors
        return encoding if isinstance(variable, IndexVariable) else encoding | self._sizes(variable)

    def _sizes(self, variable: Variable) -> dict[str, Any]:
        sizes: dict[str, Any] = {
            key: tuple(flag.get(str(dim), -1) for dim in variable.dims)
            for key, flag in {"chunks": self.chunks, "shards": self.shards}.items()
            if flag.keys() & set(variable.dims)
        }
        if len(sizes) == 2:  # a whole dimension is whole chunks
            along = zip(sizes["chunks"], sizes["shards"], variable.shape, strict=True)
            pairs = [
                (c if c > 0 else s, s if s > 0 or c < 0 else c * max(1, -(-n // c)))
                for c, s, n in along
            ]
            sizes["chunks"], sizes["shards"] = zip(*pairs, strict=True)
        return {"chunks": "auto", "shards": "auto"} | sizes
