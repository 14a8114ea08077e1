"""What computing a lazy object would read."""

from __future__ import annotations

import html
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from dask.base import is_dask_collection
from dask.utils import format_bytes
from xarray import DataArray, Dataset, DataTree, Variable

from xr_backend.compat.xarray_indexing import innermost
from xr_backend.compat.xarray_variables import data_of
from xr_backend.engine.lazy import LazyArray
from xr_backend.graph.survey import FAR, Survey
from xr_backend.indexing.keys import outer_selection
from xr_backend.indexing.selection import Selection
from xr_backend.memory.cuda import is_on_device
from xr_backend.read.cuda.choice import Choice, choose
from xr_backend.read.source import Source


@dataclass(frozen=True)
class Explanation:
    """What a computation would read, as `explain` gives it. Print it to see a table.

    Sizes are in the stored type, before any unpacking. Absent chunks count as present.

    Attributes
    ----------
    tasks : int
        The Dask tasks, before Dask fuses any. 0 without Dask.
    shards : int
        The shards that are read. For an array without shards, its chunks.
    chunks : int
        The chunks that are decoded. One that two tasks decode counts twice.
    bytes_decoded : int
        The size of all that is decoded.
    bytes_wanted : int
        The size of the values that the result depends on.
    advice : tuple of str
        What to change if far more is read than is wanted. Unless `decompress` is "host", also
        where each variable is decompressed.

    Examples
    --------
    >>> import xr_backend as xb
    >>> cost = xb.explain(xb.open_zarr("era.zarr").t2m[:, 0, 0])
    >>> cost.bytes_decoded > cost.bytes_wanted
    True
    """

    tasks: int
    shards: int
    chunks: int
    bytes_decoded: int
    bytes_wanted: int
    advice: tuple[str, ...] = ()

    def __repr__(self) -> str:
        table = (f"{name:<8}{value:>12}" for name, value in self._rows())
        return "\n".join([*table, *self.advice])

    def _repr_html_(self) -> str:
        rows = "".join(f"<tr><th>{name}</th><td>{value}</td></tr>" for name, value in self._rows())
        advice = "".join(f"<p>{html.escape(line)}</p>" for line in self.advice)
        return f"<table>{rows}</table>{advice}"

    def _rows(self) -> list[tuple[str, str]]:
        return [
            ("tasks", f"{self.tasks:,}"),
            ("shards", f"{self.shards:,}"),
            ("chunks", f"{self.chunks:,}"),
            ("decoded", format_bytes(self.bytes_decoded)),
            ("wanted", format_bytes(self.bytes_wanted)),
        ]


def explain(obj: Any) -> Explanation:
    """Tell what computing a lazy result would read, without reading any chunk.

    Parameters
    ----------
    obj : Dataset, DataArray, DataTree, Variable or Dask collection
        The result. Only variables that xr_backend opened are counted.

    Returns
    -------
    Explanation
        With `tasks`, `shards`, `chunks`, `bytes_decoded`, `bytes_wanted` and `advice`. Print it to
        see a table.

    See Also
    --------
    counters : Counts what was in fact read.

    Examples
    --------
    >>> import xr_backend as xb
    >>> celsius = xb.open_zarr("era.zarr").t2m - 273.15
    >>> xb.explain(celsius.isel(time=0, lat=0, lon=0)).chunks
    1
    """
    survey, collections = Survey(), []
    for data in _arrays(obj):
        if (found := _locate(data, ...)) is not None:
            survey.add_selection(*found)
        elif is_dask_collection(data):
            collections.append(data)
    survey.add_collections(collections, _locate)
    uses = survey.uses.values()
    return Explanation(
        tasks=survey.tasks,
        shards=sum(len(use.shards) for use in uses),
        chunks=sum(use.chunks for use in uses),
        bytes_decoded=sum(use.decoded * use.itemsize for use in uses),
        bytes_wanted=sum(min(use.wanted, use.decoded) * use.itemsize for use in uses),
        advice=tuple(dict.fromkeys([*_advice(survey), *_decompression(survey)])),
    )


def _locate(data: Any, key: Any) -> tuple[Source, Selection] | None:
    """What `data[key]` reads. Through a wrapper that changes the shape, that is taken to be all."""
    inner = innermost(data)
    if not isinstance(inner, LazyArray):
        return None
    key = key if inner.shape == data.shape else ...
    return inner.source, inner.selection.then(outer_selection(inner.shape, key))


def _arrays(obj: Any) -> Iterator[Any]:
    if isinstance(obj, DataTree):
        for node in obj.subtree:
            yield from _arrays(node.to_dataset(inherit=False))
    elif isinstance(obj, Dataset):
        yield from map(data_of, obj.variables.values())
    elif isinstance(obj, DataArray):
        yield data_of(obj.variable)
        yield from map(data_of, obj.coords.variables.values())
    elif isinstance(obj, Variable):
        yield data_of(obj)
    elif is_dask_collection(obj):
        yield obj
    else:
        raise TypeError(f"explain takes an xarray or Dask object, not {type(obj).__name__}.")


def _advice(survey: Survey) -> Iterator[str]:
    for use in survey.uses.values():
        array = use.source.array
        if use.stopped_by:
            steps = " and ".join(map(repr, sorted(use.stopped_by)))
            yield (
                f"{array.path!r}: a selection does not pass {steps}, so whole blocks are read. "
                "Select before that step."
            )
        elif use.by_xarray and use.selected >= FAR * use.wanted > 0:
            yield (
                f"{array.path!r}: {use.selected / use.wanted:,.0f} times as much is read as is "
                "used. Open with chunks={}, or select before any arithmetic."
            )
        elif use.decoded >= FAR * use.wanted > 0 and array.meta.blocks == array.meta.shards:
            yield (
                f"{array.path!r}: its chunks of {array.meta.encoding['chunks']} hold "
                f"{use.decoded / use.wanted:,.0f} times what is selected. If this selection is "
                "typical, store chunks that are shaped more like it (xr-backend convert --chunks)."
            )


def _decompression(survey: Survey) -> Iterator[str]:
    """Unless it is the default. Where some variables go to a GPU, the others need no word."""
    sources = [use.source for use in survey.uses.values()]
    sources = [source for source in sources if source.array.options.decompress != "host"]
    moving = [each for each in sources if is_on_device(each.prototype.empty((0,), each.dtype))]
    for source in moving or sources:
        choice = choose(source) if moving else Choice("its blocks do not live on a GPU")
        where = "device" if choice.framing else "host"
        yield f"{source.array.path!r} is decompressed on the {where}, since {choice.reason}."
