"""`xr-backend convert`: from NetCDF files or a Zarr store to a sharded store."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Mapping
from typing import Any

from dask.callbacks import Callback

from xr_backend.api.progress import progress
from xr_backend.cli.arguments import check_options, json_object
from xr_backend.cli.terminal import console, text
from xr_backend.stores.redact import public_url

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
    add("--overwrite", action="store_true", help="replace TARGET if it is a Zarr store")
    for side in ("source", "target"):
        add(
            f"--{side}-options",
            type=json_object,
            metavar="JSON",
            help=f"the {side}'s storage_options",
        )


def run(args: argparse.Namespace) -> int:
    from xr_backend.api.writing import to_zarr
    from xr_backend.write.convert.conversion import Conversion

    for source in args.sources:
        check_options(source, args.source_options, "--source-options")
    check_options(args.target, args.target_options, "--target-options")
    conversion = Conversion(args.chunks, args.shards, args.codec)
    with conversion.opened(args.sources, args.target, args.source_options) as (tree, encoding):
        with progress("Converting") as show, _counting(show):
            mode: Any = "w" if args.overwrite else "w-"
            to_zarr(
                tree, args.target, mode=mode, encoding=encoding, storage_options=args.target_options
            )
        count = sum(map(len, encoding.values()))
    console().print(text(f"Wrote {count} arrays to {public_url(args.target)}"), soft_wrap=True)
    return 0


def _counting(show: Callable[[int, int], None]) -> Callback:
    def after_task(key: Any, result: Any, graph: Any, state: Mapping[str, Any], _: Any) -> None:
        done = len(state["finished"])
        show(done, done + sum(len(state[name]) for name in ("ready", "waiting", "running")))

    return Callback(posttask=after_task)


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
