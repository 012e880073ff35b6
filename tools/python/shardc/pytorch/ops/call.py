"""What a translation works with, and the table of translations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import sympy
import torch

from ...spmd.builder import Builder
from ...spmd.graph import Value
from ...spmd.types import Shape, Type, wide_float
from ..complex_ops import as_real
from ..sizes import Sizes, Unsupported, dtype_name

# A tensor, a Python number, or the sympy expression of a number that is computed from sizes.
Argument = Any

# By ATen name, without ".default". A translation takes a Call and the op's arguments, except those
# that only describe the result. Its values are then cast and reshaped to the types PyTorch gives.
# It may leave out one of several results, as None.
Translation = Callable[..., Value | Sequence[Value | None]]
TRANSLATIONS: dict[str, Translation] = {}
# The translated ops whose gradient is traced from autograd, as that of a decomposed op is. The
# compiler differentiates the other translations itself, and can recognise patterns in them.
TRACED_GRADIENTS: set[str] = set()

T = TypeVar("T", bound=Translation)


def translates(names: str, traced_gradient: bool = False) -> Callable[[T], T]:
    def register(translation: T) -> T:
        TRANSLATIONS.update(dict.fromkeys(names.split(), translation))
        TRACED_GRADIENTS.update(names.split() if traced_gradient else ())
        return translation

    return register


@dataclass
class Call:
    b: Builder
    sizes: Sizes
    node: torch.fx.Node
    types: list[Type]  # of the results
    random: Callable[[Shape], Value]  # fresh uniform values
    trains: bool  # whether the function will be differentiated
    is_hosted: bool  # whether PyTorch runs the program, and not a native library

    @property
    def name(self) -> str:
        return self.node.target.overloadpacket.__name__.strip("_")

    @property
    def type(self) -> Type:
        return self.types[0]

    @property
    def dtype(self) -> str:
        return self.type.dtype

    @property
    def wide(self) -> str:
        """The float type in which the result is computed."""
        return wide_float(self.dtype)

    @property
    def shape(self) -> Shape:
        return self.type.shape

    def example(self, position: int) -> Any:
        """An argument as PyTorch saw it: a fake tensor or a number."""
        return torch.fx.map_arg(self.node.args[position], lambda node: node.meta["val"])

    def flattened(self, x: Value, position: int) -> Value:
        """`x`, which has as many elements as the argument at `position`, as a vector."""
        return self.b.reshape(x, (self.sizes.size(self.example(position).numel()),))

    def promoted_dtype(self) -> str:
        """The type in which the first two arguments meet."""
        plain = {torch.SymInt: 0, torch.SymFloat: 0.0}
        pair = (plain.get(type(x), x) for x in map(self.example, (0, 1)))
        return dtype_name(torch.result_type(*pair))

    def tensor(self, x: Argument, dtype: str | None = None) -> Value:
        """`x` with the result's element type, or with `dtype`."""
        dtype = dtype or self.dtype
        if isinstance(x, torch.SymInt | sympy.Expr):
            x = self.sizes.value(self.b, x, wide_float(dtype))
        if isinstance(x, Value):
            return self.b.cast(x, dtype)
        if isinstance(x, int | float):
            return self.b.scalar(x, dtype)
        raise Unsupported(f"an argument of type {type(x).__name__}")


def fixed(number: Any, what: str) -> int:
    if not isinstance(number, int):
        raise Unsupported(f"{what} that varies from call to call")
    return number


def constant(b: Builder, tensor: torch.Tensor) -> Value:
    tensor = as_real(tensor)
    type = Type(dtype_name(tensor.dtype), tuple(tensor.shape))
    if not type.shape:
        return b.scalar(tensor.item(), type.dtype)
    elements = tensor.flatten().clone(memory_format=torch.contiguous_format)
    return b.dense(elements.view(torch.uint8).numpy().tobytes(), type)
