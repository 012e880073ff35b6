"""Arithmetic, comparisons and activations."""

import math
from collections.abc import Callable
from typing import Any

from ...spmd.builder import Builder
from ...spmd.graph import Value
from ...spmd.types import FLOATS, HALVES, wide_float
from .call import Argument, Call, translates

SIDES = ("left", "right")
RENAMED = {
    "maximum": "max",
    "minimum": "min",
    "fmod": "rem",
    "true_divide": "div",
}


def _operands(call: Call, *arguments: Argument) -> list[Value]:
    """As in PyTorch, a number or an f32 tensor keeps its precision beside a bf16 or f16 one."""
    widen = call.dtype in HALVES and any(
        not isinstance(x, Value) or not x.rank or x.dtype == "f32" for x in arguments
    )
    return [call.tensor(x, "f32" if widen else None) for x in arguments]


@translates("neg abs exp expm1 log log1p log2 log10 sqrt rsqrt tanh sigmoid erf sin cos tan")
@translates("maximum minimum max.other min.other div.Tensor div.Scalar true_divide.Tensor")
@translates("atan2 fmod.Tensor fmod.Scalar lerp.Tensor lerp.Scalar", traced_gradient=True)
@translates("pow.Tensor_Tensor pow.Scalar", traced_gradient=True)
def direct(call: Call, *arguments: Argument) -> Value:
    return call.b.apply(RENAMED.get(call.name, call.name), *_operands(call, *arguments))


@translates("_neg_view")
def negated_view(call: Call, x: Value) -> Value:
    """The imaginary part of a conjugate is such a view."""
    return call.b.apply("neg", x)


@translates("sign")
def sign(call: Call, x: Value) -> Value:
    """PyTorch's sign of NaN is 0."""
    b = call.b
    return x if x.dtype == "i1" else b.where(b.compare("ne", x, x), 0, b.apply("sign", x))


@translates("floor ceil round")
def rounding(call: Call, x: Value) -> Value:
    return call.b.apply(call.name, x) if x.dtype in FLOATS else x


@translates("trunc")
def trunc(call: Call, x: Value) -> Value:
    b = call.b
    if x.dtype not in FLOATS:
        return x
    return b.where(b.compare("lt", x, 0), b.apply("ceil", x), b.apply("floor", x))


@translates("add.Tensor add.Scalar sub.Tensor sub.Scalar rsub.Tensor rsub.Scalar")
def add(call: Call, x: Argument, y: Argument, alpha: Argument = 1) -> Value:
    x, y = _operands(call, *((y, x) if call.name == "rsub" else (x, y)))
    if call.dtype == "i1":
        return call.b.apply("or", x, y) if alpha else call.b.broadcast(x, call.shape)
    if not isinstance(alpha, int | float) or alpha != 1:
        y = y * call.tensor(alpha, y.dtype)
    return x + y if call.name == "add" else x - y


@translates("mul.Tensor mul.Scalar")
def multiply(call: Call, x: Argument, y: Argument) -> Value:
    x, y = _operands(call, x, y)
    return call.b.apply("and" if call.dtype == "i1" else "mul", x, y)


@translates("pow.Tensor_Scalar square")
def power(call: Call, base: Value, exponent: Argument = 2) -> Value:
    x, y = _operands(call, base, exponent)
    if isinstance(exponent, float) and abs(exponent) == 0.5:
        # PyTorch takes the root, which differs from the power at -0 and at -inf.
        return call.b.apply("sqrt" if exponent > 0 else "rsqrt", x)
    return call.b.apply("pow", x, y)


@translates("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor", traced_gradient=True)
def remainder(call: Call, x: Argument, y: Argument) -> Value:
    x, y = _operands(call, x, y)
    return call.b.floor_remainder(x, y)


@translates("floor_divide div.Tensor_mode div.Scalar_mode")
def divide(call: Call, x: Argument, y: Argument, rounding_mode: str | None = "floor") -> Value:
    x, y = _operands(call, x, y)
    if rounding_mode == "floor":
        return call.b.floor_divide(x, y)
    return trunc(call, x / y) if rounding_mode else x / y


@translates(" ".join(f"{p}.Tensor {p}.Scalar" for p in ("eq", "ne", "lt", "le", "gt", "ge")))
def compare(call: Call, x: Argument, y: Argument) -> Value:
    dtype = call.promoted_dtype()
    return call.b.compare(call.name, call.tensor(x, dtype), call.tensor(y, dtype))


@translates("logical_and logical_or logical_xor logical_not bitwise_not")
@translates(" ".join(f"bitwise_{n}.Tensor bitwise_{n}.Scalar" for n in ("and", "or", "xor")))
@translates(" ".join(f"__{n}__.Tensor __{n}__.Scalar" for n in ("and", "or", "xor")))
def logic(call: Call, *arguments: Argument) -> Value:
    kind, _, name = call.name.rpartition("_")
    dtype = "i1" if kind == "logical" else None  # In place, the result has its tensor's type.
    return call.b.apply(name, *(call.tensor(x, dtype) for x in arguments))


@translates(" ".join(f"__{n}shift__.Tensor __{n}shift__.Scalar" for n in "lr"))
@translates(" ".join(f"bitwise_{n}_shift.Tensor bitwise_{n}_shift.Tensor_Scalar" for n in SIDES))
@translates(" ".join(f"bitwise_{n}_shift.Scalar_Tensor" for n in SIDES))
def shift(call: Call, x: Argument, count: Argument) -> Value:
    right = "shift_right" if call.dtype.startswith("u") else "shift_right_signed"
    is_left = call.name in ("lshift", "bitwise_left_shift")
    return call.b.apply("shift_left" if is_left else right, *_operands(call, x, count))


@translates("where.self where.ScalarSelf where.ScalarOther where.Scalar")
def where(call: Call, condition: Value, x: Argument, y: Argument) -> Value:
    return call.b.where(call.tensor(condition, "i1"), call.tensor(x), call.tensor(y))


@translates("masked_fill.Scalar masked_fill.Tensor")
def masked_fill(call: Call, x: Value, mask: Value, value: Argument) -> Value:
    return where(call, mask, value, x)


@translates("clamp clamp.Tensor clip clamp_min clamp_min.Tensor", traced_gradient=True)
def clamp(call: Call, x: Value, low: Argument = None, high: Argument = None) -> Value:
    x = call.tensor(x)
    x = x if low is None else call.b.apply("max", x, call.tensor(low))
    return x if high is None else call.b.apply("min", x, call.tensor(high))


@translates("clamp_max clamp_max.Tensor", traced_gradient=True)
def clamp_max(call: Call, x: Value, high: Argument) -> Value:
    return clamp(call, x, None, high)


@translates("hardtanh", traced_gradient=True)
def hardtanh(call: Call, x: Value, low: float = -1, high: float = 1) -> Value:
    return clamp(call, x, low, high)


@translates("relu")
def relu(call: Call, x: Value) -> Value:
    # Not max, whose gradient at 0 is a half.
    return call.b.where(call.b.compare("le", x, 0), 0, x)


@translates("isnan")
def isnan(call: Call, x: Value) -> Value:
    return call.b.compare("ne", x, x)


@translates("isinf")
def isinf(call: Call, x: Value) -> Value:
    return call.b.compare("eq", call.b.apply("abs", call.tensor(x, wide_float(x.dtype))), math.inf)


def _gelu(b: Builder, x: Value, approximate: str = "none") -> Value:
    if approximate == "tanh":
        curve = b.apply("tanh", (x + x * x * x * 0.044715) * math.sqrt(2 / math.pi))
    else:
        curve = b.apply("erf", x * math.sqrt(0.5))
    return x * 0.5 * (curve + 1)


def _elu(b: Builder, x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    return b.where(b.compare("gt", x, 0), x, b.apply("expm1", x * input_scale) * alpha) * scale


def _leaky_relu(b: Builder, x: Value, slope: float = 0.01) -> Value:
    return b.where(b.compare("gt", x, 0), x, x * slope)


FORMULAS: dict[str, Callable[..., Value]] = {
    "gelu": _gelu,
    "silu": lambda b, x: x * b.apply("sigmoid", x),
    "reciprocal": lambda b, x: 1 / x,
    "exp2": lambda b, x: b.apply("pow", 2, x),
    "elu": _elu,
    "leaky_relu": _leaky_relu,
}


@translates("gelu silu reciprocal exp2")
@translates("elu leaky_relu", traced_gradient=True)
def formula(call: Call, x: Value, *arguments: Any, **options: Any) -> Value:
    return FORMULAS[call.name](call.b, call.tensor(x, call.wide), *arguments, **options)


@translates("shardc.stop_gradient")
def stop_gradient(call: Call, x: Value) -> Value:
    return call.b.op("stop_gradient", [x], x.type)


@translates("shardc.barrier")
def barrier(call: Call, tensors: list[Value]) -> list[Value]:
    return call.b.results("barrier", tensors, call.types)
