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
from ..spmd.types import ELEMENT_TYPES, Size, SizeFormula, Symbol, Type, Variable
from .quotients import Quotient, factored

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
PREDICATES = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}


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
    if isinstance(number, torch.SymBool):
        return number.node.expr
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
            self.symbols[source] = self._symbol(name, low, high)

    def renamed(self, sources: Mapping[sympy.Symbol, sympy.Symbol]) -> "Sizes":
        """The same sizes for a graph that has other symbols for them."""
        sizes = Sizes(self._declared)
        sizes.symbols = {sources[source]: symbol for source, symbol in self.symbols.items()}
        return sizes

    def check_is_known(self, size: sympy.Expr) -> None:
        if not size.free_symbols <= self.symbols.keys():
            raise Unsupported("a size that depends on the data")

    def _symbol(self, name: str, low: int, high: int, formula: SizeFormula | None = None) -> Symbol:
        symbol = Symbol(re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII), low, high, formula)
        if self._declared.setdefault(symbol.name, symbol) != symbol:
            return self._symbol(name + "_", low, high, formula)
        return symbol

    def type(self, tensor: torch.Tensor) -> Type:
        return Type(dtype_name(tensor.dtype), tuple(map(self.size, tensor.shape)))

    def size(self, number: Any) -> Size:
        size = expression(number)
        if isinstance(size, int | sympy.Integer):
            return int(size)
        if size not in self._known:
            self.check_is_known(size)
            self._known[size] = self._product(size)
        return self._known[size]

    def _product(self, size: sympy.Expr) -> Size:
        constant, factors = factored(size).as_coeff_mul()
        if not constant.is_Integer or constant < 0:
            raise self._refusal(size)
        symbols = frozenset(self._factor(factor) for factor in factors if factor != 1)
        return Variable(int(constant), symbols) if symbols else int(constant)

    def _factor(self, factor: sympy.Expr) -> Symbol:
        if factor in self.symbols:
            return self.symbols[factor]
        total, divisor = factor.args if isinstance(factor, Quotient) else (factor, 1)
        offset, summands = total.as_coeff_add()
        terms = [summand.as_coeff_Mul() for summand in summands]
        if not all(isinstance(x, Quotient) or x in self.symbols for _, x in terms):
            raise self._refusal(factor)
        named = sorted(((int(n), self._factor(x)) for n, x in terms), key=lambda t: t[1].name)
        formula = SizeFormula(tuple(named), int(offset), int(divisor))
        low, high = formula.bounds()
        if low < 0 and all(n > 0 for n, _ in named):  # With differences, the compiler decides.
            root = named[0][1].sources[0].name
            raise Unsupported(f"the size {formula} may be negative: raise the minimum of {root}")
        words = {"+": "plus", "-": "minus", "*": "times", "/": "over"}
        name = "_".join(words.get(x, x) for x in re.findall(r"\w+|[-+*/]", str(formula)))
        return self._symbol(name, max(low, 0), high, formula)

    def _refusal(self, size: sympy.Expr) -> Unsupported:
        self.check_is_known(size)
        named = size.subs({key: sympy.Symbol(symbol.name) for key, symbol in self.symbols.items()})
        return Unsupported(f"the size {named}, which is no product of distinct sums and quotients")

    def value(self, b: Builder, number: Any, real: str = "f32") -> Value:
        """A number that is computed from sizes: an i64 scalar if it is whole, or else a `real`."""
        size = sympy.sympify(expression(number))
        if isinstance(size, sympy.logic.boolalg.Boolean) and not size.is_Symbol:
            return self._condition(b, size, real)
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

    def _condition(self, b: Builder, condition: Any, real: str) -> Value:
        if not condition.args:
            return b.scalar(bool(condition), "i1")
        operands = [self.value(b, operand, real) for operand in condition.args]
        if condition.is_Relational:
            dtype = "i64" if all(x.dtype == "i64" for x in operands) else real
            return b.compare(PREDICATES[condition.rel_op], *(b.cast(x, dtype) for x in operands))
        if isinstance(condition, sympy.Not):
            return b.apply("not", *operands)
        if not isinstance(condition, sympy.And | sympy.Or):
            raise self._refusal(condition)
        name = "and" if isinstance(condition, sympy.And) else "or"
        return functools.reduce(functools.partial(b.apply, name), operands)
