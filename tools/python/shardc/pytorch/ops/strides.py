"""`as_strided`, which names elements by their places in PyTorch's memory.

The traced tensor's strides say which elements those are. A view that reaches beyond the tensor,
into the rest of its storage, is refused.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from ...spmd.builder import Builder
from ...spmd.graph import Value
from ...spmd.types import Shape
from ..sizes import Unsupported, expression
from .call import Argument, Call, fixed, translates
from .indexing import along


@dataclass
class _Walk:
    """How the view moves along one dimension of the tensor."""

    start: int = 0
    steps: dict[int, int] = field(default_factory=dict)  # by the view's dimension

    def places(self, b: Builder, shape: Shape) -> Value:
        places = b.scalar(self.start, "i64")
        for dim, step in self.steps.items():
            places = b.reshape(places, (*places.shape, 1)) + b.iota(shape[dim]) * step
        return places


def _fixed(numbers: Sequence[Argument]) -> list[int]:
    return [fixed(expression(number), "a size or stride") for number in numbers]


@dataclass
class _View:
    sizes: list[int]
    strides: list[int]
    offset: int  # from the tensor's first element

    def walks(self, sizes: list[int], strides: list[int]) -> list[_Walk] | None:
        """One for each dimension of a tensor, or None if the view runs over the end of one."""
        walks, rest = [_Walk() for _ in sizes], self.offset
        moves = {dim: step for dim, step in enumerate(self.strides) if step and self.sizes[dim] > 1}
        for dim in sorted(range(len(sizes)), key=lambda dim: -strides[dim]):
            if sizes[dim] <= 1:
                continue
            walk = walks[dim]
            walk.start, rest = divmod(rest, strides[dim])
            for own in [own for own, step in moves.items() if step % strides[dim] == 0]:
                walk.steps[own] = moves.pop(own) // strides[dim]
            reach = sum((self.sizes[own] - 1) * step for own, step in walk.steps.items())
            if not 0 <= walk.start < sizes[dim] - reach:
                return None
        return None if rest or moves else walks


def _view(call: Call, sizes: Sequence[Argument], strides: Sequence[int], offset: Argument) -> _View:
    x = call.example(0)
    # The stand-ins of parameters are expanded, and strides that the model reads off them are wrong.
    if any(n > 1 and not step for n, step in zip(_fixed(x.shape), _fixed(x.stride()), strict=True)):
        raise Unsupported("a view of an expanded tensor or of a parameter: clone() it first")
    own = x.storage_offset()
    start, own = _fixed([own if offset is None else offset, own])
    return _View(_fixed(sizes), _fixed(strides), start - own)


def _memory_order(call: Call, view: _View) -> tuple[list[int], _Walk]:
    """The order of the tensor's dimensions in memory, and the view's walk through all of it."""
    x = call.example(0)
    order = sorted(range(x.ndim), key=lambda dim: -x.stride(dim))
    walks = view.walks(_fixed([x.numel()]), [1])
    if not walks or not x.permute(order).is_contiguous():
        raise Unsupported("a view of memory outside its tensor")
    return order, walks[0]


@translates("as_strided as_strided_copy")
def as_strided(
    call: Call, x: Value, sizes: Sequence[int], strides: Sequence[int], offset: Argument = None
) -> Value:
    """Dimensions that the view takes as they are need no lookup, and so stay sharded."""
    b, view = call.b, _view(call, sizes, strides, offset)
    if 0 in view.sizes:
        return b.full(0, call.type)
    walks = view.walks(_fixed(call.example(0).shape), _fixed(call.example(0).stride()))
    if walks is None:
        order, walk = _memory_order(call, view)
        x, walks = call.flattened(b.transpose(x, order), 0), [walk]
    for dim, walk in reversed(list(enumerate(walks))):
        if len(walk.steps) == 1:
            ((own, step),) = walk.steps.items()
            x = b.slice(x, dim, walk.start, view.sizes[own], step)
        else:
            x = b.take(x, dim, walk.places(b, call.shape))
    dims = [own for walk in walks for own in walk.steps]
    x = b.transpose(x, [dims.index(own) for own in sorted(dims)])
    kept = tuple(size if own in dims else 1 for own, size in enumerate(call.shape))
    return b.broadcast(b.reshape(x, kept), call.shape)


@translates("as_strided_scatter")
def as_strided_scatter(
    call: Call,
    x: Value,
    source: Value,
    sizes: Sequence[int],
    strides: Sequence[int],
    offset: Argument = None,
) -> Value:
    b, view = call.b, _view(call, sizes, strides, offset)
    if call.trains and x.differentiable:
        raise Unsupported("a gradient, which PyTorch defines otherwise than for a write to a view")
    if 0 in view.sizes:
        return x
    order, walk = _memory_order(call, view)
    walk.steps = dict(enumerate(view.strides))
    stored, count = b.transpose(x, order), math.prod(view.sizes)
    memory, places = call.flattened(stored, 0), b.reshape(walk.places(b, source.shape), (count,))
    updates = b.reshape(call.tensor(source), (count,))
    memory = along(memory, 0, places, elementwise=False).scatter(b, "set", memory, updates)
    return b.transpose(b.reshape(memory, stored.shape), [order.index(d) for d in range(x.rank)])
