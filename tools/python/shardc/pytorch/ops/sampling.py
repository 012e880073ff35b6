"""Random ops. Each transforms `spmd.random`'s uniform values, which have 24 random bits."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from ...spmd.graph import Value
from ...spmd.types import ELEMENT_TYPES, FLOATS, Shape, Type, replaced
from ..sizes import Unsupported
from .call import Argument, Call, T, translates
from .ordering import argsort, search

DRAWN_BITS = 24


def draws(names: str) -> Callable[[T], T]:
    """As `translates`, for ops that may be given a generator."""

    def register(translation: T) -> T:
        @functools.wraps(translation)
        def checked(*arguments: Any, generator: Any = None, **options: Any) -> Any:
            if generator is not None:
                raise Unsupported("a generator of its own")
            return translation(*arguments, **options)

        translates(names)(checked)
        return translation

    return register


def _precision(dtype: str) -> int:
    """The bits of a float's significand."""
    return 1 - round(math.log2(torch.finfo(getattr(torch, ELEMENT_TYPES[dtype])).eps))


def _bits(call: Call, shape: Shape, count: int) -> Value:
    """An i64 of `count` random bits."""
    if count > DRAWN_BITS:
        high = _bits(call, shape, count - DRAWN_BITS)
        return high * (1 << DRAWN_BITS) + _bits(call, shape, DRAWN_BITS)
    return call.b.cast(call.random(shape) * (1 << count), "i64")


def _unit(call: Call, shape: Shape, dtype: str) -> Value:
    """Uniform in [0, 1). It has only the bits that `dtype` holds, so that none rounds up to 1."""
    if dtype == "f32":
        return call.random(shape)
    return call.b.cast(_bits(call, shape, _precision(dtype)), dtype) * 2.0 ** -_precision(dtype)


def _open_unit(call: Call, shape: Shape, dtype: str) -> Value:
    """Uniform in (0, 1), where logarithms and quantiles are finite."""
    step = 2.0 ** -_precision(dtype)
    return call.b.apply("min", _unit(call, shape, dtype) + step / 2, 1 - step)


def _exponential(call: Call, shape: Shape, dtype: str) -> Value:
    return call.b.apply("log", _open_unit(call, shape, dtype)) * -1


@draws("rand rand.generator rand_like rand_like.generator")
def rand(call: Call, *_: Any) -> Value:
    return _unit(call, call.shape, call.dtype)


@draws("uniform")
def uniform(call: Call, _like: Value, low: Argument = 0, high: Argument = 1) -> Value:
    """As in PyTorch, a value that rounds up to `high` becomes `low`."""
    b, start, end = call.b, call.tensor(low, call.wide), call.tensor(high, call.wide)
    values = call.tensor(_unit(call, call.shape, call.wide) * (end - start) + start)
    return b.where(b.compare("eq", values, call.tensor(end)), call.tensor(start), values)


@draws("randn randn.generator randn_like randn_like.generator")
def standard_normal(call: Call, *_: Any) -> Value:
    centred = _unit(call, call.shape, call.wide) * 2 - (1 - 2.0 ** -_precision(call.wide))
    return call.b.apply("erfinv", centred) * math.sqrt(2)


@draws("normal.Tensor_float normal.float_Tensor normal.Tensor_Tensor normal.float_float")
def normal(call: Call, mean: Argument, deviation: Argument = 1, _shape: Any = None) -> Value:
    mean, deviation = (call.tensor(x, call.wide) for x in (mean, deviation))
    values = standard_normal(call) * deviation + mean
    return call.b.op("stop_gradient", [values], values.type)


@draws("normal_functional")
def normal_like(call: Call, _like: Value, mean: Argument = 0, deviation: Argument = 1) -> Value:
    return normal(call, mean, deviation)


@draws("log_normal")
def log_normal(call: Call, _like: Value, mean: Argument = 1, deviation: Argument = 2) -> Value:
    return call.b.apply("exp", normal(call, mean, deviation))


@draws("exponential")
def exponential(call: Call, _like: Value, rate: float = 1) -> Value:
    return _exponential(call, call.shape, call.wide) / rate


@draws("cauchy")
def cauchy(call: Call, _like: Value, median: float = 0, scale: float = 1) -> Value:
    angles = (_open_unit(call, call.shape, call.wide) - 0.5) * math.pi
    return call.b.apply("tan", angles) * scale + median


@draws("geometric")
def geometric(call: Call, _like: Value, p: float) -> Value:
    return call.b.apply("ceil", _exponential(call, call.shape, call.wide) / -math.log1p(-p))


@draws("bernoulli.p bernoulli.Tensor")
def bernoulli_like(call: Call, _like: Value, p: Argument = 0.5) -> Value:
    """It is also the mask of dropout in place, by channels, or of the alpha kind."""
    return call.b.compare("lt", call.random(call.shape), call.tensor(p, "f32"))


@draws("bernoulli")
def bernoulli(call: Call, p: Value) -> Value:
    return bernoulli_like(call, p, p)


def _integers(call: Call, *bounds: Argument) -> Value:
    """From `low`, or else 0, up to `high`. The spare bits make the remainder's bias negligible."""
    low, high = (0, *bounds)[-2:]
    is_short = isinstance(high, int) and isinstance(low, int) and high - low <= 1 << 16
    bits = _bits(call, call.shape, 2 * DRAWN_BITS if is_short else 64)
    low, high = (call.tensor(bound, "i64") for bound in (low, high))
    bits, span = (call.b.cast(x, "ui64") for x in (bits, high - low))
    return call.b.cast(call.b.apply("rem", bits, span), "i64") + low


@draws("randint randint.generator randint.low randint.low_generator")
def randint(call: Call, *bounds_and_shape: Any) -> Value:
    return _integers(call, *bounds_and_shape[:-1])


@draws("randint_like randint_like.low_dtype randint_like.Tensor random random.to random.from")
@draws("randint_like.generator randint_like.low_generator_dtype randint_like.Tensor_generator")
def randint_like(call: Call, _like: Value, *bounds: Argument) -> Value:
    """Without an upper bound, it goes up to the last of the integers that the type holds."""
    if bounds and bounds[-1] is not None:
        return _integers(call, *bounds)
    if call.dtype in FLOATS:
        largest = 1 << _precision(call.dtype)
    else:
        largest = 1 if call.dtype == "i1" else torch.iinfo(call.node.meta["val"].dtype).max
    return _integers(call, *bounds[:1], largest + 1)


@draws("randperm randperm.generator")
def permutation(call: Call, _count: Argument) -> Value:
    return argsort(call.b, _bits(call, call.shape, 63))


@draws("multinomial")
def multinomial(call: Call, weights: Value, _count: Argument, replacement: bool = False) -> Value:
    b, weights, count = call.b, call.b.widen(weights), call.shape[-1]
    if replacement and count != 1:
        # In f32, a running sum would lose the small weights that follow large ones.
        weights = b.cast(weights, "f64")
        ends = b.op("scan", [weights], weights.type, kind="sum", dim=-1)
        total = b.reduce("max", ends, [-1], keep=True)
        return search(b, ends, _open_unit(call, call.shape, "f64") * total, right=False)
    # The classes race, and each arrives after a time that is exponential at the rate of its weight.
    speeds = weights / _exponential(call, weights.shape, weights.dtype)
    if count == 1:
        return b.op("argmax", [speeds], Type("i64", replaced(speeds.shape, -1)), dim=-1)
    return argsort(b, speeds, descending=True, count=count)


@draws("rrelu_with_noise_functional")
def randomized_relu(
    call: Call,
    x: Value,
    noise: Value,
    low: float = 1 / 8,
    high: float = 1 / 3,
    training: Any = False,
) -> list[Value]:
    b = call.b
    slopes = call.tensor(uniform(call, x, low, high) if training else (low + high) / 2, call.wide)
    slopes = b.where(b.compare("gt", x, 0), 1, slopes)
    return [b.widen(x) * slopes, slopes if training else noise]
