"""What a check found, and where."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from xr_backend.catalog.zarr.consolidated import MAY_BE_STALE
from xr_backend.errors import LimitError, UnsupportedError, XrBackendError

Region = tuple[slice, ...]


@dataclass(frozen=True, slots=True)
class Finding:
    variable: str
    """The path of the array or group in the store."""
    key: str
    """The stored object."""
    region: Region | None
    """The values that it affects, as an index of the array. None for metadata."""
    reason: str


class Unsupported(Finding):
    """What could not be checked, and may well be sound."""

    __slots__ = ()


@dataclass(frozen=True)
class Report:
    """Each finding has a `variable`, a `key`, a `region` of slices or None, and a `reason`."""

    arrays: int
    objects: int
    """The shards that were looked for; for an array without shards, its chunks."""
    damaged: tuple[Finding, ...]
    """What could not be read or decoded, and consolidated metadata that is stale."""
    unsupported: tuple[Finding, ...]
    """What could not be checked: it needs a codec, a feature or a package, or passes a limit."""
    missing: tuple[Finding, ...]
    """Absent chunks, which are legal: writers leave out those that are all fill."""
    warnings: tuple[str, ...]
    without_checksums: tuple[str, ...]
    """The arrays in which changed bytes may pass for values."""

    @property
    def ok(self) -> bool:
        """Whether all was checked, and nothing is damaged."""
        return not (self.damaged or self.unsupported)

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return (
            f"<Report ok={self.ok} arrays={self.arrays} objects={self.objects} "
            f"damaged={len(self.damaged)} unsupported={len(self.unsupported)} "
            f"missing={len(self.missing)} warnings={len(self.warnings)}>"
        )


def finding_of(error: XrBackendError, variable: str, region: Region | None = None) -> Finding:
    reason = " ".join(str(part) for part in error.args if part != MAY_BE_STALE)
    kind = Unsupported if isinstance(error, UnsupportedError | LimitError) else Finding
    return kind(variable, error.key or variable, region, reason)


def in_order(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    def place(finding: Finding) -> tuple[str, list[int], str]:
        return finding.variable, [along.start for along in finding.region or ()], finding.key

    return tuple(sorted(findings, key=place))
