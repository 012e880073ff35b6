"""Loops and branches. A region is a graph, with the values from outside that it takes last."""

from collections.abc import Callable, Sequence

from torch import Tensor

__all__ = ["branch", "closure", "loop", "repeat"]

Values = Sequence[Tensor]
Region = tuple[Callable[..., Values], Values]


def closure(graph: Callable[..., Values], captured: Values) -> Region:
    return graph, captured


def _run(region: Region, arguments: Values) -> Values:
    graph, captured = region
    return graph(*arguments, *captured)


def repeat(trips: int, body: Region, carried: Values) -> Values:
    for _ in range(trips):
        carried = _run(body, carried)
    return carried


def loop(condition: Region, body: Region, carried: Values) -> Values:
    while _run(condition, carried)[0]:
        carried = _run(body, carried)
    return carried


def branch(index: Tensor, regions: Sequence[Region]) -> Values:
    chosen = int(index)
    return _run(regions[chosen if 0 <= chosen < len(regions) else -1], ())
