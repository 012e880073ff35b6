"""Pooling over a tensor's last dimensions, and the ops that lay its windows out."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...spmd.builder import Builder
from ...spmd.graph import Value
from ...spmd.types import Shape, Size, Type, largest
from .call import Call, fixed, translates

Steps = Sequence[int]


def _names(pattern: str) -> str:
    return " ".join(pattern.format(count) for count in (1, 2, 3))


def _sides(call: Call) -> int:
    """How many dimensions the op pools, as its name says."""
    return int(next(filter(str.isdigit, call.name)))


@dataclass
class Windows:
    """The windows along each of the last dimensions."""

    sizes: Steps
    strides: Steps
    low: Steps
    dilation: Steps

    @staticmethod
    def of(count: int, sizes: Steps, strides: Steps, low: Steps, dilation: Steps) -> "Windows":
        """PyTorch lets one number stand for all dimensions, and the windows for their strides."""
        lists = (sizes, strides or sizes, low, dilation)
        return Windows(*([fixed(n, "a window") for n in (list(x) * count)[:count]] for x in lists))

    def op(self, b: Builder, name: str, x: Value, type: Type, **options: Any) -> Value:
        ones = [1] * (x.rank - len(self.sizes))
        lists = {"window": self.sizes, "strides": self.strides, "dilation": self.dilation}
        options |= {key: [*ones, *steps] for key, steps in lists.items()}
        return b.op(name, [x], type, low=[*(0 for _ in ones), *self.low], **options)

    def offsets(self, b: Builder, x: Value, shape: Shape) -> Value:
        """Where each maximum lies in its window. The gradient has the same op, and shares it."""
        dtype = "ui8" if math.prod(self.sizes) <= 256 else "i32"
        return b.cast(self.op(b, "pool_argmax", x, Type(dtype, shape)), "i64")

    def starts(self, b: Builder, side: int, shape: Shape) -> Value:
        """The index at which each window starts along one side."""
        return _places(b, shape, side - len(self.sizes)) * self.strides[side] - self.low[side]


def _places(b: Builder, shape: Shape, dim: int) -> Value:
    """The indices along a dimension, which is counted from the end."""
    return b.reshape(b.iota(shape[dim]), (shape[dim], *[1] * (-1 - dim)))


def _digits(b: Builder, number: Value, bases: Steps) -> list[Value]:
    minors = (math.prod(bases[i + 1 :]) for i in range(len(bases)))
    return [b.apply("rem", number / minor, base) for minor, base in zip(minors, bases, strict=True)]


def _flat_index(b: Builder, indices: Sequence[Value], image: Shape) -> Value:
    flat = indices[0]
    for index, size in zip(indices[1:], image[len(image) - len(indices) + 1 :], strict=True):
        flat = flat * b.size_value(size) + index
    return flat


@translates(_names("max_pool{}d") + " " + _names("max_pool{}d_with_indices"))
def max_pool(
    call: Call,
    x: Value,
    sizes: Steps,
    strides: Steps = (),
    padding: Steps = (0,),
    dilation: Steps = (1,),
    _ceil: bool = False,
) -> list[Value]:
    b, windows = call.b, Windows.of(_sides(call), sizes, strides, padding, dilation)
    values = windows.op(b, "pool", x, call.type, kind="max")
    if len(call.types) == 1:
        return [values]
    steps = _digits(b, windows.offsets(b, x, call.shape), windows.sizes)
    indices = [
        windows.starts(b, side, call.shape) + step * windows.dilation[side]
        for side, step in enumerate(steps)
    ]
    return [values, _flat_index(b, indices, x.shape)]


@translates(_names("avg_pool{}d"))
def average_pool(
    call: Call,
    x: Value,
    sizes: Steps,
    strides: Steps = (),
    padding: Steps = (0,),
    ceil: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> Value:
    windows = Windows.of(_sides(call), sizes, strides, padding, (1,))
    b, x = call.b, call.b.widen(x)
    sums = windows.op(b, "pool", x, Type(x.dtype, call.shape), kind="sum")
    if divisor or not (ceil or (any(padding) and not counts_padding)):
        return sums / (divisor or math.prod(windows.sizes))
    # A window never counts what overhangs the padding.
    count = b.scalar(1, x.dtype)
    for side, size in enumerate(x.shape[-len(windows.sizes) :]):
        start, margin = windows.starts(b, side, call.shape), windows.low[side] * counts_padding
        end = b.apply("min", start + windows.sizes[side], b.size_value(size) + margin)
        count *= b.cast(end - b.apply("max", start, -margin), x.dtype)
    return sums / count


def _regular_windows(x: Value, counts: Steps) -> Windows | None:
    """Adaptive pooling's windows, if they have one size and one stride along each side."""
    sizes, strides = list[int](), list[int]()
    for size, count in zip(x.shape[-len(counts) :], counts, strict=True):
        if not isinstance(size, int):
            return None
        spans = [(i * size // count, -(-(i + 1) * size // count)) for i in range(count)]
        widths = {end - start for start, end in spans}
        steps = {b[0] - a[0] for a, b in itertools.pairwise(spans)} or {1}
        if len(widths) != 1 or len(steps) != 1 or 0 in widths | steps:
            return None
        sizes += widths
        strides += steps
    return Windows.of(len(counts), sizes, strides, (0,), (1,))


def _adaptive_span(b: Builder, size: Size, count: int) -> tuple[Value, Value, int]:
    """The start and the end of each window as columns, and the most elements that one has."""
    length, places = b.size_value(size), b.reshape(b.iota(count), (count, 1))
    if isinstance(size, int):
        most = max(-(-(i + 1) * size // count) - i * size // count for i in range(count))
    else:
        most = (largest(size) + 2 * count - 2) // count
    return places * length / count, ((places + 1) * length + (count - 1)) / count, most


def _counts(call: Call) -> Steps:
    """An argument may leave a side's number of windows out, which the result's shape has."""
    return [fixed(count, "a number of adaptive windows") for count in call.shape[-_sides(call) :]]


def _global_dims(x: Value, counts: Steps) -> range | None:
    return range(x.rank - len(counts), x.rank) if set(counts) == {1} else None


@translates(_names("adaptive_avg_pool{}d") + " _adaptive_avg_pool2d _adaptive_avg_pool3d")
def adaptive_average_pool(call: Call, x: Value, _sizes: Steps) -> Value:
    b, x, counts = call.b, call.b.widen(x), _counts(call)
    if 0 in counts:
        return b.full(0, call.type)
    if dims := _global_dims(x, counts):
        return b.reduce("mean", x, dims)
    if windows := _regular_windows(x, counts):
        sums = windows.op(b, "pool", x, Type(x.dtype, call.shape), kind="sum")
        return sums / math.prod(windows.sizes)
    for dim, count in enumerate(counts, x.rank - len(counts)):
        start, end, most = _adaptive_span(b, x.shape[dim], count)
        index, after = start + b.iota(most), [1] * (x.rank - dim - 1)
        terms = b.take(x, dim, b.apply("min", index, end - 1))
        terms = b.where(b.reshape(b.compare("lt", index, end), (count, most, *after)), terms, 0)
        sizes = b.reshape(b.cast(end - start, x.dtype), (count, *after))
        x = b.reduce("sum", terms, [dim + 1]) / sizes
    return x


@translates(_names("adaptive_max_pool{}d"))
def adaptive_max_pool(call: Call, x: Value, _sizes: Steps) -> list[Value]:
    """Windows of unequal sizes are laid side by side. A shorter one repeats its last element."""
    b, image, counts = call.b, x.shape, _counts(call)
    if 0 in counts:
        return [b.full(0, type) for type in call.types]
    first = x.rank - len(counts)
    spans = [_adaptive_span(b, image[dim], count) for dim, count in enumerate(counts, first)]
    windows = _regular_windows(x, counts)
    if not windows:
        for dim, (start, end, most) in enumerate(spans, first):
            index = b.apply("min", start + b.iota(most), end - 1)
            x = b.take(x, dim, b.reshape(index, (counts[dim - first] * most,)))
        windows = Windows.of(len(counts), [most for *_, most in spans], (), (0,), (1,))
    steps = _digits(b, windows.offsets(b, x, call.shape), windows.sizes)
    indices = []
    for side, (start, end, _) in enumerate(spans):
        shape = (counts[side], *[1] * (len(counts) - side - 1))
        indices.append(
            b.apply("min", b.reshape(start, shape) + steps[side], b.reshape(end, shape) - 1)
        )
    return [windows.op(b, "pool", x, call.type, kind="max"), _flat_index(b, indices, image)]


@translates("unfold")
def unfold(call: Call, x: Value, dim: int, width: int, step: int) -> Value:
    b = call.b
    if not x.rank:
        return b.broadcast(x, call.shape)
    dim %= x.rank
    count = call.shape[dim]
    starts = b.reshape(b.iota(count), (count, 1)) * fixed(step, "a step")
    return b.move(b.take(x, dim, starts + b.iota(fixed(width, "a window"))), dim + 1, -1)
