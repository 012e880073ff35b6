"""Layer, group, instance, batch and RMS norm."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from ...spmd.builder import Builder
from ...spmd.graph import Value
from ...spmd.types import Shape, Type, wide_float
from ..sizes import Unsupported
from .call import Call, fixed, translates


def _normalize(
    call: Call, x: Value, count: int, gain: Value | None, bias: Value | None, eps: float, rms: bool
) -> Value:
    """Over the last `count` dimensions."""
    b, x = call.b, call.tensor(x)
    width = call.sizes.size(math.prod(call.example(0).shape[-count:]))
    if bias and not gain:
        gain = b.full(1, bias.type)
    affine = [b.reshape(call.tensor(v), (width,)) for v in (gain, bias) if v]
    rows = b.reshape(x, (*x.shape[:-count], width))
    return b.op("layer_norm", [rows, *affine], rows.type, epsilon=float(eps), rms=rms)


@translates("layer_norm")
def layer_norm(
    call: Call,
    x: Value,
    shape: Sequence[int],
    gain: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
    _cudnn: bool = True,
) -> Value:
    return _normalize(call, x, len(shape), gain, bias, eps, rms=False)


def _normalize_over(
    b: Builder,
    x: Value,
    dims: Sequence[int],
    affine: tuple[Value | None, Value | None],
    affine_shape: Shape,
    eps: float,
) -> list[Value]:
    """Also returns the mean and the variance."""
    gain, bias = affine
    if bias and not gain:
        gain = b.full(1, bias.type)
    vectors = [b.reshape(v, affine_shape) for v in (gain, bias) if v]
    kept = Type(wide_float(x.dtype), tuple(1 if d in dims else n for d, n in enumerate(x.shape)))
    types = [x.type, kept, kept]
    return b.results("normalize", [x, *vectors], types, dims=list(dims), epsilon=float(eps))


@translates("group_norm")
def group_norm(
    call: Call,
    x: Value,
    groups: int,
    gain: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
    _cudnn: bool = True,
) -> Value:
    """A group's statistics follow from those of its channels.

    So the image is never reshaped, and keeps its sharding and its order in memory.
    """
    b, groups = call.b, fixed(groups, "a number of groups")
    _, means, variances = _normalize_over(b, x, range(2, x.rank), (None, None), (), eps)
    grouped = (x.shape[0], groups, fixed(x.shape[1], "a number of channels") // groups)

    def group_mean(y: Value) -> Value:
        mean = b.reduce("mean", b.reshape(y, grouped), [2], keep=True)
        return b.reshape(b.broadcast(mean, grouped), y.shape)

    mean = group_mean(means)
    scale = b.apply("rsqrt", group_mean(variances + (means - mean) * (means - mean)) + eps)
    scale = scale * b.cast(_per_channel(b, gain, x), scale.dtype) if gain else scale
    # The result is the same for any centre. With this one, the gradient takes two sums per channel.
    centre = b.op("stop_gradient", [means], means.type)
    shift = (centre - mean) * scale
    shift = shift + b.cast(_per_channel(b, bias, x), shift.dtype) if bias else shift
    return (b.widen(x) - centre) * scale + shift


@translates("instance_norm")
def instance_norm(
    call: Call, x: Value, gain: Value | None, bias: Value | None, *rest: Any
) -> Value:
    mean, variance, uses_own_statistics, momentum, eps, cudnn = rest
    if not uses_own_statistics:
        return batch_norm(call, x, gain, bias, mean, variance, False, momentum, eps, cudnn)
    if mean or variance:
        raise Unsupported("running statistics that it updates: call torch.instance_norm")
    return _normalize_over(call.b, x, range(2, x.rank), (gain, bias), _channel_shape(x), eps)[0]


def _channel_shape(x: Value) -> Shape:
    return (x.shape[1], *[1] * (x.rank - 2))


def _per_channel(b: Builder, vector: Value, x: Value) -> Value:
    return b.reshape(b.widen(vector), _channel_shape(x))


@translates("rms_norm")
def rms_norm(
    call: Call, x: Value, shape: Sequence[int], gain: Value | None = None, eps: float | None = None
) -> Value:
    eps = (
        torch.finfo(torch.float64 if call.wide == "f64" else torch.float32).eps
        if eps is None
        else eps
    )
    return _normalize(call, x, len(shape), gain, None, eps, rms=True)


@translates("batch_norm")
def batch_norm(
    call: Call,
    x: Value,
    gain: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    training: bool,
    _momentum: float,
    eps: float,
    _cudnn: bool,
) -> Value:
    if training and (mean or variance):
        raise Unsupported("running statistics that it updates unseen")
    if training:
        return batch_norm_in_training(call, x, gain, bias, None, None, True, 0, eps)[0]
    b = call.b
    scale = b.apply("rsqrt", _per_channel(b, variance, x) + eps)
    scale = scale * _per_channel(b, gain, x) if gain else scale
    result = (b.widen(x) - _per_channel(b, mean, x)) * scale
    return result + _per_channel(b, bias, x) if bias else result


@translates("_native_batch_norm_legit_functional")
def batch_norm_in_training(call: Call, x: Value, *rest: Any) -> list[Value]:
    """Also returns the batch's mean and inverse deviation, and the new running statistics."""
    gain, bias, running_mean, running_variance, training, momentum, eps = rest
    if not training:
        raise Unsupported("running statistics that it only reads")
    b, dims = call.b, [0, *range(2, x.rank)]
    result, mean, variance = _normalize_over(b, x, dims, (gain, bias), _channel_shape(x), eps)
    mean, variance = (b.reshape(y, x.shape[1:2]) for y in (mean, variance))
    count = call.tensor(math.prod(call.example(0).shape[dim] for dim in dims), mean.dtype)
    statistics = [mean, b.apply("rsqrt", variance + eps)]
    for old, new in ((running_mean, mean), (running_variance, variance * count / (count - 1))):
        if old:
            statistics.append(b.cast(old, new.dtype) * (1 - momentum) + new * momentum)
    return [result, *(b.op("stop_gradient", [y], y.type) for y in statistics)]


@translates("_native_batch_norm_legit.no_stats")
def batch_norm_without_running_statistics(
    call: Call, x: Value, gain: Value | None, bias: Value | None, *rest: Any
) -> list[Value]:
    return batch_norm_in_training(call, x, gain, bias, None, None, *rest)


@translates("_native_batch_norm_legit_no_training")
def batch_norm_with_statistics(call: Call, *arguments: Any) -> list[Value]:
    x, gain, bias, mean, variance, momentum, eps = arguments
    result = batch_norm(call, x, gain, bias, mean, variance, False, momentum, eps, False)
    return [result, *(call.b.full(0, unused) for unused in call.types[1:])]
