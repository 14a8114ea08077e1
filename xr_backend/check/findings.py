"""One thing that a check found, and where."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from xr_backend.catalog.zarr.consolidated import MAY_BE_STALE
from xr_backend.errors import XrBackendError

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


def finding_of(error: XrBackendError, variable: str, region: Region | None = None) -> Finding:
    reason = " ".join(str(part) for part in error.args if part != MAY_BE_STALE)
    return Finding(variable, error.key or variable, region, reason)


def in_order(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    def place(finding: Finding) -> tuple[str, list[int], str]:
        return finding.variable, [along.start for along in finding.region or ()], finding.key

    return tuple(sorted(findings, key=place))
