"""Proves that what tracing assumed of the variable sizes holds within their bounds.

PyTorch's own solver gives up on such truths as min(6 * seq, 12 * seq) == 6 * seq. Every size here
has a bound, so each value can be tried.
"""

import itertools
import math
import operator
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

import sympy
import torch
from torch.fx import Graph
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP
from torch.utils import _pytree
from torch.utils._sympy import functions
from torch.utils._sympy.printers import PythonPrinter

from ..errors import Error
from ..spmd.types import Symbol
from .sizes import expression

MOST_CASES = 1 << 24
# As in torch.export, a size of 1 runs the graph of the larger ones.
SMALLEST_TRACED = 2
IsOne = sympy.Function("IsOne", integer=True)


def unguarded_pooling() -> AbstractContextManager[Any]:
    """To round a pooled size down, PyTorch 2.10 needlessly asks whether there is a remainder."""
    return mock.patch("torch._meta_registrations.div_rtn", operator.floordiv)


def _raised_quotients(graph: Graph) -> dict[sympy.Expr, sympy.Expr]:
    """For each dimension that is a quotient plus a constant: that quotient, but 1 more where the
    dimension would be 1. So the last feature map of a network may shrink to a single pixel.
    """
    values = _pytree.tree_leaves([node.meta.get("val") for node in graph.nodes])
    sizes = {expression(n) for x in values if isinstance(x, torch.Tensor) for n in x.shape}
    raised = {}
    for size in sizes:
        _, quotient = sympy.sympify(size).as_coeff_Add()
        if isinstance(quotient, functions.FloorDiv):
            raised[quotient] = quotient + IsOne(size)
    return raised


def check(shape_env: Any, symbols: Mapping[sympy.Symbol, Symbol], graph: Graph) -> None:
    raised = _raised_quotients(graph)
    deferred = itertools.chain(*shape_env.deferred_runtime_asserts.values())
    for condition in dict.fromkeys(
        shape_env.replace(g.expr) for g in (*shape_env.guards, *deferred)
    ):
        # Any other symbol depends on the data, and the ops that use it are refused.
        if condition.free_symbols and condition.free_symbols <= symbols.keys():
            _prove(condition, {s: x for s, x in symbols.items() if condition.has(s)}, raised)


def _prove(
    condition: Any, symbols: Mapping[sympy.Symbol, Symbol], raised: Mapping[sympy.Expr, sympy.Expr]
) -> None:
    names = [symbol.name for symbol in symbols.values()]
    text = PythonPrinter().doprint(
        condition.xreplace(dict(zip(symbols, map(sympy.Symbol, names), strict=True)))
    )
    ranges = [range(max(s.min, SMALLEST_TRACED), s.max + 1) for s in symbols.values()]
    if math.prod(map(len, ranges)) > MOST_CASES:
        raise Error(f"the traced graph needs {text}, and the bounds are too wide to prove that")
    modules = [SYMPY_INTERP, {"IsOne": lambda size: size == 1}]
    holds, holds_raised = (
        sympy.lambdify(list(symbols), form, modules, PythonPrinter())
        for form in (condition, condition.xreplace(raised))
    )
    for case in itertools.product(*ranges):
        if not holds(*case) and not holds_raised(*case):
            values = ", ".join(map("{} = {}".format, names, case))
            raise Error(
                f"the traced graph needs {text}, but the bounds allow {values}:"
                " change the Dim's min or max, or the model"
            )
