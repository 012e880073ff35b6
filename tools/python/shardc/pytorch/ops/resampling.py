"""Interpolation of images of a fixed size, one dimension after another.

PyTorch's decompositions pick other pixels than its kernels do, at scales that leave a size as it
was or double it.
"""

from typing import Any

import torch
from torch.utils import _pytree

from ...spmd.graph import Value
from ...spmd.types import ELEMENT_TYPES, FLOATS, largest, replaced
from ..sizes import Unsupported, expression
from .call import Call, constant, fixed, translates


def _sizes(call: Call, x: Value) -> list[tuple[int, int]]:
    """The old and the new size of each of the image's dimensions."""
    pairs = zip(x.shape[2:], call.shape[2:], strict=True)
    return [(fixed(old, "an image size"), fixed(new, "an image size")) for old, new in pairs]


def _overloads(*names: str) -> str:
    return " ".join(f"{name} {name}.vec" for name in names)


@translates(_overloads(*(f"upsample_nearest{rank}d" for rank in "123")))
@translates(_overloads(*(f"_upsample_nearest_exact{rank}d" for rank in "123")))
def nearest(call: Call, x: Value, *options: Any) -> Value:
    """PyTorch's kernels differ among themselves, so the op itself resizes an image of indices.

    It takes another kernel for four or more channels that lie last in memory.
    """
    channels_last = expression(call.example(0).stride(1)) == 1 and largest(x.shape[1]) >= 4
    image = (1, 4 if channels_last else 1, *(old for old, _ in _sizes(call, x)))
    for dim in range(2, x.rank):
        indices = torch.arange(image[dim], dtype=torch.float32, device="cpu")
        indices = indices.view(replaced((1,) * x.rank, dim, -1)).expand(image)
        indices = indices.movedim(1, -1).contiguous().movedim(-1, 1)
        picked = call.node.target(indices, *options)
        picked = picked.movedim(dim, 0).flatten(1)[:, 0].long()
        if picked.tolist() != list(range(image[dim])):
            x = call.b.take(x, dim, constant(call.b, picked))
    return x


@translates(_overloads("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"))
def linear(call: Call, x: Value, _size: Any, align_corners: bool, *given: Any) -> Value:
    """The scales come as a list or one by one, and any may be missing."""
    if x.dtype not in FLOATS:
        raise Unsupported("interpolation of integers")
    b, x, scales = call.b, call.b.widen(x), dict(enumerate(_pytree.tree_leaves(given)))
    for i, (old, new) in enumerate(_sizes(call, x)):
        if old == new:
            continue
        places = torch.arange(new, dtype=getattr(torch, ELEMENT_TYPES[x.dtype]), device="cpu")
        if align_corners:
            places = places * ((old - 1) / max(new - 1, 1))
        else:
            step = 1 / scales[i] if scales.get(i) else old / new
            places = ((places + 0.5) * step - 0.5).clamp(min=0)
        before = places.long().clamp(max=old - 1)
        share = (places - before).clamp(0, 1).view(-1, *[1] * (x.rank - 3 - i))
        first, second = (
            b.take(x, i + 2, constant(b, index))
            for index in (before, (before + 1).clamp(max=old - 1))
        )
        x = first * constant(b, 1 - share) + second * constant(b, share)
    return x
