"""`xr-backend info`: a store's groups and variables, from its metadata alone."""

from __future__ import annotations

import argparse
import json
import math
from collections.abc import Iterator
from typing import Any

from dask.utils import format_bytes
from rich.console import Group
from rich.tree import Tree

from xr_backend.catalog.formats import find_node
from xr_backend.catalog.netcdf.metadata import FileMeta
from xr_backend.catalog.nodes import ArrayNode, GroupNode, walk
from xr_backend.catalog.zarr import spelling
from xr_backend.catalog.zarr.documents import Json
from xr_backend.catalog.zarr.hierarchy import ZarrNode
from xr_backend.cli.arguments import add_store_arguments
from xr_backend.cli.info_advice import advice
from xr_backend.cli.terminal import console, text
from xr_backend.codecs.chain import Chain
from xr_backend.codecs.sharding import WholeShard
from xr_backend.errors import XrBackendError
from xr_backend.kernels import native
from xr_backend.runtime.options import Options
from xr_backend.stores.resolve import check_storage_options, open_store


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_store_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print JSON, for programs")


def run(args: argparse.Namespace) -> int:
    check_storage_options(args.store, args.storage_options, "--storage-options")
    options = Options.resolve()
    store = open_store(args.store, options, args.storage_options)
    top = find_node(store, args.group, options, deep=True)
    nodes = list(walk(top))
    zarr_format = top.zarr_format if isinstance(top, ZarrNode) else None
    report: Json = {
        "store": store.name,
        "format": top.format,
        "zarr_format": zarr_format,
        "consolidated": top.consolidated,
        "kernels": native.describe(options),
        "groups": [f"/{node.path}" for node in nodes if isinstance(node, GroupNode)],
        "variables": [_variable(node) for node in nodes if isinstance(node, ArrayNode)],
        "advice": [],
    }
    if zarr_format and not top.consolidated and store.consolidates and len(nodes) > 10:
        report["advice"].append(
            f"Opening reads the metadata of {len(nodes):,} members one by one. Consolidate it, "
            "or open with variables=."
        )
    if args.json:
        print(json.dumps(report, indent=2))
    else:
        _show(report)
    return 0


def _variable(node: ArrayNode) -> Json:
    """One that cannot be read has only its path and the `error`."""
    try:
        meta = node.meta
        encoding = meta.encoding
    except XrBackendError as error:
        return {"path": f"/{node.path}", "error": " ".join(map(str, error.args))}
    found = {
        "path": f"/{node.path}",
        "dims": meta.dims,
        "shape": meta.shape,
        "dtype": str(meta.dtype),
        "chunks": encoding["chunks"],
        "shards": encoding["shards"],
        "codecs": list(_codecs(meta.chain)),
        "bytes": math.prod(meta.shape) * meta.dtype.itemsize,
        "objects": math.prod(meta.grid_shape),
        "advice": list(advice(node.name, meta)),
    }
    if isinstance(meta, FileMeta):
        found |= {"chunks": meta.storage.get("chunksizes"), "objects": 1}
        found |= {"codecs": []} if meta.layout.by_library else {}
    return found


def _codecs(chain: Chain) -> Iterator[Json]:
    """In the order that they encode."""
    for codec in chain.steps:
        if isinstance(codec, WholeShard):
            yield from _codecs(codec.chain)
            yield {"name": codec.name, "configuration": {"chunk_shape": list(codec.chunk_shape)}}
        else:
            configuration = spelling.as_v2(codec) or {}
            configuration.pop("id", None)
            yield {"name": codec.name, "configuration": configuration}


def _show(report: Json) -> None:
    kind = report["format"] + ", consolidated" * report["consolidated"]
    title = text(report["store"], "bold") + text(f"  {kind}", "dim")
    root = Tree(Group(title, *(text(line, "yellow") for line in report["advice"])))
    branches = dict.fromkeys(report["groups"][:1], root)

    def add(path: str, label: Any) -> Tree:
        return branches.get(path.rpartition("/")[0], root).add(label)

    for path in report["groups"][1:]:
        branches[path] = add(path, text(path.rpartition("/")[2] + "/", "bold blue"))
    for variable in report["variables"]:
        add(variable["path"], _label(variable))
    console().print(root)
    console().print(text(f"Kernels: {report['kernels']}", "dim"))


def _label(variable: Json) -> Group:
    name = text(variable["path"].rpartition("/")[2] or "/", "bold")
    if "error" in variable:
        return Group(name, text(f"Cannot be read: {variable['error']}", "red"))
    sizes = zip(variable["dims"] or [None] * len(variable["shape"]), variable["shape"], strict=True)
    shape = ", ".join(f"{dim}: {size}" if dim else str(size) for dim, size in sizes)
    grids = (f"{key} {_sizes(variable[key])}" for key in ("chunks", "shards") if variable[key])
    objects = f"{variable['objects']:,} object" + "s" * (variable["objects"] != 1)
    return Group(
        name + text(f"  {variable['dtype']} ({shape})  {format_bytes(variable['bytes'])}"),
        text("  " + ", ".join([*grids, objects]), "dim"),
        text("  " + (" > ".join(map(_spelled, variable["codecs"])) or "read by HDF5"), "dim"),
        *(text(line, "yellow") for line in variable["advice"]),
    )


def _sizes(sizes: tuple[Any, ...]) -> str:
    spelled = (str(n) if isinstance(n, int) else f"{min(n)} to {max(n)}" for n in sizes if n != ())
    return f"({', '.join(spelled)})"


def _spelled(codec: Json) -> str:
    settings = ", ".join(f"{key}={value}" for key, value in codec["configuration"].items())
    return f"{codec['name']}({settings})" if settings else codec["name"]
