"""Steps that take no longer at the end of a long graph than at its start.

Dask copies the list of all earlier layers at each step, so that a loop takes quadratic time.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from dask.array.core import Array
from dask.highlevelgraph import HighLevelGraph

from xr_backend.compat.dask_arrays import recast

_LONG = 64  # layers


def on_tops(call: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    """`call(*arguments)`, with just the last layer standing in for any long graph."""
    given, earlier = list(arguments), {}
    for n, each in enumerate(arguments):
        if isinstance(each, Array) and (top := _top(each.dask, each.name)) is not None:
            given[n], earlier[each.name] = recast(each, type(each)), each.dask
            given[n].dask = HighLevelGraph({each.name: top}, {each.name: set()})
    result = call(*given)
    if not earlier or not isinstance(result, Array):
        return result
    for each, stand_in in zip(arguments, given, strict=True):
        if result is stand_in:
            return each
    graph, result = result.dask, recast(result, Array)
    layers = {name: layer for name, layer in graph.layers.items() if name not in earlier}
    own = HighLevelGraph(layers, {name: graph.dependencies[name] for name in layers})
    result.dask = LinkedGraph(own, [v for k, v in earlier.items() if k in graph.layers])
    return result


def last_layer(array: Array) -> Any:
    top = _top(array.dask, array.name)
    return array.dask.layers.get(array.name) if top is None else top


def _top(graph: HighLevelGraph, name: str) -> Any:
    """The layer of this name, if the graph is long."""
    if isinstance(graph, LinkedGraph) and name in (own := graph.links[0].layers):
        return own[name]
    return graph.layers.get(name) if len(graph.layers) > _LONG else None


class LinkedGraph(HighLevelGraph):
    """Its own layers, over earlier graphs. It is put together only when
    it is looked at, and then lets go of those."""

    def __init__(self, own: HighLevelGraph, earlier: Sequence[HighLevelGraph]) -> None:
        self.links, self.key_dependencies = (own, earlier), {}

    @property
    def layers(self) -> Any:  # type: ignore[override]
        return self._whole.layers

    @property
    def dependencies(self) -> Any:  # type: ignore[override]
        return self._whole.dependencies

    def __reduce__(self) -> tuple[Any, ...]:
        return HighLevelGraph, (self.layers, self.dependencies)

    @cached_property
    def _whole(self) -> HighLevelGraph:
        """As in Dask, a later operand's layer overrules an earlier one's of the same name."""
        found: dict[int, HighLevelGraph] = {}
        todo: list[HighLevelGraph] = [self]
        while todo:
            graph = todo.pop()
            own, earlier = graph.links if isinstance(graph, LinkedGraph) else (graph, ())
            if id(own) not in found:
                found[id(own)] = own
                todo += earlier
        whole = HighLevelGraph.merge(*reversed(found.values()))
        self.links = whole, ()
        return whole
