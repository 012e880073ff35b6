"""Translates a traced graph op by op, and collects all that it cannot translate."""

import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch.fx import Graph, Node

from ..errors import Error
from ..spmd.builder import Builder
from ..spmd.graph import Location, Value
from ..spmd.types import Shape
from . import graph
from .ops import TRANSLATIONS, Call
from .sizes import Sizes, Unsupported

# Options that the result's type already answers, or that mean nothing here.
PLACEMENT_OPTIONS = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}
PLACES_SHOWN = 5

FAILED = object()


class Refusals:
    """Each unsupported op, with its places."""

    def __init__(self) -> None:
        self._places: dict[str, dict[str, None]] = {}

    def add(self, what: str, at: Location | None) -> None:
        place = f"{at.file}:{at.line}" if at else "an unknown line"
        self._places.setdefault(what, {})[place] = None

    def raise_if_any(self) -> None:
        lines = []
        for what, places in self._places.items():
            lines += [f"  {what}", *(f"    at {place}" for place in list(places)[:PLACES_SHOWN])]
            if len(places) > PLACES_SHOWN:
                lines.append(f"    and at {len(places) - PLACES_SHOWN} more places")
        if lines:
            raise Error("\n".join(["the model uses ops that shardc does not support:", *lines]))


class Translator:
    def __init__(
        self,
        b: Builder,
        sizes: Sizes,
        random: Callable[[Shape], Value],
        refusals: Refusals,
        trains: bool,
    ) -> None:
        self._b, self._sizes, self._random, self._refusals = b, sizes, random, refusals
        self._trains = trains

    def run(
        self, body: Graph, given: Mapping[Node, Any], wanted: Iterable[Node]
    ) -> dict[Node, Any]:
        """Translates what `wanted` depends on. After a refusal, values may be FAILED."""
        live = set(wanted)
        for node in reversed(body.nodes):
            if node in live:
                live.update(node.all_input_nodes)
        values = dict(given)
        for node in body.nodes:
            if node in live and node.op == "call_function":
                values[node] = self._node(node, values)
        return values

    def _node(self, node: Node, values: Mapping[Node, Any]) -> Any:
        if graph.is_size(node):
            return node.meta["val"]
        if node.target is operator.getitem:
            results = values[node.args[0]]
            return FAILED if results is FAILED else results[node.args[1]]
        if block := graph.inlined_block(node):
            return self._block(node, block[0].graph, [values.get(x, x) for x in block[1]])
        self._b.location = graph.location(node)
        try:
            return self._call(node, values)
        except Unsupported as reason:
            name = graph.op_name(node)
            self._refusals.add(f"{name}: {reason}" if str(reason) else name, self._b.location)
        try:
            # Stand-ins let the translation go on to find the other refusals.
            return self._packed(node, [self._b.argument(type) for type in self._types(node)])
        except Unsupported:
            return FAILED

    def _block(self, node: Node, body: Graph, operands: list[Any]) -> list[Any]:
        returned = body.output_node().args[0]
        given = dict(zip(body.find_nodes(op="placeholder"), operands, strict=True))
        values = self.run(body, given, returned)
        return [values[x] for x in returned]

    def _call(self, node: Node, values: Mapping[Node, Any]) -> Any:
        translation = TRANSLATIONS.get(graph.functional_name(node))
        if not translation:
            raise Unsupported
        if any(values[x] is FAILED for x in node.all_input_nodes):
            return FAILED
        options = {key: x for key, x in node.kwargs.items() if key not in PLACEMENT_OPTIONS}
        args, options = torch.fx.map_arg((node.args, options), values.__getitem__)
        call = Call(self._b, self._sizes, node, self._types(node), self._random, self._trains)
        results = translation(call, *args, **options)
        pairs = zip(results if isinstance(results, list) else [results], call.types, strict=True)
        b = self._b
        return self._packed(node, [b.reshape(b.cast(x, t.dtype), t.shape) for x, t in pairs])

    def _types(self, node: Node) -> list[Any]:
        example = node.meta.get("val")
        examples = example if isinstance(example, tuple | list) else [example]
        if not all(isinstance(x, torch.Tensor) for x in examples):
            raise Unsupported("a result that is not a tensor")
        return [self._sizes.type(x) for x in examples]

    @staticmethod
    def _packed(node: Node, results: list[Value]) -> Any:
        return results if isinstance(node.meta["val"], tuple | list) else results[0]
