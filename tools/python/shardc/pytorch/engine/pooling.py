"""Pooling of images with two or three sides, on PyTorch's kernels.

The gradients' kernels read only the shape of the image, so that need not be saved.
"""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor

__all__ = ["max_pool", "max_pool_gradient", "sum_pool", "sum_pool_gradient"]

SUMS = {"count_include_pad": True, "divisor_override": 1}


def _kernel(name: str, x: Tensor) -> Any:
    return getattr(torch.ops.aten, name.format(x.ndim - 2)).default


def _image_like(dy: Tensor, size: Sequence[int]) -> Tensor:
    """The gradient takes the image's order in memory, which is best left as that of `dy`."""
    last = torch.channels_last if dy.ndim == 4 else torch.channels_last_3d
    order = torch.contiguous_format if dy.is_contiguous() or dy.stride(1) != 1 else last
    shape = (*dy.shape[:2], *size)
    return torch.empty(shape, dtype=dy.dtype, device=dy.device, memory_format=order)


def max_pool(x: Tensor, **windows: Any) -> tuple[Tensor, Tensor]:
    return cast(tuple[Tensor, Tensor], _kernel("max_pool{}d_with_indices", x)(x, **windows))


def max_pool_gradient(
    dy: Tensor, indices: Tensor, *, size: Sequence[int], **windows: Any
) -> Tensor:
    backward = _kernel("max_pool{}d_with_indices_backward", dy)
    return cast(Tensor, backward(dy, _image_like(dy, size), indices=indices, **windows))


def sum_pool(x: Tensor, **windows: Any) -> Tensor:
    return cast(Tensor, _kernel("avg_pool{}d", x)(x, **windows, **SUMS))


def sum_pool_gradient(dy: Tensor, *, size: Sequence[int], **windows: Any) -> Tensor:
    backward = _kernel("avg_pool{}d_backward", dy)
    return cast(Tensor, backward(dy, _image_like(dy, size), **windows, **SUMS))
