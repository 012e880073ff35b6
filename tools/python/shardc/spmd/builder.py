"""Builds ops on whole shapes. Dimensions may be negative; operands must fit the op.

No method looks at how its operands were computed. The compiler's passes fold and recognise ops.
"""

import itertools
import string
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from .graph import Location, Op, Operand, Region, Value
from .types import FLOATS, HALVES, Shape, Size, Type, broadcast_shapes, replaced, smallest

LETTERS = string.ascii_letters


class Builder:
    """Equal ops within the same checkpoints are built once, so `is` compares values."""

    def __init__(self) -> None:
        self.location: Location | None = None
        self.checkpoints: tuple[int, ...] = ()
        self._serials = itertools.count()
        # What the function has built, and then each region that is being built within it.
        self._scopes: list[dict[Any, list[Value]]] = [{}]

    def results(
        self, name: str, operands: Iterable[Value], types: Iterable[Type], /, **attributes: Any
    ) -> list[Value]:
        """Attributes that are None or False are left out."""
        operands, types = tuple(operands), tuple(types)
        attributes = {k: v for k, v in attributes.items() if v is not None and v is not False}
        # repr tells 0.0 from -0.0, and finds NaN equal to itself.
        key = (name, operands, types, repr(attributes), self.checkpoints)
        for scope in self._scopes:
            if key in scope:
                return scope[key]
        serial = next(self._serials)
        op = Op(self, name, operands, attributes, types, self.location, serial, self.checkpoints)
        self._scopes[-1][key] = op.results = [Value(op, index) for index in range(len(types))]
        reached = name == "argument" or any(x.differentiable for x in operands)
        passes_gradient = reached and name != "stop_gradient"
        for value in op.results:
            value.differentiable = passes_gradient and value.dtype in FLOATS
        return op.results

    def op(self, name: str, operands: Iterable[Value], type: Type, /, **attributes: Any) -> Value:
        return self.results(name, operands, [type], **attributes)[0]

    def argument(self, type: Type) -> Value:
        return self.op("argument", [], type, serial=next(self._serials))

    def scalar(self, number: float, dtype: str) -> Value:
        if dtype in FLOATS:
            number = float(number)
        elif dtype == "i1":
            number = int(bool(number))
        else:  # It wraps around, as in PyTorch.
            span = 1 << int(dtype.lstrip("ui"))
            lowest = 0 if dtype.startswith("u") else -span // 2
            number = (int(number) - lowest) % span + lowest
        return self.op("constant", [], Type(dtype, ()), value=number)

    def dense(self, data: bytes, type: Type) -> Value:
        """A constant from its elements' little-endian bytes."""
        stored = Type("i8", type.shape) if type.dtype == "i1" else type
        return self.cast(self.op("constant", [], stored, value=data), type.dtype)

    def full(self, number: float, type: Type) -> Value:
        return self.broadcast(self.scalar(number, type.dtype), type.shape)

    def size_value(self, size: Size) -> Value:
        if isinstance(size, int):
            return self.scalar(size, "i64")
        product = self.scalar(size.constant, "i64")
        for symbol in sorted(size.symbols, key=lambda symbol: symbol.name):
            product *= self.op("size_value", [], product.type, symbol=symbol)
        return product

    def iota(self, size: Size) -> Value:
        return self.op("iota", [], Type("i64", (size,)), dim=0)

    def region(self, types: Iterable[Type], body: Callable[..., Sequence[Value]]) -> Region:
        """`body` takes an argument of each type. No op outside may use what it builds."""
        self._scopes.append({})
        try:
            arguments = list(map(self.argument, types))
            results = list(body(*arguments))
        finally:
            built = [values[0].op for values in self._scopes.pop().values()]
        needed = dict.fromkeys(results)
        ops: list[Op] = []
        for op in reversed(built[len(arguments) :]):
            if any(x in needed for x in op.results):
                ops.insert(0, op)
                needed |= dict.fromkeys(op.operands)
        own = set(built)
        return Region(arguments, ops, results, [x for x in needed if x.op not in own])

    @contextmanager
    def outside_regions(self) -> Iterator[None]:
        scopes, self._scopes = self._scopes, self._scopes[:1]
        try:
            yield
        finally:
            self._scopes = scopes

    def with_regions(
        self, name: str, operands: Sequence[Value], types: Iterable[Type], *regions: Region
    ) -> list[Value]:
        captured = (x for region in regions for x in region.captured)
        return self.results(name, [*operands, *captured], types, regions=regions)

    def custom_gradient(self, value: Value, x: Value, backward: Callable[[Value], Value]) -> Value:
        """`value`, whose cotangent `backward` turns into a term of the gradient of `x`."""
        body = self.region([value.type], lambda cotangent: [backward(cotangent)])
        return self.with_regions("custom_gradient", [value, x], [value.type], body)[0]

    def _alike(self, operands: Sequence[Operand]) -> tuple[list[Value], Type]:
        dtype = next(x.dtype for x in operands if isinstance(x, Value))
        values = [x if isinstance(x, Value) else self.scalar(x, dtype) for x in operands]
        return values, Type(dtype, broadcast_shapes(*(x.shape for x in values)))

    def apply(self, name: str, *operands: Operand) -> Value:
        """An elementwise op. Numbers take the type of the values among the operands."""
        return self.op(name, *self._alike(operands))

    def compare(self, predicate: str, x: Operand, y: Operand) -> Value:
        values, type = self._alike([x, y])
        return self.op("compare", values, Type("i1", type.shape), predicate=predicate)

    def where(self, condition: Value, x: Operand, y: Operand) -> Value:
        values, type = self._alike([x, y])
        shape = broadcast_shapes(condition.shape, type.shape)
        return self.op("where", [condition, *values], Type(type.dtype, shape))

    def _rounds_up(self, remainder: Value, divisor: Value) -> Value:
        """Where division toward zero ends above the floor."""
        differs = self.apply("xor", *(self.compare("lt", x, 0) for x in (remainder, divisor)))
        return self.apply("and", self.compare("ne", remainder, 0), differs)

    def floor_remainder(self, x: Value, y: Value) -> Value:
        """Python's `x % y`."""
        rest = self.apply("rem", x, y)
        return self.where(self._rounds_up(rest, y), rest + y, rest)

    def floor_divide(self, x: Value, y: Value) -> Value:
        """Python's `x // y`. A float over zero is infinite."""
        rest, quotient = self.apply("rem", x, y), x / y
        if x.dtype in FLOATS:
            whole = self.where(self.compare("eq", y, 0), quotient, (x - rest) / y)
            quotient = self.apply("round", whole)
        return self.where(self._rounds_up(rest, y), quotient - 1, quotient)

    def cast(self, x: Value, dtype: str) -> Value:
        return x if x.dtype == dtype else self.op("cast", [x], Type(dtype, x.shape))

    def widen(self, x: Value) -> Value:
        return self.cast(x, "f32") if x.dtype in HALVES else x

    def broadcast(self, x: Value, shape: Shape) -> Value:
        return x if x.shape == shape else self.op("broadcast", [x], Type(x.dtype, shape))

    def reshape(self, x: Value, shape: Shape) -> Value:
        return x if x.shape == shape else self.op("reshape", [x], Type(x.dtype, shape))

    def with_a_dimension(self, x: Value) -> Value:
        """A scalar as a vector of one element, which is how ops along a dimension read it."""
        return self.reshape(x, x.shape or (1,))

    def squeeze(self, x: Value, term: str) -> tuple[Value, str]:
        """Drops the dimensions of size 1 from `x` and from its term in an equation."""
        kept = [(letter, size) for letter, size in zip(term, x.shape, strict=True) if size != 1]
        return self.reshape(x, tuple(size for _, size in kept)), "".join(c for c, _ in kept)

    def transpose(self, x: Value, dims: Sequence[int]) -> Value:
        dims = [dim % x.rank for dim in dims]
        if dims == sorted(dims):
            return x
        return self.op("transpose", [x], Type(x.dtype, tuple(x.shape[d] for d in dims)), dims=dims)

    def move(self, x: Value, dim: int, to: int) -> Value:
        dims = list(range(x.rank))
        dims.insert(to % x.rank, dims.pop(dim))
        return self.transpose(x, dims)

    def slice(self, x: Value, dim: int, start: int, size: Size, step: int = 1) -> Value:
        """A fixed slice of a variable size is an error in those calls where it does not fit."""
        if size == x.shape[dim]:
            return x
        reach = -start if start < 0 else start + (smallest(size) - 1) * step + 1
        if isinstance(size, int) and size and reach > smallest(x.shape[dim]):
            places = self.iota(size) * step + start
            if start < 0:
                places += self.size_value(x.shape[dim])
            return self.take(x, dim, places)
        starts, steps = [0] * x.rank, [1] * x.rank
        starts[dim], steps[dim] = start, step
        type = Type(x.dtype, replaced(x.shape, dim, size))
        return self.op("slice", [x], type, start=starts, step=steps if step != 1 else None)

    def reduce(self, kind: str, x: Value, dims: Iterable[int], keep: bool = False) -> Value:
        if not x.rank:
            return x
        dims = sorted({dim % x.rank for dim in dims})
        shape = tuple(1 if d in dims else n for d, n in enumerate(x.shape) if keep or d not in dims)
        return self.op("reduce", [x], Type(x.dtype, shape), kind=kind, dims=dims)

    def einsum(
        self, terms: Sequence[str], output: str, operands: Sequence[Value], dtype: str | None = None
    ) -> Value:
        """A letter may have size 1 in some operands, which are then broadcast along it."""
        sizes = letter_sizes(terms, operands)
        kept_terms, kept = [], []
        for term, x in zip(terms, operands, strict=True):
            term = "".join(c for c, size in zip(term, x.shape, strict=True) if size == sizes[c])
            kept_terms.append(term)
            kept.append(self.reshape(x, tuple(sizes[c] for c in term)))
        type = Type(dtype or operands[0].dtype, tuple(sizes[c] for c in output))
        return self.op("einsum", kept, type, equation=equation(kept_terms, output))

    def gather(
        self, x: Value, indices: Sequence[Value], terms: Sequence[str], output: str
    ) -> Value:
        sizes = letter_sizes(terms, [x, *indices])
        type = Type(x.dtype, tuple(sizes[c] for c in output))
        return self.op("gather", [x, *indices], type, equation=equation(terms, output))

    def take(self, x: Value, dim: int, index: Value) -> Value:
        """Puts the dimensions of `index` in place of `dim`."""
        term, index_term = LETTERS[: x.rank], LETTERS[x.rank :][: index.rank]
        return self.gather(x, [index], [term, index_term], term.replace(term[dim], index_term))


def equation(terms: Iterable[str], output: str) -> str:
    return f"{','.join(terms)}->{output}"


def letter_sizes(terms: Sequence[str], operands: Sequence[Value]) -> dict[str, Size]:
    sizes: dict[str, Size] = {}
    for term, x in zip(terms, operands, strict=True):
        for letter, size in zip(term, x.shape, strict=True):
            if sizes.get(letter, 1) == 1:
                sizes[letter] = size
    return sizes
