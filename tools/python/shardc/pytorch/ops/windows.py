"""Convolution."""

from collections.abc import Sequence
from typing import Any

from ...spmd.graph import Value
from ...spmd.types import Type
from ..sizes import Unsupported
from .call import Call, fixed, translates

Steps = Sequence[int]


def _per_dimension(steps: Steps, count: int) -> list[int]:
    """PyTorch lets one number stand for all dimensions."""
    return (list(steps) * count)[:count]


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
