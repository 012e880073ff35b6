"""Ops that create tensors or rearrange their elements."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import torch

from ...spmd.graph import Value
from ...spmd.types import FLOATS, Size, Type, replaced
from ..sizes import Unsupported, expression
from .call import Argument, Call, fixed, translates


@translates("view _unsafe_view reshape view_as reshape_as flatten.using_ints unflatten.int")
@translates("unsqueeze squeeze squeeze.dim squeeze.dims")
@translates("to.dtype to.dtype_layout to.device to.other _to_copy prims.convert_element_type")
@translates("type_as alias clone contiguous detach lift_fresh_copy")
def convert(call: Call, x: Value, *_: Any, **_options: Any) -> Value:
    """Every translation's result is cast and reshaped to the type that PyTorch gives it."""
    if call.dtype == "f8E4M3FN" and x.dtype != call.dtype and _saturates():
        return call.b.apply("min", call.b.apply("max", call.tensor(x, "f32"), -448), 448)
    return x


@functools.cache
def _saturates() -> bool:
    """Whether this release casts large numbers to the largest float8_e4m3fn, and not to NaN."""
    return torch.tensor(1e3, device="cpu").to(torch.float8_e4m3fn).item() == 448


@translates("view.dtype")
def reinterpret(call: Call, x: Value, dtype: Any) -> Value:
    if call.example(0).dtype.itemsize != dtype.itemsize or "i1" in (x.dtype, call.dtype):
        raise Unsupported("a view as a type of another width")
    return x if x.dtype == call.dtype else call.b.op("bitcast", [x], call.type)


@translates("expand expand_as broadcast_to scalar_tensor")
def expand(call: Call, x: Argument, *_: Any, **_options: Any) -> Value:
    return call.b.broadcast(call.tensor(x), call.shape)


@translates("copy fill.Scalar fill.Tensor full full_like")
def fill(call: Call, _like: Any, value: Argument, *_: Any) -> Value:
    return expand(call, value)


@translates("new_full")
def new_full(call: Call, _like: Value, _shape: Any, value: Argument) -> Value:
    return expand(call, value)


@translates("zeros zeros_like new_zeros zero ones ones_like new_ones _efficientzerotensor")
@translates(
    "empty.memory_format empty_like new_empty empty_strided new_empty_strided empty_permuted"
)
def uniform(call: Call, *_: Any) -> Value:
    return call.b.full("ones" in call.name, call.type)


@translates("arange arange.start arange.start_step")
def arange(call: Call, *bounds: Argument) -> Value:
    dtype = call.wide if call.dtype in FLOATS else "i64"
    values = call.b.cast(call.b.iota(call.shape[0]), dtype)
    if len(bounds) > 2 and expression(bounds[2]) != 1:
        values = values * call.tensor(bounds[2], dtype)
    return values + call.tensor(bounds[0], dtype) if len(bounds) > 1 else values


@translates("tril triu")
def triangle(call: Call, x: Value, diagonal: Argument = 0) -> Value:
    b = call.b
    rows = b.reshape(b.iota(x.shape[-2]), (x.shape[-2], 1)) + call.tensor(diagonal, "i64")
    kept = b.compare("ge" if call.name == "tril" else "le", rows, b.iota(x.shape[-1]))
    return b.apply("and", x, kept) if x.dtype == "i1" else b.where(kept, x, 0)


@translates("permute")
def permute(call: Call, x: Value, dims: Sequence[int]) -> Value:
    return call.b.transpose(x, dims)


@translates("t numpy_T")
def reverse_dimensions(call: Call, x: Value) -> Value:
    return call.b.transpose(x, range(x.rank)[::-1])


@translates("transpose.int mT")
def transpose(call: Call, x: Value, first: int = -2, second: int = -1) -> Value:
    dims = list(range(x.rank))
    if dims:
        dims[first], dims[second] = dims[second], dims[first]
    return call.b.transpose(x, dims)


@translates("flip")
def flip(call: Call, x: Value, dims: Sequence[int]) -> Value:
    return call.b.op("reverse", [x], x.type, dims=sorted(d % x.rank for d in dims)) if x.rank else x


def _slice_start(call: Call, dim: int, start: Argument) -> Any:
    """Where a slice of the first argument begins, counted from the front."""
    length, start = expression(call.example(0).shape[dim]), expression(start or 0)
    if (start < 0) if isinstance(start, int) else start.is_negative:
        return max(start + length, 0) if isinstance(start + length, int) else start + length
    return start


def positions(call: Call, start: Any, count: Size, step: Argument) -> Value:
    return call.b.iota(count) * call.tensor(step, "i64") + call.sizes.value(call.b, start)


def slice_positions(call: Call, dim: int, start: Argument, count: Size, step: Argument) -> Value:
    """The places that a slice of the first argument takes. Its start may have either sign."""
    b, start = call.b, expression(start or 0)
    if isinstance(start, int) or start.is_nonnegative:
        return positions(call, _slice_start(call, dim, start), count, step)
    first, length = (call.sizes.value(b, x) for x in (start, call.example(0).shape[dim]))
    first = b.where(b.compare("lt", first, 0), b.apply("max", first + length, 0), first)
    return positions(call, 0, count, step) + first


def _sliced(call: Call, x: Value, dim: int, start: Argument, count: Size, step: Argument) -> Value:
    if count == 0:
        return call.b.full(0, Type(x.dtype, replaced(x.shape, dim, 0)))
    first = _slice_start(call, dim, start)
    for offset in (first, first - expression(call.example(0).shape[dim])):
        if isinstance(step, int) and (isinstance(offset, int) or offset.is_Integer):
            return call.b.slice(x, dim, int(offset), count, step)
    return call.b.take(x, dim, slice_positions(call, dim, start, count, step))


@translates("slice.Tensor")
def slice_(
    call: Call, x: Value, dim: int = 0, start: Argument = None, _end: Any = None, step: Argument = 1
) -> Value:
    return _sliced(call, x, dim, start, call.shape[dim], step)


@translates("select.int")
def select(call: Call, x: Value, dim: int, index: Argument) -> Value:
    return _sliced(call, x, dim, index, 1, 1)


@translates("split.Tensor split_with_sizes chunk")
def split(call: Call, x: Value, _sizes: Any, dim: int = 0) -> list[Value]:
    lengths = [expression(piece.shape[dim]) for piece in call.node.meta["val"]]
    pieces = zip(itertools.accumulate(lengths[:-1], initial=0), call.types, strict=True)
    return [_sliced(call, x, dim, start, type.shape[dim], 1) for start, type in pieces]


@translates("unbind.int")
def unbind(call: Call, x: Value, dim: int = 0) -> list[Value]:
    return [call.b.slice(x, dim, index, 1) for index in range(len(call.types))]


@translates("cat concat")
def concatenate(call: Call, pieces: Sequence[Value], dim: int = 0) -> Value:
    pieces = [call.tensor(x) for x in pieces if 0 not in x.shape]
    if len(pieces) < 2:
        return pieces[0] if pieces else call.b.full(0, call.type)
    return call.b.op("concatenate", pieces, call.type, dim=dim % len(call.shape))


@translates("stack")
def stack(call: Call, pieces: Sequence[Value], dim: int = 0) -> Value:
    return concatenate(call, [call.b.reshape(x, replaced(call.shape, dim, 1)) for x in pieces], dim)


@translates("diff")
def diff(
    call: Call,
    x: Value,
    order: int = 1,
    dim: int = -1,
    before: Value | None = None,
    after: Value | None = None,
) -> Value:
    b, count = call.b, call.shape[dim]
    if order != 1:
        raise Unsupported("a difference of another order than 1")
    pieces = [call.tensor(piece) for piece in (before, x, after) if piece]
    if len(pieces) > 1:
        length = call.sizes.size(call.node.meta["val"].shape[dim] + 1)
        type = Type(call.dtype, replaced(x.shape, dim, length))
        x = b.op("concatenate", pieces, type, dim=dim % x.rank)
    later, earlier = b.slice(x, dim, 1, count), b.slice(x, dim, 0, count)
    return b.apply("xor" if x.dtype == "i1" else "sub", later, earlier)


@translates("repeat")
def repeat(call: Call, x: Value, counts: Sequence[Argument]) -> Value:
    b = call.b
    x = b.reshape(x, (1,) * (len(counts) - x.rank) + x.shape)
    for dim, count in enumerate(map(call.sizes.size, counts)):
        if count != 1:
            shape, size = x.shape, x.shape[dim]
            x = b.reshape(x, replaced(shape, dim, 1, size))
            x = b.broadcast(x, replaced(shape, dim, count, size))
            x = b.reshape(x, replaced(shape, dim, call.shape[dim]))
    return x


@translates("repeat_interleave.self_int")
def repeat_interleave(
    call: Call, x: Value, count: Argument, dim: int | None = None, **_options: Any
) -> Value:
    x, dim = call.b.with_a_dimension(x), -1 if dim is None else dim
    spread = call.b.reshape(x, replaced(x.shape, dim, x.shape[dim], 1))
    return call.b.broadcast(spread, replaced(x.shape, dim, x.shape[dim], call.sizes.size(count)))


@translates("constant_pad_nd")
def constant_pad(call: Call, x: Value, edges: Sequence[int], value: Argument = 0) -> Value:
    b, edges = call.b, [*edges, *[0] * (2 * x.rank - len(edges))]
    low, high, filler = edges[-2::-2], edges[::-2], call.tensor(value)
    for dim in range(x.rank):
        if not (isinstance(low[dim], int) and isinstance(high[dim], int)):
            x = _padded_by_lookup(call, x, dim, low[dim], filler)
            low[dim] = high[dim] = 0
    return b.op("pad", [x, filler], call.type, low=low, high=high)


def _padded_by_lookup(call: Call, x: Value, dim: int, before: Argument, filler: Value) -> Value:
    """For edges that vary from call to call, which the attributes of `pad` cannot hold."""
    b, index = call.b, positions(call, -before, call.shape[dim], 1)
    inside = b.apply("min", b.apply("max", index, 0), b.size_value(x.shape[dim]) - 1)
    is_inside = b.reshape(b.compare("eq", index, inside), (*index.shape, *[1] * (x.rank - dim - 1)))
    return b.where(is_inside, b.take(x, dim, inside), filler)


@translates("pad")
def pad(
    call: Call, x: Value, edges: Sequence[int], mode: str = "constant", value: float | None = None
) -> Value:
    if mode == "constant":
        return constant_pad(call, x, edges, value or 0)
    b = call.b
    for dim, before in zip(itertools.count(x.rank - 1, -1), edges[::2]):
        last = b.size_value(x.shape[dim]) - 1
        index = b.iota(call.shape[dim]) - fixed(before, "padding")
        if mode == "reflect":
            index = b.apply("min", b.apply("abs", index), last * 2 - index)
        elif mode == "replicate":
            index = b.apply("min", b.apply("max", index, 0), last)
        elif min(edges) >= 0:
            index = b.apply("rem", index + (last + 1), last + 1)
        else:
            raise Unsupported("circular padding that crops")
        x = b.take(x, dim, index)
    return x
