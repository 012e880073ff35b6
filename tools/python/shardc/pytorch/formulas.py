"""Asks the installed PyTorch how one op decomposes, and what autograd does for it.

Each answer is a small traced graph. It is traced on tensors and size symbols of its own, so what
it assumes of the sizes is checked apart, and the model's trace stays as it is.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.source import ConstantSource
from torch._subclasses import FakeTensorMode
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.utils import _pytree

from ..errors import Error
from ..spmd.types import Symbol
from . import complex_ops, graph, guards
from .decompositions import decompositions
from .sizes import Sizes, Unsupported, expression


@dataclass(eq=False)
class Formula:
    module: GraphModule  # takes the op's `operands`, and a backward formula then the cotangent
    sizes: Sizes

    @property
    def returned(self) -> list[Node | None]:
        return _pytree.tree_leaves(self.module.graph.output_node().args)


def operands(node: Node) -> list[Node]:
    """The tensors and variable sizes among the arguments, in order and with any repeats."""
    return [x for x in _pytree.tree_leaves((node.args, node.kwargs)) if isinstance(x, Node)]


class Formulas:
    """The layers of a model repeat their ops, so each formula is traced once and kept."""

    def __init__(self, sizes: Sizes) -> None:
        self._sizes = sizes
        self._known: dict[str, Formula | Unsupported] = {}

    @staticmethod
    def decomposes(node: Node) -> bool:
        return node.target in decompositions()

    def decomposition(self, node: Node) -> Formula:
        """Returns the list of the op's results."""
        if not self.decomposes(node):
            raise Unsupported

        def forward(*xs: Any) -> list[Any]:
            results = _call(decompositions()[node.target], node, xs)
            if results is NotImplemented:
                raise Unsupported
            return _pytree.tree_leaves(results)

        return self._formula(node, "forward", forward, [])

    def on_carriers(self, node: Node) -> Formula:
        """As `decomposition`, for an op on complex tensors, which travel as pairs of reals."""
        examples = [x.meta["val"] for x in operands(node)]
        dtype = _pytree.tree_leaves(node.meta["val"])[0].dtype

        def forward(*xs: Any) -> list[Any]:
            xs = tuple(map(complex_ops.unpacked, xs, examples))
            results = _call(complex_ops.on_pairs(node.target, dtype), node, xs)
            return list(map(complex_ops.packed, _pytree.tree_leaves(results)))

        return self._formula(node, "carriers", forward, [])

    def backward(self, node: Node, result: int, operand: int) -> Formula:
        """Returns a list with the operand's gradient, or an empty one if the result gives none."""

        def backward(*xs: Any) -> list[Any]:
            *inputs, cotangent = xs
            x = inputs[operand] = inputs[operand].detach().requires_grad_()
            y = _pytree.tree_leaves(_call(node.target, node, inputs))[result]
            found = torch.autograd.grad(y, x, cotangent, allow_unused=True) if y.grad_fn else ()
            return [gradient for gradient in found if gradient is not None]

        example = _pytree.tree_leaves(node.meta["val"])[result]
        return self._formula(node, f"backward {result} {operand}", backward, [example])

    def _formula(
        self, node: Node, kind: str, function: Callable[..., Any], more: Sequence[Any]
    ) -> Formula:
        key = kind + _signature(node)
        if key not in self._known:
            examples = [*(x.meta["val"] for x in operands(node)), *more]
            try:
                self._known[key] = trace(function, examples, self._sizes)
            except Unsupported as reason:
                self._known[key] = reason
        found = self._known[key]
        if isinstance(found, Unsupported):
            raise found
        return found


def _signature(node: Node) -> str:
    """The op and its arguments, with each tensor's type and shape in its place."""

    def described(operand: Node) -> Any:
        x = operand.meta["val"]
        return (x.dtype, x.shape) if isinstance(x, torch.Tensor) else x

    return repr((node.target, torch.fx.map_arg((node.args, node.kwargs), described)))


def _call(function: Callable[..., Any], node: Node, xs: Sequence[Any]) -> Any:
    """Calls `function` as the node calls its op, with `xs` as the operands, and on the CPU."""
    given = iter(xs)

    def plain(x: Any) -> Any:
        # A node's lists are frozen, and some formulas change theirs.
        if isinstance(x, list | tuple):
            return list(map(plain, x))
        if isinstance(x, torch.device):
            return torch.device("cpu")
        return next(given) if isinstance(x, Node) else x

    args, kwargs = plain(node.args), {key: plain(x) for key, x in node.kwargs.items()}
    return function(*args, **kwargs)


def trace(function: Callable[..., Any], examples: Sequence[Any], sizes: Sizes) -> Formula:
    """A graph without mutation. It takes a complex example in its carrier."""
    env = ShapeEnv()
    renamed = {source: _new_symbol(env, symbol) for source, symbol in sizes.symbols.items()}
    own_sizes = sizes.renamed(renamed)
    largest = {source: symbol.max for source, symbol in own_sizes.symbols.items()}

    def copy(x: Any) -> Any:
        if isinstance(x, torch.Tensor):  # It is contiguous, so no formula depends on strides.
            shape = [*map(copy, x.shape), *[2] * x.is_complex()]
            return torch.empty(shape, dtype=x.dtype.to_real(), device="cpu")
        size = expression(x)
        if not isinstance(size, sympy.Basic):
            return size
        sizes.check_is_known(size)
        size = size.xreplace(renamed)
        if isinstance(x, torch.SymFloat):
            return env.create_symfloatnode(size, hint=float(size.subs(largest)))
        return env.create_symintnode(size, hint=int(size.subs(largest)))

    with _tracing(env):
        inputs = list(map(copy, examples))
        try:
            module = make_fx(function)(*inputs)
            if any(map(graph.mutates, module.graph.nodes)):
                module = make_fx(torch.func.functionalize(module))(*inputs)
        except Exception as error:
            raise Unsupported(str(error).partition("\n")[0]) from error
    if any(map(graph.mutates, module.graph.nodes)):
        raise Unsupported("it changes an operand in place")
    try:
        guards.check(env, own_sizes.symbols, module.graph)
    except Error as error:
        raise Unsupported(str(error)) from None
    for source, symbol in own_sizes.symbols.items():
        if env.replace(source) != source:
            raise Unsupported(f"PyTorch's formula holds for only one value of {symbol.name}")
    return Formula(module, own_sizes)


def _new_symbol(env: ShapeEnv, symbol: Symbol) -> sympy.Symbol:
    source = env.create_symbol(symbol.max, ConstantSource(symbol.name), DimDynamic.DYNAMIC)
    if symbol.max > guards.SMALLEST_TRACED:
        env.constrain_symbol_range(source, symbol.min, symbol.max)
    return source


@contextmanager
def _tracing(env: ShapeEnv) -> Iterator[None]:
    """Whatever modes the caller of export has set, autograd is on and autocast is off."""
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast("cpu", enabled=False),
        torch.device("cpu"),
        FakeTensorMode(shape_env=env, allow_non_fake_inputs=True),
        enable_python_dispatcher(),
    ):
        yield
