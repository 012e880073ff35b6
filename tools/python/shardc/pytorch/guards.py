"""Proves that what tracing assumed of the variable sizes holds within their bounds.

PyTorch's own solver gives up on such truths as min(6 * seq, 12 * seq) == 6 * seq. Every size here
has a bound, so each value can be tried.
"""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import sympy
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP
from torch.utils._sympy.printers import PythonPrinter

from ..errors import Error
from ..spmd.types import Symbol

MOST_CASES = 1 << 24
# As in torch.export, a size of 1 runs the graph of the larger ones.
SMALLEST_TRACED = 2


def check(shape_env: Any, symbols: Mapping[sympy.Symbol, Symbol]) -> None:
    deferred = itertools.chain(*shape_env.deferred_runtime_asserts.values())
    for condition in dict.fromkeys(
        shape_env.replace(g.expr) for g in (*shape_env.guards, *deferred)
    ):
        # Any other symbol depends on the data, and the ops that use it are refused.
        if condition.free_symbols and condition.free_symbols <= symbols.keys():
            _prove(condition, {s: symbol for s, symbol in symbols.items() if condition.has(s)})


def _prove(condition: Any, symbols: Mapping[sympy.Symbol, Symbol]) -> None:
    names = [symbol.name for symbol in symbols.values()]
    text = PythonPrinter().doprint(
        condition.xreplace(dict(zip(symbols, map(sympy.Symbol, names), strict=True)))
    )
    ranges = [range(max(s.min, SMALLEST_TRACED), s.max + 1) for s in symbols.values()]
    if math.prod(map(len, ranges)) > MOST_CASES:
        raise Error(f"the traced graph needs {text}, and the bounds are too wide to prove that")
    holds = sympy.lambdify(list(symbols), condition, [SYMPY_INTERP], PythonPrinter())
    for case in itertools.product(*ranges):
        if not holds(*case):
            values = ", ".join(map("{} = {}".format, names, case))
            raise Error(
                f"the traced graph needs {text}, but the bounds allow {values}:"
                " change the Dim's min or max, or the model"
            )
