"""`xr-backend convert`: from NetCDF files or a Zarr store to a sharded store."""

from __future__ import annotations

import argparse
from functools import partial
from typing import Any

from xr_backend.api.progress import can_show, progress_bar
from xr_backend.cli.arguments import json_object
from xr_backend.cli.terminal import console, text
from xr_backend.runtime.options import Options
from xr_backend.stores.redact import public_url
from xr_backend.stores.resolve import check_storage_options

_CODECS: dict[str, tuple[str, dict[str, Any]]] = {  # what each calls its level, and its defaults
    "zstd": ("level", {"level": 1}),
    "gzip": ("level", {"level": 1}),
    "blosc": ("clevel", {"cname": "zstd", "clevel": 3, "shuffle": "shuffle"}),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", nargs="+", metavar="SOURCE", help="a Zarr store, or NetCDF files or a pattern")
    add("target", metavar="TARGET", help="a folder or URL")
    sizes: dict[str, Any] = {"type": _sizes, "default": {}, "metavar": "DIM=N,..."}
    add("--chunks", **sizes, help="as in time=24,lat=90; -1, or no mention, is a whole dimension")
    add("--shards", **sizes, help="likewise; each must be a multiple of its chunk")
    add("--codec", type=_codec, help="zstd (the default), gzip, blosc or none; or as in zstd:9")
    add(
        "--concat-dim",
        metavar="DIM",
        help="join the sources in the order given, along this dimension, scalar or new name",
    )
    add("--memory", metavar="SIZE", help="the most that blocks may take at once, as in 2GB")
    add("--temp-store", metavar="PLACE", help="a folder or URL for rechunking's temporary store")
    add("--overwrite", action="store_true", help="replace TARGET if it is a Zarr store")
    for side in ("source", "target"):
        add(
            f"--{side}-options",
            type=json_object,
            metavar="JSON",
            help=f"the {side}'s storage_options",
        )


def run(args: argparse.Namespace) -> int:
    from xr_backend.write.convert.conversion import Conversion
    from xr_backend.write.request import WriteRequest
    from xr_backend.write.save import save

    for source in args.sources:
        check_storage_options(source, args.source_options, "--source-options")
    check_storage_options(args.target, args.target_options, "--target-options")
    options = Options.for_writing(memory=args.memory, temp_store=args.temp_store)
    request = WriteRequest("w" if args.overwrite else "w-", progress=can_show())
    conversion = Conversion(args.chunks, args.shards, args.codec, args.concat_dim)
    with conversion.opened(args.sources, args.target, args.source_options) as groups:
        bar = partial(progress_bar, "Converting")
        save(groups, args.target, "", request, options, args.target_options, bar)
        count = sum(len(dataset.variables) for dataset, _ in groups.values())
    console().print(text(f"Wrote {count} arrays to {public_url(args.target)}"), soft_wrap=True)
    return 0


def _sizes(value: str) -> dict[str, int]:
    try:
        sizes = {dim.strip(): int(n) for dim, n in (w.rsplit("=", 1) for w in value.split(","))}
    except ValueError:
        sizes = {}
    if not sizes or not all(n > 0 or n == -1 for n in sizes.values()):
        raise argparse.ArgumentTypeError(f"write it as in time=24,lat=90, not {value!r}")
    return sizes


def _codec(value: str) -> list[dict[str, Any]]:
    name, colon, level = value.partition(":")
    if value == "none":
        return []
    if name not in _CODECS or (colon and not level.removeprefix("-").isdecimal()):
        raise argparse.ArgumentTypeError(f"use none, or one of {list(_CODECS)} and any :LEVEL")
    key, config = _CODECS[name]
    return [{"name": name, "configuration": config | ({key: int(level)} if colon else {})}]
