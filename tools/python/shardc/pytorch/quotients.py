"""Gives sizes that divide one spelling, so that equal ones become the same size of the IR.

PyTorch writes the length after two strided convolutions as `(n // 5 - 4) // 2 + 1`, or with the
constants elsewhere. Both become `Quotient(n - 10, 10)`.
"""

import math

import sympy
from torch.utils._sympy import functions


class Quotient(sympy.Function):
    """A sum over a positive integer, rounded down. Unlike FloorDiv, it stays as it is written."""


def _quotient(total: sympy.Expr, divisor: int) -> sympy.Expr:
    offset, summands = sympy.expand(total, deep=False).as_coeff_add()
    terms = [summand.as_coeff_Mul() for summand in summands]
    common = math.gcd(divisor, *(int(factor) for factor, _ in terms))
    terms, divisor = [(factor // common, x) for factor, x in terms], divisor // common
    total = sympy.Add(offset // common, *(factor * x for factor, x in terms))
    for sign, x in terms:
        if abs(sign) == 1 and isinstance(x, Quotient):  # Rounding down twice is rounding once.
            inner, by = x.args
            inner = inner if sign == 1 else by - 1 - inner
            return _quotient(inner + by * (total - sign * x), divisor * int(by))
    return total if divisor == 1 else Quotient(total, divisor)


def _with_quotients(size: sympy.Expr) -> sympy.Expr:
    """Replaces each division by a positive integer, and each remainder of one."""
    if size.is_Add or size.is_Mul:
        return size.func(*map(_with_quotients, size.args))
    is_remainder = isinstance(size, functions.Mod | functions.PythonMod | sympy.Mod)
    if is_remainder or isinstance(size, functions.FloorDiv):
        total, divisor = map(_with_quotients, size.args)
        if divisor.is_Integer and divisor > 0:
            quotient = _quotient(total, int(divisor))
            return total - divisor * quotient if is_remainder else quotient
        if (exact := sympy.cancel(factored(total) / factored(divisor))).as_numer_denom()[1] == 1:
            return sympy.Integer(0) if is_remainder else exact
    return size


def factored(size: sympy.Expr) -> sympy.Expr:
    """A constant times factors, each of which is one quotient where it can be."""
    constant, product = sympy.factor(_with_quotients(size)).as_coeff_Mul()
    factors = sorted(sympy.Mul.make_args(product), key=lambda factor: factor.is_Symbol)
    if constant < 0:  # 8 - n comes as -1 * (n - 8).
        constant, factors[0] = -constant, -factors[0]
    return sympy.Mul(constant, *(_quotient(factor, 1) for factor in factors), evaluate=False)
