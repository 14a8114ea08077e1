"""What a check found, and where."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from xr_backend.catalog.zarr.consolidated import MAY_BE_STALE
from xr_backend.errors import LimitError, UnsupportedError, XrBackendError

Region = tuple[slice, ...]


@dataclass(frozen=True, slots=True)
class Finding:
    """One thing that `verify` found to be damaged, unsupported or missing.

    Attributes
    ----------
    variable : str
        The path of the array or group in the store.
    key : str
        The key of the chunk, shard or metadata in the store.
    region : tuple of slice, or None
        The values that it affects, as an index of the array. None for metadata.
    reason : str
        What is wrong.

    Examples
    --------
    >>> import xr_backend as xb
    >>> a = xb.create_array("half.zarr", "t", shape=8, dtype="f4", chunks=4)
    >>> a[:4] = 1
    >>> (finding,) = xb.verify("half.zarr").missing
    >>> finding.variable, finding.key, finding.region
    ('t', 't/c/1', (slice(4, 8, None),))
    """

    variable: str
    key: str
    region: Region | None
    reason: str


class Unsupported(Finding):
    """What could not be checked, and may well be sound."""

    __slots__ = ()


@dataclass(frozen=True)
class Report:
    """What `verify` found. Each Finding has a `variable`, a `key`, a `region` and a `reason`.

    Attributes
    ----------
    arrays : int
        The number of arrays.
    objects : int
        The number of shards that were looked for. For an array without shards, its chunks count.
    damaged : tuple of Finding
        What could not be read or decoded, and consolidated metadata that is out of date.
    unsupported : tuple of Finding
        What could not be checked. It needs a codec, a feature or a package, or exceeds a limit.
    missing : tuple of Finding
        Absent chunks. They are not damage, since writers may leave out chunks that are all fill.
    warnings : tuple of str
        Absent chunks that would pass for data, folders without metadata, and dimensions whose
        lengths disagree.
    without_checksums : tuple of str
        The arrays in which changed bytes may pass for values.

    Examples
    --------
    >>> import xr_backend as xb
    >>> report = xb.verify("era.zarr")
    >>> report.ok, report.damaged
    (True, ())
    """

    arrays: int
    objects: int
    damaged: tuple[Finding, ...]
    unsupported: tuple[Finding, ...]
    missing: tuple[Finding, ...]
    warnings: tuple[str, ...]
    without_checksums: tuple[str, ...]

    @property
    def ok(self) -> bool:
        """Whether everything was checked, and nothing is damaged."""
        return not (self.damaged or self.unsupported)

    def __bool__(self) -> bool:
        """The same as `ok`."""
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
