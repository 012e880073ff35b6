"""Interpolation of images: at the points of a grid, or to a new size by one dimension at a time.

PyTorch's decompositions pick other pixels than its kernels do, at scales that leave a size as it
was or double it.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils import _pytree

from ...spmd.graph import Value
from ...spmd.types import ELEMENT_TYPES, FLOATS, largest, replaced
from ..sizes import Unsupported, expression
from .call import Call, constant, fixed, translates

GRID_MODES = ("linear", "nearest", "cubic")
GRID_PADDINGS = ("zeros", "border", "reflection")
# No filter is wider, in units of the distance between results: Lanczos's has a radius of 3, and
# aligned corners may double that distance.
WIDEST_FILTER = 12


def _sizes(call: Call, x: Value) -> list[tuple[int, int]]:
    """The old and the new size of each of the image's dimensions."""
    pairs = zip(x.shape[2:], call.shape[2:], strict=True)
    return [(fixed(old, "an image size"), fixed(new, "an image size")) for old, new in pairs]


def _varies(call: Call, x: Value) -> bool:
    return not all(isinstance(size, int) for size in (*x.shape[2:], *call.shape[2:]))


def _source_places(
    call: Call, x: Value, dim: int, given: Any, offset: float = 0, align_corners: bool = False
) -> Value:
    """Where each result lies among the pixels along `dim`, for sizes that only a call knows."""
    b, scale = call.b, dict(enumerate(_pytree.tree_leaves(given), 2)).get(dim)
    old, new = (b.cast(b.size_value(shape[dim]), call.wide) for shape in (x.shape, call.shape))
    places = b.cast(b.iota(call.shape[dim]), call.wide)
    if align_corners:
        return places * ((old - 1) / b.apply("max", new - 1, 1))
    return b.apply("max", (places + offset) * (1 / scale if scale else old / new) - offset, 0)


def _pixel(call: Call, x: Value, dim: int, place: Value) -> Value:
    return call.b.apply("min", call.b.cast(place, "i64"), call.b.size_value(x.shape[dim]) - 1)


def _overloads(*names: str) -> str:
    return " ".join(f"{name} {name}.vec" for name in names)


@translates(_overloads(*(f"upsample_nearest{rank}d" for rank in "123")))
@translates(_overloads(*(f"_upsample_nearest_exact{rank}d" for rank in "123")))
def nearest(call: Call, x: Value, *options: Any) -> Value:
    """PyTorch's kernels differ among themselves, so the op itself resizes an image of indices.

    It takes another kernel for four or more channels that lie last in memory.
    """
    if _varies(call, x) and "exact" not in call.name:
        for dim in range(2, x.rank):
            x = call.b.take(x, dim, _pixel(call, x, dim, _source_places(call, x, dim, options[1:])))
        return x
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
    if _varies(call, x):
        for dim in range(2, x.rank):
            place = _source_places(call, x, dim, given, 0.5, align_corners)
            pixel = _pixel(call, x, dim, place)
            rest = b.reshape(
                place - b.cast(pixel, x.dtype), (*pixel.shape, *[1] * (x.rank - 1 - dim))
            )
            first, second = (b.take(x, dim, at) for at in (pixel, _pixel(call, x, dim, pixel + 1)))
            x = first * (rest * -1 + 1) + second * rest
        return x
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


def _taps(call: Call, x: Value, dim: int, options: Sequence[Any]) -> list[torch.Tensor]:
    """The pixels that each result reads along `dim` and their weights, both as [new, taps].

    The op itself resizes combs, whose teeth lie so far apart that a result meets at most one. Teeth
    of height 1 give its weight, and teeth as high as their index give the weight times the index.
    """
    flags = [option for option in options if isinstance(option, bool)]
    sizes, scales, across = _sizes(call, x), [*options[len(flags) :], None, None][:2], 5 - dim
    old, new = sizes[dim - 2]
    # The area filter changes if the other dimension grows, so the combs then grow across too.
    grows = (scales[across - 2] or sizes[across - 2][1] / sizes[across - 2][0]) > 1
    scales[across - 2] = None
    period = min(old, WIDEST_FILTER * math.ceil(old / new) + 3)
    pixels, phases = torch.arange(old, device="cpu"), torch.arange(period, device="cpu")
    combs = (pixels % period == phases[:, None]).to(getattr(torch, ELEMENT_TYPES[call.wide]))
    images = torch.stack([torch.stack([combs, combs * pixels])] * 3, across)
    size = replaced((4 if grows else 2,) * 2, dim - 2, new)
    weights, products = call.node.target(images, size, *flags, *scales).select(across, 0).mT
    indices = (products / weights).nan_to_num(0).round().clamp(0, old - 1).long()
    count = int((weights != 0).sum(1).max())
    used = (weights == 0).argsort(dim=1, stable=True)[:, :count]
    # A spare tap repeats the first, so that it reads no NaN or infinity from afar.
    indices, weights = indices.gather(1, used), weights.gather(1, used)
    return [indices.where(weights != 0, indices[:, :1]), weights]


@translates("_upsample_bilinear2d_aa _upsample_bicubic2d_aa _upsample_lanczos2d_aa")
@translates("_upsample_inter_area2d")
def filtered(call: Call, x: Value, _size: Any, *options: Any) -> Value:
    """The options are `align_corners`, where the op has it, and any of the two scales."""
    if x.dtype not in FLOATS:
        raise Unsupported("interpolation of integers")
    b, y = call.b, call.b.widen(x)
    for dim in (2, 3) if x.shape != call.shape else ():
        indices, weights = _taps(call, x, dim, options)
        weights = weights.view(*weights.shape, *[1] * (3 - dim))
        y = b.reduce("sum", b.take(y, dim, constant(b, indices)) * constant(b, weights), [dim + 1])
    return y


@translates("grid_sampler_2d grid_sampler_3d")
def grid_sample(
    call: Call, x: Value, grid: Value, mode: int, padding: int, align_corners: bool
) -> Value:
    options = {"mode": GRID_MODES[mode], "padding": GRID_PADDINGS[padding]}
    return call.b.op("grid_sample", [x, grid], call.type, align_corners=align_corners, **options)
