"""Tensor types, whose sizes may vary from call to call."""

import math
from dataclasses import dataclass

# MLIR's name for each element type, and NumPy's and PyTorch's, in the order of ShardcDType.
ELEMENT_TYPES = {"f32": "float32", "bf16": "bfloat16", "f16": "float16", "i1": "bool"}
ELEMENT_TYPES |= {f"{u}i{bits}": f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)}
ELEMENT_TYPES |= {"f64": "float64"}
FP8 = ("f8E4M3FN", "f8E5M2", "f8E4M3FNUZ", "f8E5M2FNUZ")
ELEMENT_TYPES |= {dtype: f"float8_{dtype[2:].lower()}" for dtype in FP8}
FLOATS = tuple(dtype for dtype, name in ELEMENT_TYPES.items() if "float" in name)
HALVES = ("bf16", "f16")


def wide_float(dtype: str) -> str:
    """The float type in which values of `dtype` are computed."""
    return "f64" if dtype == "f64" else "f32"


@dataclass(frozen=True)
class Symbol:
    """An `spmd.size`, or with a formula an `spmd.derived_size`, whose bounds may be loose."""

    name: str
    min: int
    max: int
    formula: "SizeFormula | None" = None

    @property
    def sources(self) -> list["Symbol"]:
        """The symbols that it depends on, each after its own, and then itself."""
        terms = self.formula.terms if self.formula else ()
        return [*(source for _, term in terms for source in term.sources), self]


@dataclass(frozen=True)
class SizeFormula:
    """The sum of the offset and of each factor times its symbol, divided and rounded down."""

    terms: tuple[tuple[int, Symbol], ...]
    offset: int
    divisor: int = 1

    def __str__(self) -> str:
        terms = [f"{factor} * {symbol.name}".removeprefix("1 * ") for factor, symbol in self.terms]
        total = " + ".join(terms + [str(self.offset)] * bool(self.offset)).replace("+ -", "- ")
        return total if self.divisor == 1 else f"({total}) / {self.divisor}"

    def bounds(self) -> tuple[int, int]:
        ends = [sorted((factor * s.min, factor * s.max)) for factor, s in self.terms]
        low, high = (sum(end, self.offset) // self.divisor for end in zip(*ends, strict=True))
        return low, high


@dataclass(frozen=True)
class Variable:
    """A constant times distinct symbols."""

    constant: int
    symbols: frozenset[Symbol]

    def __str__(self) -> str:
        factors = sorted(symbol.name for symbol in self.symbols)
        return "*".join(factors + [str(self.constant)] * (self.constant != 1))


Size = int | Variable
Shape = tuple[Size, ...]


def largest(size: Size) -> int:
    if isinstance(size, int):
        return size
    return size.constant * math.prod(symbol.max for symbol in size.symbols)


def smallest(size: Size) -> int:
    if isinstance(size, int):
        return size
    return size.constant * math.prod(symbol.min for symbol in size.symbols)


def broadcast_shapes(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    columns = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
    return tuple(next((size for size in column if size != 1), 1) for column in columns)


def replaced(shape: Shape, dim: int, *sizes: Size) -> Shape:
    """`shape` with `sizes` in place of one dimension."""
    return (*shape[:dim], *sizes, *shape[dim:][1:])


@dataclass(frozen=True)
class Type:
    dtype: str  # as MLIR spells it
    shape: Shape

    @property
    def symbols(self) -> set[Symbol]:
        return {s for size in self.shape if isinstance(size, Variable) for s in size.symbols}

    def __str__(self) -> str:
        dims = "".join(f"{size}x" if isinstance(size, int) else "?x" for size in self.shape)
        extent = f", #spmd.extent<[{', '.join(map(str, self.shape))}]>" if "?" in dims else ""
        return f"tensor<{dims}{self.dtype}{extent}>"
