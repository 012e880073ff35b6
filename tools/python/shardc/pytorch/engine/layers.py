"""Norms and convolutions, on PyTorch's kernels. A row's statistics are always float32."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor

__all__ = [
    "convolution",
    "convolution_input_gradient",
    "convolution_kernel_gradient",
    "layer_norm",
    "layer_norm_backward",
    "rms_norm",
    "rms_norm_backward",
]

aten = torch.ops.aten


def _parameter(x: Tensor, vector: Tensor | None, default: float) -> Tensor | None:
    """On the CPU, only float32 parameters give float32 statistics of a 16-bit input."""
    if x.is_cuda or x.dtype == torch.float32:
        return vector
    return (
        x.new_full(x.shape[-1:], default, dtype=torch.float32) if vector is None else vector.float()
    )


def layer_norm(
    x: Tensor, gain: Tensor | None = None, bias: Tensor | None = None, *, epsilon: float
) -> tuple[Tensor, Tensor, Tensor]:
    affine = _parameter(x, gain, 1), _parameter(x, bias, 0)
    y, mean, scale = torch.native_layer_norm(x, x.shape[-1:], *affine, epsilon)
    return y, scale.float(), mean.float()


def layer_norm_backward(
    dy: Tensor, x: Tensor, scale: Tensor, mean: Tensor, gain: Tensor | None = None, *, of_gain: bool
) -> tuple[Tensor, Tensor | None]:
    dx, dgain, _ = aten.native_layer_norm_backward.default(
        dy, x, x.shape[-1:], mean, scale, _parameter(x, gain, 1), None, [True, of_gain, False]
    )
    return dx, dgain.to(x.dtype) if of_gain else None


def rms_norm(
    x: Tensor, gain: Tensor | None = None, bias: Tensor | None = None, *, epsilon: float
) -> tuple[Tensor, Tensor]:
    if x.is_cuda and bias is None:
        y, scale = aten._fused_rms_norm.default(x, x.shape[-1:], gain, epsilon)
        return y, scale.reshape(*x.shape[:-1], 1)
    length = torch.linalg.vector_norm(x, dim=-1, keepdim=True, dtype=torch.float32)
    scale = length.square_().div_(x.shape[-1]).add_(epsilon).rsqrt_()
    y = x * scale if gain is None else (x * scale).mul_(gain)
    return (y if bias is None else y.add_(bias)).to(x.dtype), scale


def rms_norm_backward(
    dy: Tensor, x: Tensor, scale: Tensor, gain: Tensor | None = None, *, of_gain: bool
) -> tuple[Tensor, Tensor | None]:
    if x.is_cuda:
        backward = aten._fused_rms_norm_backward.default
        dx, dgain = backward(dy, x, x.shape[-1:], scale, gain, [True, of_gain])
        return dx, dgain
    # The CPU has no such kernel. That of layer norm, given a mean of 0, differs only in that it
    # subtracts scale * mean(dy * gain).
    wide, gain = dy.float(), None if gain is None else gain.float()
    zeros = torch.zeros_like(scale)
    dx, dgain = layer_norm_backward(wide, x.float(), scale, zeros, gain, of_gain=of_gain)
    total = wide.sum(-1) if gain is None else wide @ gain
    dx.add_(total.unsqueeze(-1).mul_(scale), alpha=1 / x.shape[-1])
    return dx.to(x.dtype), None if dgain is None else dgain.to(x.dtype)


def _edges(
    sizes: Sequence[int],
    widths: Sequence[int],
    places: Sequence[int],
    stride: Sequence[int],
    dilation: Sequence[int],
    padding: Sequence[int],
) -> list[int]:
    """The padding to add beforehand, in the order of `constant_pad_nd`.

    A convolution pads both ends alike, which will do only if it gives the wanted number of windows.
    """
    edges: list[int] = []
    for dim in range(len(stride)):
        reach = (places[dim + 2] - 1) * stride[dim] + (widths[dim + 2] - 1) * dilation[dim] + 1
        spare = sizes[dim + 2] + 2 * padding[dim] - reach
        fits = 0 <= spare < stride[dim] and padding[dim] >= 0
        edges = [0, 0, *edges] if fits else [padding[dim], padding[dim] - spare, *edges]
    return edges


def _options(edges: Sequence[int], groups: int, windows: dict[str, Any]) -> tuple[Any, ...]:
    """The arguments that ATen's convolution and its backward op share."""
    low = reversed(edges[::2])
    padding = [whole - done for whole, done in zip(windows["padding"], low, strict=True)]
    return windows["stride"], padding, windows["dilation"], False, [0] * len(padding), groups


def _padded(x: Tensor, edges: Sequence[int]) -> Tensor:
    return torch.constant_pad_nd(x, edges) if any(edges) else x


def convolution(
    x: Tensor, kernel: Tensor, *, groups: int, shape: Sequence[int], **windows: Any
) -> Tensor:
    edges = _edges(x.shape, kernel.shape, shape, **windows)
    return torch.convolution(_padded(x, edges), kernel, None, *_options(edges, groups, windows))


def convolution_kernel_gradient(
    x: Tensor, dy: Tensor, *, groups: int, shape: Sequence[int], **windows: Any
) -> Tensor:
    edges = _edges(x.shape, shape, dy.shape, **windows)
    options = *_options(edges, groups, windows), [False, True, False]
    backward = aten.convolution_backward.default
    return cast(Tensor, backward(dy, _padded(x, edges), x.new_empty(shape), None, *options)[1])


def convolution_input_gradient(
    kernel: Tensor, dy: Tensor, *, groups: int, shape: Sequence[int], **windows: Any
) -> Tensor:
    edges = _edges(shape, kernel.shape, dy.shape, **windows)
    options = *_options(edges, groups, windows), [True, False, False]
    x = _padded(dy.new_empty(shape), edges)
    dx = aten.convolution_backward.default(dy, x, kernel, None, *options)[0]
    return _padded(dx, [-edge for edge in edges])
