"""Translates a traced graph op by op, and collects all that it cannot translate.

It needs only an FX graph of ATen ops and values for its inputs. It knows nothing of modules, stored
tensors or optimizers.
"""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.utils import _pytree

from ..errors import Error
from ..spmd.builder import Builder
from ..spmd.graph import Location, Value
from ..spmd.types import FLOATS, Shape
from . import checkpointing, complex_ops, control, custom, graph
from .formulas import Formula, Formulas, operands
from .ops import TRACED_GRADIENTS, TRANSLATIONS, Call
from .ops.call import constant
from .ops.custom_rules import has_better_kernel
from .sizes import Sizes, Unsupported, expression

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
    """Without `refusals`, the first op that cannot be translated raises Unsupported.

    With them, an op without a translation becomes an `spmd.custom` if whatever runs the program can
    call it. A program that `is_hosted` by PyTorch can call any op.
    """

    def __init__(
        self,
        b: Builder,
        sizes: Sizes,
        random: Callable[[Shape], Value],
        refusals: Refusals | None,
        trains: bool,
        is_hosted: bool = False,
    ) -> None:
        self._is_hosted = is_hosted
        self._b, self._sizes, self._random, self._refusals = b, sizes, random, refusals
        self._trains, self._formulas = trains, Formulas(sizes)
        self._inner: dict[Formula, Translator] = {}

    def run_program(
        self, body: Graph, given: Mapping[Node, Any], results: Sequence[Node]
    ) -> dict[Node, Any]:
        """As `run`, for results that leave the program, and so cannot be carriers."""
        values = self.run(body, given, results)
        for node in results:
            if self._refusals and custom.is_carried(example := node.meta.get("val")):
                self._refusals.add(f"a result of the type {example.dtype}", graph.location(node))
        return values

    def run(
        self, body: Graph, given: Mapping[Node, Any], wanted: Iterable[Node]
    ) -> dict[Node, Any]:
        """Translates what `wanted` depends on. After a refusal, values may be FAILED."""
        live = set(wanted)
        if self._refusals:
            for node in filter(custom.has_effect, body.nodes):
                self._refusals.add(f"{graph.op_name(node)}: a side effect", graph.location(node))
        for node in reversed(body.nodes):
            if node in live and node not in given:
                live.update(node.all_input_nodes)
        values, outer = dict(given), self._b.checkpoints
        for node in body.nodes:
            if node in live and node not in given and node.op == "call_function":
                self._b.checkpoints = checkpointing.around(node) or outer
                values[node] = self._node(node, values)
        self._b.checkpoints = outer
        return values

    def _node(self, node: Node, values: Mapping[Node, Any]) -> Any:
        if graph.is_size(node):
            return node.meta["val"]
        if block := graph.with_block(node):
            return self._block(block[0], *(values.get(x, x) for x in block[1]))
        if self._refusals:  # The ops of a formula keep the place of the op that they stand for.
            self._b.location = graph.location(node)
        try:
            if graph.control_bodies(node):
                return self._control_flow(node, values)
            return self._call_or_custom(node, values)
        except Unsupported as reason:
            name = graph.op_name(node.args[0] if node.target is operator.getitem else node)
            what = f"{name}: {reason}" if str(reason) else name
            if not self._refusals:
                raise Unsupported(f"it needs {what}") from None
            self._refusals.add(what, self._b.location)
        try:
            # Stand-ins let the translation go on to find the other refusals.
            return self._packed(node, [x and self._b.argument(x) for x in self._types(node)])
        except Unsupported:
            return FAILED

    def _block(self, body: GraphModule, *operands: Any) -> list[Any]:
        returned = _pytree.tree_leaves(body.graph.output_node().args[0])
        given = dict(zip(body.graph.find_nodes(op="placeholder"), operands, strict=True))
        values = self.run(body.graph, given | self._constants(body), returned)
        return [values.get(x, x) for x in returned]

    def _constants(self, module: GraphModule) -> dict[Node, Value]:
        found = {x: getattr(module, x.target) for x in module.graph.find_nodes(op="get_attr")}
        return {node: constant(self._b, x) for node, x in found.items() if torch.is_tensor(x)}

    def _control_flow(self, node: Node, values: Mapping[Node, Any]) -> Any:
        args = torch.fx.map_arg(node.args, lambda x: values.get(x))
        if any(x is FAILED for x in _pytree.tree_leaves(args)):
            return FAILED

        def run(body: GraphModule, *operands: Any) -> list[Value]:
            results = self._block(body, *operands)
            if not all(isinstance(x, Value) for x in results):
                raise Unsupported("a body with a result that is no tensor, or is refused")
            return results

        bodies = [functools.partial(run, body) for body in graph.control_bodies(node)]
        return control.translate(self._b, self._sizes, node, bodies, args)

    def _call_or_custom(self, node: Node, values: Mapping[Node, Any]) -> Any:
        can_call = self._refusals and custom.can_call(node, self._is_hosted)
        if can_call and self._is_hosted and has_better_kernel(node):
            with contextlib.suppress(Unsupported):
                return self._custom(node, values)
        try:
            return self._call(node, values)
        except Unsupported:
            if not can_call:
                raise
        return self._custom(node, values)

    def _custom(self, node: Node, values: Mapping[Node, Any]) -> Any:
        xs = [values[x] for x in operands(node)]
        if any(x is FAILED for x in xs):
            return FAILED
        return self._packed(node, custom.translate(self._b, self._sizes, node, xs))

    def _call(self, node: Node, values: Mapping[Node, Any]) -> Any:
        name = graph.functional_name(node)
        if node.target is operator.getitem:
            return _item(values[node.args[0]], node.args[1])
        is_complex = not self._is_hosted and complex_ops.applies_to(node)
        if not (is_complex or name in TRANSLATIONS or self._formulas.decomposes(node)):
            raise Unsupported
        xs = [values[x] for x in operands(node)]
        if any(x is FAILED for x in xs):
            return FAILED
        if is_complex:
            formula = self._formulas.on_carriers(node)
            return self._packed(node, self.inlined(formula, xs, {}, self._trains))
        for x in operands(node):  # No translation may take a carrier for what it holds.
            if custom.is_carried(example := x.meta["val"]):
                raise Unsupported(f"the element type {example.dtype}")
        traces_gradient = name in TRACED_GRADIENTS or name not in TRANSLATIONS
        if self._trains and traces_gradient and not graph.mutates(node):
            traced = {i for i, x in enumerate(xs) if isinstance(x, Value) and x.differentiable}
            return self._packed(node, self._with_autograd(node, xs, traced))
        return self._packed(node, self._results(node, xs))

    def _results(self, node: Node, xs: list[Any]) -> list[Any]:
        """Uses the op's translation, or else PyTorch's decomposition."""
        translation, refusal = TRANSLATIONS.get(graph.functional_name(node)), None
        if translation:
            try:
                return self._translated(node, xs, translation)
            except Unsupported as reason:
                refusal = reason
        try:
            types = self._types(node)
            results = self.inlined(self._formulas.decomposition(node), xs, {}, self._trains)
        except Unsupported as reason:
            raise refusal or reason from None
        # Some decompositions leave out a result that only the backward op would read.
        return [
            self._b.cast(x, type.dtype) if x and type and x.shape == type.shape else None
            for x, type in zip(results, types, strict=True)
        ]

    def _translated(self, node: Node, xs: list[Any], translation: Callable[..., Any]) -> list[Any]:
        # Reading a SymInt as a number would silently fix it at the example's value. Reading its
        # sympy expression as one raises TypeError.
        b, given = self._b, map(expression, xs)
        args, options = torch.fx.map_arg((node.args, node.kwargs), lambda _: next(given))
        options = {key: x for key, x in options.items() if key not in PLACEMENT_OPTIONS}
        types = self._types(node)
        call = Call(b, self._sizes, node, types, self._random, self._trains, self._is_hosted)
        try:
            results = translation(call, *args, **options)
        except TypeError:
            if all(isinstance(expression(x), Value | int | float) for x in xs):
                raise
            raise Unsupported("an argument that varies from call to call") from None
        pairs = zip(results if isinstance(results, list) else [results], call.types, strict=True)
        return [x and b.reshape(b.cast(x, type.dtype), type.shape) for x, type in pairs]

    def _with_autograd(self, node: Node, xs: list[Any], traced: set[int]) -> list[Any]:
        """The results, whose gradients reach the `traced` operands by autograd's formulas.

        The other operands get the gradient of the ops that compute the results. So does one whose
        formula cannot be traced or translated.
        """
        b = self._b
        stopped = [
            b.op("stop_gradient", [x], x.type) if i in traced else x for i, x in enumerate(xs)
        ]
        plain = self._results(node, stopped)
        results = list(plain)
        for i in sorted(traced):
            try:
                for j in (j for j, y in enumerate(plain) if y and y.dtype in FLOATS):
                    formula = self._formulas.backward(node, j, i)
                    if formula.returned:
                        backward = functools.partial(self._backward, formula, node, stopped, plain)
                        results[j] = b.custom_gradient(results[j], xs[i], backward)
            except Unsupported:
                return self._with_autograd(node, xs, traced - {i})
        return results

    def _backward(
        self, formula: Formula, node: Node, xs: list[Any], results: list[Any], cotangent: Value
    ) -> Value:
        """The formula starts by calling the op, whose results are at hand."""
        calls = formula.module.graph.find_nodes(op="call_function", target=node.target)
        known = dict.fromkeys(calls[:1], self._packed(node, results))
        return self.inlined(formula, [*xs, cotangent], known, trains=False)[0]

    def inlined(
        self, formula: Formula, xs: list[Any], known: Mapping[Node, Any], trains: bool
    ) -> list[Any]:
        body, given = formula.module.graph, dict(known)
        for node, x in zip(body.find_nodes(op="placeholder"), xs, strict=True):
            given[node] = x if isinstance(x, Value) else node.meta.get("val", x)
        given |= self._constants(formula.module)
        if formula not in self._inner:  # It keeps the formulas of the ops within.
            self._inner[formula] = Translator(self._b, formula.sizes, self._random, None, trains)
        values = self._inner[formula].run(body, given, filter(None, formula.returned))
        return [values.get(x) for x in formula.returned]

    def _types(self, node: Node) -> list[Any]:
        """An op may leave one of several results out, as None."""
        examples = _pytree.tree_leaves(node.meta.get("val"))
        if not any(isinstance(x, torch.Tensor) for x in examples):
            raise Unsupported("a result that is not a tensor")
        return [self._sizes.type(x) if isinstance(x, torch.Tensor) else None for x in examples]

    @staticmethod
    def _packed(node: Node, results: list[Any]) -> Any:
        return results if isinstance(node.meta["val"], tuple | list) else _item(results, 0)


def _item(results: Any, index: int) -> Any:
    if results is not FAILED and results[index] is None:
        raise Unsupported(f"its result {index}")
    return FAILED if results is FAILED else results[index]
