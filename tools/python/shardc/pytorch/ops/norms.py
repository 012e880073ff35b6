"""Layer, group, instance, batch and RMS norm."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from ...spmd.builder import Builder
from ...spmd.graph import Value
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
    b, groups = call.b, fixed(groups, "a number of groups")
    channels = fixed(x.shape[1], "a number of channels")
    width = call.sizes.size(channels // groups * math.prod(call.example(0).shape[2:]))
    rows = b.reshape(b.widen(x), (x.shape[0], groups, width))
    x = b.reshape(b.op("layer_norm", [rows], rows.type, epsilon=float(eps)), x.shape)
    x = x * _per_channel(b, gain, x) if gain else x
    return x + _per_channel(b, bias, x) if bias else x


@translates("instance_norm")
def instance_norm(
    call: Call, x: Value, gain: Value | None, bias: Value | None, *rest: Any
) -> Value:
    mean, variance, uses_own_statistics, momentum, eps, cudnn = rest
    if not uses_own_statistics:
        return batch_norm(call, x, gain, bias, mean, variance, False, momentum, eps, cudnn)
    if mean or variance:
        raise Unsupported("running statistics that it updates: call eval() on the layer")
    return group_norm(call, x, fixed(x.shape[1], "a number of channels"), gain, bias, eps)


def _per_channel(b: Builder, vector: Value, x: Value) -> Value:
    return b.reshape(b.widen(vector), (x.shape[1], *[1] * (x.rank - 2)))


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
    if training:
        raise Unsupported("the batch's own statistics: call eval() on the layer")
    b = call.b
    scale = b.apply("rsqrt", _per_channel(b, variance, x) + eps)
    scale = scale * _per_channel(b, gain, x) if gain else scale
    result = (b.widen(x) - _per_channel(b, mean, x)) * scale
    return result + _per_channel(b, bias, x) if bias else result


@translates("_native_batch_norm_legit_functional")
def batch_norm_in_training(call: Call, x: Value, *rest: Any) -> list[Value]:
    """Also returns the batch's mean and inverse deviation, and the new running statistics."""
    gain, bias, running_mean, running_variance, training, momentum, eps = rest
    if not call.is_hosted or not training:
        raise Unsupported("batch norm in training: call eval() on the layer")
    b, dims = call.b, [0, *range(2, x.rank)]
    count = math.prod(fixed(x.shape[dim], "a batch") for dim in dims)
    mean = b.reduce("sum", b.widen(x), dims) / count
    centred = b.widen(x) - _per_channel(b, mean, x)
    squares = b.reduce("sum", centred * centred, dims)
    inverse = b.apply("rsqrt", squares / count + eps)
    result = centred * _per_channel(b, inverse * b.cast(gain, mean.dtype) if gain else inverse, x)
    result = result + b.cast(_per_channel(b, bias, x), mean.dtype) if bias else result
    statistics = [mean, inverse]
    for old, new in ((running_mean, mean), (running_variance, squares / (count - 1))):
        if old:
            statistics.append(b.cast(old, new.dtype) * (1 - momentum) + new * momentum)
    return [result, *(b.op("stop_gradient", [y], y.type) for y in statistics)]


@translates("_native_batch_norm_legit.no_stats")
def batch_norm_without_running_statistics(
    call: Call, x: Value, gain: Value | None, bias: Value | None, *rest: Any
) -> list[Value]:
    if not call.is_hosted:
        raise Unsupported("batch norm with the batch's own statistics")
    return batch_norm_in_training(call, x, gain, bias, None, None, *rest)


@translates("_native_batch_norm_legit_no_training")
def batch_norm_with_statistics(call: Call, *arguments: Any) -> list[Value]:
    x, gain, bias, mean, variance, momentum, eps = arguments
    result = batch_norm(call, x, gain, bias, mean, variance, False, momentum, eps, False)
    return [result, *(call.b.full(0, unused) for unused in call.types[1:])]
