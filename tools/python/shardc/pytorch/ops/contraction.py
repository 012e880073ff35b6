"""Matrix products and convolutions, all of which become einsum."""

from collections.abc import Sequence
from typing import Any

from ...spmd.builder import LETTERS, Builder
from ...spmd.graph import Value
from ...spmd.types import Type, replaced
from ..sizes import Unsupported
from .call import Call, fixed, translates

BATCH = "abcdefghij"


def unflattened(x: Value) -> Value:
    """What `x` was before its leading dimensions were merged. Apart, each keeps its sharding."""
    source = x.source("reshape")
    if source and x.rank:
        width = 1
        for dim in range(source.rank - 1, x.rank - 1, -1):
            size = source.shape[dim]
            if not isinstance(size, int):
                break
            width *= size
            if width == x.shape[-1]:
                return x.op.builder.reshape(source, (*source.shape[:dim], width))
    return x


def _project(b: Builder, x: Value, weight: Value, term: str, bias: Value | None) -> Value:
    """Contracts the last dimension of `x` with the letter k of the weight's term."""
    if not bias or bias.rank < 2:
        x = unflattened(x)
    rows = BATCH[: x.rank - 1]
    product = b.einsum([rows + "k", term], rows + term.replace("k", ""), [x, weight])
    return product + bias if bias else product


@translates("linear")
def linear(call: Call, x: Value, weight: Value, bias: Value | None = None) -> Value:
    return _project(call.b, x, weight, "nk"[-weight.rank :], bias)


@translates("matmul mm bmm mv dot")
def matmul(call: Call, x: Value, y: Value) -> Value:
    if y.rank <= 2:
        return _project(call.b, x, y, "kn"[: y.rank], None)
    batch = BATCH[: max(x.rank, y.rank) - 2]
    terms = [(batch + "mk")[-x.rank :], (batch + "kn")[-y.rank :]]
    return call.b.einsum(terms, batch + ("mn" if x.rank > 1 else "n"), [x, y])


@translates("addmm baddbmm")
def addmm(call: Call, bias: Value, x: Value, y: Value, beta: float = 1, alpha: float = 1) -> Value:
    if y.rank == 2 and beta == alpha == 1:
        return _project(call.b, x, y, "kn", bias)
    product = call.b.reshape(matmul(call, x, y), call.shape) * alpha
    return product + bias * beta if beta else product


@translates("einsum")
def einsum(call: Call, equation: str, operands: Sequence[Value], **_options: Any) -> Value:
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    if not arrow:
        output = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    spare = "".join(c for c in LETTERS if c not in equation)
    terms, most = [], 0
    for term, x in zip(inputs.split(","), operands, strict=True):
        count = x.rank - len(term.replace("...", ""))
        terms.append(term.replace("...", spare[:count][::-1]))
        most = max(most, count)
        if len(set(terms[-1])) < x.rank:
            raise Unsupported("a letter that repeats within a term")
    output = output.replace("...", spare[:most][::-1])
    return call.b.einsum(terms, output, [call.tensor(x) for x in operands])


def _windows(
    b: Builder, x: Value, dim: int, count: int, width: int, stride: int, gap: int
) -> Value:
    """Replaces a dimension by two: `count` windows, and the `width` elements of each."""
    if stride == width and gap == 1:
        return b.reshape(b.slice(x, dim, 0, count * width), replaced(x.shape, dim, count, width))
    return b.take(x, dim, b.reshape(b.iota(count), (count, 1)) * stride + b.iota(width) * gap)


@translates("conv1d conv2d conv3d")
def convolution(
    call: Call,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Sequence[int] = (1,),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    groups: int = 1,
) -> Value:
    """A patch embedding is a reshape and a product. Windows that overlap are gathered first."""
    b, spatial = call.b, weight.rank - 2
    stride, padding, dilation = ((list(v) * spatial)[:spatial] for v in (stride, padding, dilation))
    x = b.reshape(x, (1,) * (weight.rank - x.rank) + x.shape)
    if any(padding):
        sizes = (
            fixed(n, "an image size") + 2 * p for n, p in zip(x.shape[2:], padding, strict=True)
        )
        type, edges = Type(x.dtype, (*x.shape[:2], *sizes)), [0, 0, *padding]
        x = b.op("pad", [x, b.scalar(0, x.dtype)], type, low=edges, high=edges)
    for i in reversed(range(spatial)):
        count = fixed(call.shape[i - spatial], "an image size")
        x = _windows(
            b, x, 2 + i, count, fixed(weight.shape[2 + i], "a kernel"), stride[i], dilation[i]
        )
    places, taps, group = "xyz"[:spatial], "uvw"[:spatial], "g" * (groups > 1)
    filters = fixed(weight.shape[0], "a number of filters")
    if group:
        x = b.reshape(x, replaced(x.shape, 1, groups, weight.shape[1]))
        weight = b.reshape(weight, replaced(weight.shape, 0, groups, filters // groups))
    image = "".join(place + tap for place, tap in zip(places, taps, strict=True))
    result = b.einsum([f"b{group}c{image}", f"{group}nc{taps}"], f"b{group}n{places}", [x, weight])
    result = b.reshape(result, call.shape)
    return result + b.reshape(bias, (filters, *[1] * spatial)) if bias else result
