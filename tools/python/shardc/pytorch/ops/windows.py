"""Convolution, and pooling, whose windows become dimensions that a reduction removes."""

import math
from collections.abc import Sequence
from typing import Any

from ...spmd.graph import Value
from ...spmd.types import FLOATS, Size, Type, replaced
from ..sizes import Unsupported
from .call import Call, fixed, translates
from .reduction import first_extreme

Steps = Sequence[int]


def _per_dimension(steps: Steps, count: int) -> list[int]:
    """PyTorch lets one number stand for all dimensions."""
    return (list(steps) * count)[:count]


def _windows(
    call: Call,
    x: Value,
    widths: Sequence[Size],
    stride: Steps,
    padding: Steps,
    gaps: Steps,
    fill: float,
) -> Value:
    """Replaces each of the last dimensions by two: the windows, and the elements of each.

    Windows that tile the input are a reshape. Others are gathered.
    """
    b, count = call.b, len(widths)
    stride, padding, gaps = (_per_dimension(steps, count) for steps in (stride, padding, gaps))
    for i in reversed(range(count)):
        dim = x.rank - 2 * (count - i) + 1
        size, windows = (fixed(n, "an image size") for n in (x.shape[dim], call.shape[i - count]))
        width = fixed(widths[i], "a window")
        reach = (windows - 1) * stride[i] + (width - 1) * gaps[i] + 1
        if padding[i] or reach > size:
            edges = (padding[i], reach - size - padding[i])
            low, high = ([edge * (d == dim) for d in range(x.rank)] for edge in edges)
            type = Type(x.dtype, replaced(x.shape, dim, reach))
            x = b.op("pad", [x, b.scalar(fill, x.dtype)], type, low=low, high=high)
        if stride[i] == width and gaps[i] == 1:
            x = b.reshape(b.slice(x, dim, 0, reach), replaced(x.shape, dim, windows, width))
        else:
            starts = b.reshape(b.iota(windows), (windows, 1)) * stride[i]
            x = b.take(x, dim, starts + b.iota(width) * gaps[i])
    return x


@translates("unfold")
def unfold(call: Call, x: Value, dim: int, width: int, step: int) -> Value:
    b = call.b
    if not x.rank:
        return b.broadcast(x, call.shape)
    dim %= x.rank
    count = call.shape[dim]
    starts = b.reshape(b.iota(count), (count, 1)) * fixed(step, "a step")
    return b.move(b.take(x, dim, starts + b.iota(fixed(width, "a window"))), dim + 1, -1)


@translates("conv1d conv2d conv3d")
def convolution(
    call: Call,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Steps = (1,),
    padding: Steps = (0,),
    dilation: Steps = (1,),
    groups: int = 1,
) -> Value:
    b, spatial = call.b, weight.rank - 2
    unbatched = (1,) * (weight.rank - x.rank)
    for size in (*x.shape[-spatial:], *weight.shape[2:]):
        fixed(size, "an image size")
    places, padding = "ABC"[:spatial], _per_dimension(padding, spatial)
    result = b.op(
        "convolution",
        [b.reshape(x, unbatched + x.shape), weight],
        Type(x.dtype, unbatched + call.shape),
        equation=f"bi{places},oi{'MNO'[:spatial]}->bo{places}",
        strides=_per_dimension(stride, spatial),
        low=padding,
        high=padding,
        input_dilation=[1] * spatial,
        kernel_dilation=_per_dimension(dilation, spatial),
        groups=groups,
    )
    return result + b.reshape(bias, (*bias.shape, *[1] * spatial)) if bias else result


@translates("convolution")
def general_convolution(call: Call, *arguments: Any) -> Value:
    x, weight, bias, stride, padding, dilation, transposed, _output_padding, groups = arguments
    if transposed:
        raise Unsupported("a transposed convolution")
    return convolution(call, x, weight, bias, stride, padding, dilation, groups)


def _pooled(call: Call, kind: str, windows: Value, count: int) -> Value:
    return call.b.reduce(kind, windows, range(-1, -2 * count, -2))


@translates("max_pool1d max_pool2d max_pool3d")
def max_pool(
    call: Call,
    x: Value,
    widths: Steps,
    stride: Steps = (),
    padding: Steps = (0,),
    dilation: Steps = (1,),
    _ceil: bool = False,
) -> Value:
    if x.dtype not in FLOATS:
        raise Unsupported("pooling of integers")
    count = int(call.name[-2])
    widths = _per_dimension(widths, count)
    windows = _windows(call, x, widths, stride or widths, padding, dilation, -math.inf)
    if not call.trains:
        return _pooled(call, "max", windows, count)
    lead, last = x.rank - count, windows.rank
    order = [*range(lead), *range(lead, last, 2), *range(lead + 1, last, 2)]
    rows = call.b.reshape(call.b.transpose(windows, order), (*call.shape, math.prod(widths)))
    return first_extreme(call, rows, -1)


@translates("avg_pool1d avg_pool2d avg_pool3d")
def average_pool(
    call: Call,
    x: Value,
    widths: Steps,
    stride: Steps = (),
    padding: Steps = (0,),
    ceil: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> Value:
    if ceil or divisor or (any(padding) and not counts_padding):
        raise Unsupported("another divisor than the window's size")
    count = int(call.name[-2])
    widths = _per_dimension(widths, count)
    return _pooled(
        call, "mean", _windows(call, x, widths, stride or widths, padding, (1,), 0), count
    )


@translates("adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d")
def adaptive_average_pool(call: Call, x: Value, sizes: Steps) -> Value:
    pairs = zip(x.shape[-len(sizes) :], sizes, strict=True)
    widths, rests = zip(
        *(divmod(fixed(n, "an image size"), size) for n, size in pairs), strict=True
    )
    if any(rests):
        raise Unsupported("windows of unequal sizes")
    return average_pool(call, x, widths)
