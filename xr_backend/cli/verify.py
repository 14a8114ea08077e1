"""`xr-backend verify`: decode everything, and exit with 1 unless all of it is sound."""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from rich.text import Text

from xr_backend.api.verification import verify
from xr_backend.check.findings import Finding, Report
from xr_backend.cli.arguments import add_store_arguments
from xr_backend.cli.terminal import console, text
from xr_backend.stores.resolve import check_storage_options

_SHOWN = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_store_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print JSON, with every finding")


def run(args: argparse.Namespace) -> int:
    check_storage_options(args.store, args.storage_options, "--storage-options")
    report = verify(args.store, args.group, storage_options=args.storage_options)
    if args.json:
        print(json.dumps(_document(report), indent=2))
    else:
        screen = console()
        for line in _lines(report):
            screen.print(line, soft_wrap=True)
    return 0 if report.ok else 1


def _document(report: Report) -> dict[str, Any]:
    return {
        "ok": report.ok,
        "arrays": report.arrays,
        "objects": report.objects,
        "damaged": list(map(_entry, report.damaged)),
        "unsupported": list(map(_entry, report.unsupported)),
        "missing": list(map(_entry, report.missing)),
        "warnings": report.warnings,
        "without_checksums": report.without_checksums,
    }


def _entry(finding: Finding) -> dict[str, Any]:
    region = finding.region and [[along.start, along.stop] for along in finding.region]
    return {
        "variable": finding.variable,
        "key": finding.key,
        "region": region,
        "reason": finding.reason,
    }


def _lines(report: Report) -> Iterator[Text]:
    yield from _listing("damaged", "bold red", report.damaged)
    yield from _listing("unsupported", "bold yellow", report.unsupported)
    yield from _listing("missing", "yellow", report.missing)
    for warning in report.warnings:
        yield text("warning: ", "yellow") + text(warning)
    if unguarded := report.without_checksums:
        names = ", ".join(map(repr, unguarded[:_SHOWN])) + ", ..." * (len(unguarded) > _SHOWN)
        yield text(f"note: Changed bytes can go unseen where there are no checksums: {names}")
    verdict = text("OK", "bold green") if report.ok else text("INCOMPLETE", "bold yellow")
    unsupported = f"{len(report.unsupported):,} unsupported, " if report.unsupported else ""
    yield (text("DAMAGED", "bold red") if report.damaged else verdict) + text(
        f": {len(report.damaged):,} damaged, {unsupported}{len(report.missing):,} missing "
        f"(arrays: {report.arrays:,}, stored objects: {report.objects:,})"
    )


def _listing(kind: str, style: str, findings: Sequence[Finding]) -> Iterator[Text]:
    for variable, found in groupby(findings, lambda finding: finding.variable):
        some = list(found)
        for finding in some[:_SHOWN]:
            spans = ", ".join(f"{along.start}:{along.stop}" for along in finding.region or ())
            place = (variable or "/") + (f"[{spans}]" if spans else "")
            place += f" in {finding.key}" if finding.key else ""
            yield text(f"{kind}: ", style) + text(f"{place}: {finding.reason}")
        if len(some) > _SHOWN:
            rest = f"{len(some) - _SHOWN:,} more in {variable or '/'}, which --json lists."
            yield text(f"{kind}: ", style) + text(rest)
