"""PyTorch's types and symbolic sizes in the IR's terms."""

import functools
import re
from collections.abc import Mapping
from typing import Any

import sympy
import torch
from torch.utils._sympy import functions

from ..spmd.builder import Builder
from ..spmd.graph import Value
from ..spmd.types import ELEMENT_TYPES, Size, Symbol, Type, Variable

DTYPES = {getattr(torch, name): dtype for dtype, name in ELEMENT_TYPES.items()}
# By the class of a sympy expression, the op that combines its arguments.
SIZE_ARITHMETIC = {
    sympy.Add: "add",
    sympy.Mul: "mul",
    sympy.Pow: "pow",
    functions.Max: "max",
    functions.Min: "min",
    functions.IntTrueDiv: "div",
    functions.FloatTrueDiv: "div",
    functions.FloatPow: "pow",
}


class Unsupported(Exception):
    """What keeps one op from being translated."""


def dtype_name(dtype: torch.dtype) -> str:
    if dtype not in DTYPES:
        raise Unsupported(f"the element type {dtype}")
    return DTYPES[dtype]


def expression(number: Any) -> Any:
    """A number, or the sympy expression of a symbolic one."""
    if isinstance(number, torch.SymFloat):
        return float(number.node.expr) if number.node.expr.is_Number else number.node.expr
    if not isinstance(number, torch.SymInt):
        return number
    return int(number.node.expr) if number.node.expr.is_Integer else number.node.expr


class Sizes:
    """The variable sizes of one graph. `declared` holds those of the whole module, by name."""

    def __init__(self, declared: dict[str, Symbol]) -> None:
        self._declared = declared
        self.symbols: dict[sympy.Symbol, Symbol] = {}
        self._known: dict[sympy.Expr, Size] = {}

    def declare(self, source: sympy.Symbol, name: str, low: int, high: int) -> None:
        if source not in self.symbols:
            self.symbols[source] = self._symbol(name, low, high, None)

    def renamed(self, sources: Mapping[sympy.Symbol, sympy.Symbol]) -> "Sizes":
        """The same sizes for a graph that has other symbols for them."""
        sizes = Sizes(self._declared)
        sizes.symbols = {sources[source]: symbol for source, symbol in self.symbols.items()}
        return sizes

    def check_is_known(self, size: sympy.Expr) -> None:
        if not size.free_symbols <= self.symbols.keys():
            raise Unsupported("a size that depends on the data")

    def _symbol(self, name: str, low: int, high: int, follows: Symbol | None) -> Symbol:
        symbol = Symbol(re.sub(r"\W", "_", name, flags=re.ASCII), low, high, follows)
        if self._declared.setdefault(symbol.name, symbol) != symbol:
            return self._symbol(name + "_", low, high, follows)
        return symbol

    def type(self, tensor: torch.Tensor) -> Type:
        return Type(dtype_name(tensor.dtype), tuple(map(self.size, tensor.shape)))

    def size(self, number: Any) -> Size:
        size = expression(number)
        if isinstance(size, int | sympy.Integer):
            return int(size)
        if size not in self._known:
            constant, product = sympy.factor(size).as_coeff_Mul()
            if not constant.is_Integer or constant < 0:
                raise self._refusal(size)
            factors = frozenset(map(self._factor, sympy.Mul.make_args(product)))
            self._known[size] = Variable(int(constant), factors)
        return self._known[size]

    def _factor(self, factor: sympy.Expr) -> Symbol:
        distance, source = factor.as_coeff_Add()
        if source not in self.symbols:
            raise self._refusal(factor)
        root, distance = self.symbols[source], int(distance)
        if not distance:
            return root
        name = f"{root.name}_{'plus' if distance > 0 else 'minus'}_{abs(distance)}"
        if root.min + distance < 0:
            raise Unsupported(f"the size {name} may be negative: raise the minimum of {root.name}")
        return self._symbol(name, root.min + distance, root.max + distance, root)

    def _refusal(self, size: sympy.Expr) -> Unsupported:
        self.check_is_known(size)
        named = size.subs({key: sympy.Symbol(symbol.name) for key, symbol in self.symbols.items()})
        return Unsupported(f"the size {named}, which is not a product of distinct variable sizes")

    def value(self, b: Builder, number: Any, real: str = "f32") -> Value:
        """A number that is computed from sizes: an i64 scalar if it is whole, or else a `real`."""
        size = sympy.sympify(expression(number))
        dtype = "i64" if size.is_integer else real
        if size.is_Number:
            return b.scalar(size, dtype)
        if size in self.symbols:
            return b.op("size_value", [], Type("i64", ()), symbol=self.symbols[size])
        operands = [b.cast(self.value(b, operand, real), dtype) for operand in size.args]
        if isinstance(size, functions.ToFloat):
            return operands[0]
        if isinstance(size, functions.OpaqueUnaryFn_sqrt):
            return b.apply("sqrt", *operands)
        if isinstance(size, functions.FloorDiv):
            return b.floor_divide(*operands)
        if isinstance(size, functions.Mod | functions.PythonMod):
            return b.floor_remainder(*operands)
        for kind, name in SIZE_ARITHMETIC.items():
            if isinstance(size, kind):
                return functools.reduce(functools.partial(b.apply, name), operands)
        raise self._refusal(size)
