"""Ops and values. An op is part of a function only if a result depends on it."""

from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from .types import Shape, Type

if TYPE_CHECKING:
    from .builder import Builder


@dataclass(frozen=True)
class Location:
    file: str
    line: int
    scope: str = ""  # the submodule, which tells apart the layers that share a line

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" + (f" ({self.scope})" if self.scope else "")


@dataclass(eq=False)
class Op:
    builder: "Builder"
    name: str  # the mnemonic, or "argument"
    operands: tuple["Value", ...]
    attributes: dict[str, Any]
    types: tuple[Type, ...]
    location: Location | None
    serial: int
    checkpoints: tuple[int, ...] = ()  # the `spmd.checkpoint`s that hold it, outermost first
    results: list["Value"] = field(default_factory=list, repr=False)


@dataclass(eq=False)
class Value:
    op: Op
    index: int = 0
    differentiable: bool = False  # whether its gradient reaches an argument of the function

    @property
    def type(self) -> Type:
        return self.op.types[self.index]

    @property
    def dtype(self) -> str:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    def __add__(self, other: "Operand") -> "Value":
        return self.op.builder.apply("add", self, other)

    def __sub__(self, other: "Operand") -> "Value":
        return self.op.builder.apply("sub", self, other)

    def __rsub__(self, other: "Operand") -> "Value":
        return self.op.builder.apply("sub", other, self)

    def __mul__(self, other: "Operand") -> "Value":
        return self.op.builder.apply("mul", self, other)

    def __truediv__(self, other: "Operand") -> "Value":
        return self.op.builder.apply("div", self, other)

    def __rtruediv__(self, other: "Operand") -> "Value":
        return self.op.builder.apply("div", other, self)


Operand = Value | float


@dataclass(eq=False, repr=False)
class Region:
    """An op has these in its attribute `regions`, and what they capture as its last operands."""

    arguments: list[Value]
    ops: list[Op]
    results: list[Value]
    captured: list[Value]  # the values from outside that it uses


def ancestors(values: Iterable[Value], given: Container[Value] = ()) -> set[Op]:
    """The ops that compute `values` from the `given` ones."""
    seen: set[Op] = set()
    stack = [value.op for value in values if value not in given]
    while stack:
        op = stack.pop()
        if op not in seen:
            seen.add(op)
            stack += (x.op for x in op.operands if x not in given)
    return seen
