"""Convolutions. A transposed one is the gradient of a plain one's input, with the same weight."""

from collections.abc import Sequence
from typing import Any

from ...spmd.builder import Builder
from ...spmd.graph import Value
from ...spmd.types import Type
from .call import Call, fixed, translates

Steps = Sequence[int]


def _windows(
    weight: Value, stride: Steps, padding: Steps, dilation: Steps, groups: int
) -> dict[str, Any]:
    """The attributes that a convolution and its gradients share."""
    spatial = weight.rank - 2

    def each(steps: Steps) -> list[int]:  # PyTorch lets one number stand for all dimensions.
        return [fixed(step, "a window") for step in (list(steps) * spatial)[:spatial]]

    return {
        "equation": f"bi{'ABC'[:spatial]},oi{'MNO'[:spatial]}->bo{'ABC'[:spatial]}",
        "strides": each(stride),
        "low": each(padding),
        "kernel_dilation": each(dilation),
        "groups": fixed(groups, "a number of groups"),
    }


def _apply(
    b: Builder, x: Value, weight: Value, type: Type, transposed: bool, windows: dict[str, Any]
) -> Value:
    for size in weight.shape[2:]:
        fixed(size, "a window")
    if transposed:
        return b.op("convolution_input_gradient", [weight, x], type, **windows)
    plain = {"high": windows["low"], "input_dilation": [1] * (x.rank - 2)}
    return b.op("convolution", [x, weight], type, **plain | windows)


def _layer(
    call: Call,
    x: Value,
    weight: Value,
    bias: Value | None,
    transposed: bool,
    windows: dict[str, Any],
) -> Value:
    b, batch = call.b, (1,) * (weight.rank - x.rank)
    type = Type(x.dtype, batch + call.shape)
    y = _apply(b, b.reshape(x, batch + x.shape), weight, type, transposed, windows)
    return y + b.reshape(bias, (*bias.shape, *[1] * (weight.rank - 2))) if bias else y


@translates("conv1d conv2d conv3d conv1d.padding conv2d.padding conv3d.padding")
def convolution(
    call: Call,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Steps = (1,),
    padding: Steps | str = (0,),
    dilation: Steps = (1,),
    groups: int = 1,
) -> Value:
    windows = _windows(
        weight, stride, (0,) if isinstance(padding, str) else padding, dilation, groups
    )
    if padding == "same":
        pairs = zip(weight.shape[2:], windows["kernel_dilation"], strict=True)
        totals = [(fixed(width, "a window") - 1) * gap for width, gap in pairs]
        windows |= {"low": [n // 2 for n in totals], "high": [n - n // 2 for n in totals]}
    return _layer(call, x, weight, bias, False, windows)


@translates("conv_transpose1d conv_transpose2d.input conv_transpose3d.input")
def transposed_convolution(
    call: Call,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Steps = (1,),
    padding: Steps = (0,),
    output_padding: Steps = (0,),  # the result's shape already says it
    groups: int = 1,
    dilation: Steps = (1,),
) -> Value:
    return _layer(call, x, weight, bias, True, _windows(weight, stride, padding, dilation, groups))


@translates("convolution _convolution")
def general_convolution(call: Call, x: Value, weight: Value, *rest: Any) -> Value:
    bias, stride, padding, dilation, transposed, _output_padding, groups = rest[:7]
    windows = _windows(weight, stride, padding, dilation, groups)
    return _layer(call, x, weight, bias, transposed, windows)


@translates("convolution_backward")
def convolution_backward(
    call: Call, dy: Value, x: Value, weight: Value, *rest: Any
) -> list[Value | None]:
    """The gradients of the input, the weight and the bias, or None where the op has no result."""
    _bias_shape, stride, padding, dilation, transposed, _output_padding, groups, _wanted = rest
    b, windows = call.b, _windows(weight, stride, padding, dilation, groups)
    dx = _apply(b, dy, weight, x.type, not transposed, windows)
    images = [dy, x] if transposed else [x, dy]
    dweight = b.op("convolution_kernel_gradient", images, weight.type, **windows)
    gradients = [dx, dweight, b.reduce("sum", dy, [0, *range(2, dy.rank)])]
    return [
        gradient if type else None for gradient, type in zip(gradients, call.types, strict=True)
    ]
