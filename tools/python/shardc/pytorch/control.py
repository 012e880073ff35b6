"""Translates `torch.cond` to `spmd.case`, and `torch.while_loop` to `spmd.while`."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch.fx import Node

from ..spmd.builder import Builder
from ..spmd.graph import Op, Region, Value
from . import graph
from .sizes import Sizes, Unsupported

Body = Callable[..., list[Value]]


def translate(
    b: Builder, sizes: Sizes, node: Node, bodies: Sequence[Body], args: Sequence[Any]
) -> list[Value]:
    """`args` are the node's arguments, with values for its tensors."""
    location = b.location
    build = _branches if graph.op_name(node) == "cond" else _loop
    name, operands, regions = build(b, sizes, bodies, args)
    b.location = location
    return b.with_regions(name, operands, [x.type for x in regions[-1].results], *regions)


def _truth(b: Builder, x: Value) -> Value:
    x = b.reshape(x, ())
    return x if x.dtype == "i1" else b.compare("ne", x, 0)


def _branches(
    b: Builder, sizes: Sizes, bodies: Sequence[Body], args: Sequence[Any]
) -> tuple[str, list[Value], list[Region]]:
    predicate, _, _, operands = args
    chosen = _truth(b, predicate if isinstance(predicate, Value) else sizes.value(b, predicate))
    index = b.cast(chosen, "i32")
    if_true, if_false = bodies
    regions = [b.region([], lambda: if_false(*operands)), b.region([], lambda: if_true(*operands))]
    if [x.type for x in regions[0].results] != [x.type for x in regions[1].results]:
        raise Unsupported("branches whose results differ in shape")
    return "case", [index], regions


def _loop(
    b: Builder, _sizes: Sizes, bodies: Sequence[Body], args: Sequence[Any]
) -> tuple[str, list[Value], list[Region]]:
    _, _, carried, constant = args
    if not all(isinstance(x, Value) for x in carried):
        raise Unsupported("a loop that carries a Python number: make it a tensor")
    condition, body = bodies
    types = [x.type for x in carried]
    regions = [
        b.region(types, lambda *xs: [_truth(b, condition(*xs, *constant)[0])]),
        b.region(types, lambda *xs: body(*xs, *constant)),
    ]
    if any(op.name == "random" for op in _nested_ops(regions)):
        raise Unsupported("random numbers in a loop, which would be the same in each round")
    return "while", list(carried), regions


def _nested_ops(regions: Sequence[Region]) -> Iterator[Op]:
    for op in (op for region in regions for op in region.ops):
        yield op
        yield from _nested_ops(op.attributes.get("regions", ()))
