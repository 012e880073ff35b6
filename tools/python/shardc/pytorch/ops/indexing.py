"""Reads and writes by index."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...spmd.builder import LETTERS, Builder, equation, letter_sizes
from ...spmd.graph import Value
from ...spmd.types import FLOATS, Shape, Size, Type, broadcast_shapes, largest, replaced, smallest
from ..sizes import Unsupported
from .call import Argument, Call, fixed, translates
from .elementwise import multiply
from .shape import positions, slice_start


@translates("embedding")
def embedding(
    call: Call,
    table: Value,
    indices: Value,
    padding_idx: int = -1,
    scale_by_frequency: bool = False,
    _sparse: bool = False,
) -> Value:
    if scale_by_frequency:
        raise Unsupported("scale_grad_by_freq")
    if table.dtype not in FLOATS:
        return call.b.take(table, 0, indices)
    padding = padding_idx if padding_idx >= 0 else None
    return call.b.op("embedding", [table, indices], call.type, padding_idx=padding)


@dataclass
class _Lookup:
    """A gather's equation: `terms` name the indexed tensor's dimensions, then the indices'."""

    indices: list[Value]
    terms: list[str]
    output: str

    def gather(self, b: Builder, x: Value) -> Value:
        return b.gather(x, self.indices, self.terms, self.output)

    def scatter(self, b: Builder, kind: str, x: Value, updates: Value) -> Value:
        text = equation(self.terms, self.output)
        kind = "max" if (kind, x.dtype) == ("sum", "i1") else kind
        return b.op("scatter", [x, updates, *self.indices], x.type, kind=kind, equation=text)

    def shape(self, x: Value) -> Shape:
        sizes = letter_sizes(self.terms, [x, *self.indices])
        return tuple(sizes[letter] for letter in self.output)


def _wrapped(call: Call, index: Value, size: Size) -> Value:
    if index.dtype in ("i1", "ui8"):
        raise Unsupported("a boolean index, whose result's size depends on the data")
    length = call.b.cast(call.sizes.value(call.b, size), index.dtype)
    return call.b.where(call.b.compare("lt", index, 0), index + length, index)


def _advanced(call: Call, x: Value, indices: Sequence[Value | None]) -> tuple[_Lookup, Shape]:
    """NumPy's advanced indexing, and its result's shape. The lookup's lacks the indices' 1s."""
    given = {dim: index for dim, index in enumerate(indices) if index}
    shape = broadcast_shapes(*(index.shape for index in given.values()))
    term, fresh = LETTERS[: x.rank], LETTERS[x.rank :][: len(shape)]
    lookup = _Lookup([], [term], "")
    for dim, index in given.items():
        index = _wrapped(call, index, call.example(0).shape[dim])
        index, index_term = call.b.squeeze(index, fresh[len(shape) - index.rank :])
        lookup.indices.append(index)
        lookup.terms.append(index_term)
    at = min(given) if max(given) - min(given) < len(given) else 0
    rest = [(term[dim], size) for dim, size in enumerate(x.shape) if dim not in given]
    dims = [*rest[:at], *zip(fresh, shape, strict=True), *rest[at:]]
    lookup.output = "".join(c for c, size in dims if size != 1 or c not in fresh)
    return lookup, tuple(size for _, size in dims)


@translates("index.Tensor _unsafe_index.Tensor")
def index(call: Call, x: Value, indices: Sequence[Value | None]) -> Value:
    if x.rank == 2 and x.dtype in FLOATS and len(indices) == 1 and indices[0]:
        return embedding(call, x, _wrapped(call, indices[0], call.example(0).shape[0]))
    return _advanced(call, x, indices)[0].gather(call.b, x)


@translates("index_put", traced_gradient=True)
def index_put(
    call: Call, x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool = False
) -> Value:
    b, values, mask = call.b, call.tensor(values), indices[0]
    if len(indices) == 1 and mask and mask.dtype == "i1" and not values.rank:
        mask = b.reshape(mask, mask.shape + (1,) * (x.rank - mask.rank))
        return b.where(mask, x + values if accumulate else values, x)
    lookup, shape = _advanced(call, x, indices)
    values = b.reshape(values, values.shape[max(0, values.rank - len(shape)) :])
    updates = b.reshape(b.broadcast(values, shape), lookup.shape(x))
    return lookup.scatter(b, "sum" if accumulate else "set", x, updates)


def _along(x: Value, dim: int, index: Value, elementwise: bool) -> _Lookup:
    """An index for one dimension: a vector, or one entry per element of the result."""
    term = LETTERS[: x.rank]
    output = term.replace(term[dim], "z")
    return _Lookup([index], [term, output if elementwise else "z"], output)


@translates("index_select")
def index_select(call: Call, x: Value, dim: int, index: Value) -> Value:
    return call.b.take(call.b.with_a_dimension(x), dim, index)


@translates("diagonal")
def diagonal(call: Call, x: Value, offset: int = 0, first: int = 0, second: int = 1) -> Value:
    offset = fixed(offset, "an offset")
    term, places = LETTERS[: x.rank], call.b.iota(call.shape[-1])
    rest = term.replace(term[first], "").replace(term[second], "")
    starts = {first % x.rank: max(-offset, 0), second % x.rank: max(offset, 0)}
    indices = [places + starts[dim] for dim in sorted(starts)]
    return call.b.gather(x, indices, [term, "z", "z"], rest + "z")


@translates("index_add")
@translates("index_copy", traced_gradient=True)
def index_copy(
    call: Call, x: Value, dim: int, index: Value, source: Value, alpha: Argument = 1
) -> Value:
    x, index, source = map(call.b.with_a_dimension, (x, index, source))
    lookup = _along(x, dim, index, elementwise=False)
    kind = "set" if call.name == "index_copy" else "sum"
    source = source if alpha == 1 else call.tensor(multiply(call, source, alpha))
    return lookup.scatter(call.b, kind, x, source)


def _cropped(b: Builder, x: Value, shape: Shape) -> Value:
    for dim, size in enumerate(shape):
        x = b.slice(x, dim, 0, size)
    return x


@translates("gather")
def gather(call: Call, x: Value, dim: int, index: Value, **_options: Any) -> Value:
    x, index = map(call.b.with_a_dimension, (x, index))
    x = _cropped(call.b, x, replaced(index.shape, dim, x.shape[dim]))
    return _along(x, dim, index, elementwise=True).gather(call.b, x)


@translates("scatter.value scatter_add")
@translates("scatter.src", traced_gradient=True)
def scatter(call: Call, x: Value, dim: int, index: Value, source: Argument) -> Value:
    b, source = call.b, call.tensor(source)
    x, index = map(b.with_a_dimension, (x, index))
    if replaced(index.shape, dim) != replaced(x.shape, dim):
        raise Unsupported("an index that covers only a part of the other dimensions")
    updates = _cropped(b, source, index.shape) if source.rank else b.broadcast(source, index.shape)
    kind = "sum" if call.name == "scatter_add" else "set"
    return _along(x, dim, index, elementwise=True).scatter(b, kind, x, updates)


@translates("slice_scatter")
def slice_scatter(
    call: Call,
    x: Value,
    source: Value,
    dim: int = 0,
    start: Argument = None,
    _end: Any = None,
    step: Argument = 1,
) -> Value:
    if source.shape == x.shape:
        return source
    index = positions(call, slice_start(call, dim, start), source.shape[dim], step)
    return _along(x, dim, index, elementwise=False).scatter(call.b, "set", x, call.tensor(source))


@translates("select_scatter")
def select_scatter(call: Call, x: Value, source: Value, dim: int, index: Argument) -> Value:
    return slice_scatter(call, x, call.b.reshape(source, replaced(x.shape, dim, 1)), dim, index)


@translates("sort sort.stable")
def sort(
    call: Call, x: Value, dim: int = -1, descending: bool = False, **_options: Any
) -> list[Value]:
    b = call.b
    if not x.rank:
        return [x, b.scalar(0, "i64")]
    rows = b.move(x, dim, -1)
    # The op gives only as many of the first indices as even the shortest row has.
    count, length = call.shape[dim], rows.shape[-1]
    type = Type(
        "i32", replaced(rows.shape, -1, count if largest(count) <= smallest(length) else length)
    )
    order = b.slice(b.op("argsort", [rows], type, descending=descending), -1, 0, count)
    values = _along(rows, -1, order, elementwise=True).gather(b, rows)
    return [b.move(values, -1, dim), b.move(order, -1, dim)]


@translates("topk")
def topk(
    call: Call, x: Value, _count: Any, dim: int = -1, descending: bool = True, _sorted: bool = True
) -> list[Value]:
    return sort(call, x, dim, descending)
