"""Complex arithmetic on pairs of real tensors, as far as rotary embeddings and their like use it.

A complex tensor travels in a carrier, which has a last dimension of two. The compiler folds away
the packing between one op and the next, and differentiates the real ops.
"""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.fx import Node
from torch.utils import _pytree


@dataclass
class Pair:
    real: Any  # a tensor or a number
    imag: Any


def as_real(x: Tensor) -> Tensor:
    """A complex tensor's carrier, and any other tensor as it is."""
    return torch.view_as_real(x.resolve_conj()) if x.is_complex() else x


def unpacked(x: Any, example: Any) -> Any:
    return Pair(x[..., 0], x[..., 1]) if torch.is_tensor(example) and example.is_complex() else x


def packed(x: Any) -> Any:
    return torch.stack(torch.broadcast_tensors(x.real, x.imag), -1) if isinstance(x, Pair) else x


def _pair(x: Any) -> Any:
    """Also for a real tensor. A Python number has both parts already."""
    return Pair(x, torch.zeros_like(x)) if isinstance(x, Tensor) else x


def _product(multiply: Callable[..., Any], x: Any, y: Any) -> Pair:
    if not isinstance(x, Pair | complex):
        return Pair(multiply(x, y.real), multiply(x, y.imag))
    if not isinstance(y, Pair | complex):
        return Pair(multiply(x.real, y), multiply(x.imag, y))
    return Pair(
        multiply(x.real, y.real) - multiply(x.imag, y.imag),
        multiply(x.real, y.imag) + multiply(x.imag, y.real),
    )


def _sum(sign: int, x: Any, y: Any, alpha: Any = 1) -> Pair:
    x, y = _pair(x), _pair(y)
    y = y if sign * alpha == 1 else _product(operator.mul, y, sign * alpha)
    return Pair(x.real + y.real, x.imag + y.imag)


def _reciprocal(x: Any) -> Any:
    if not isinstance(x, Pair):
        return 1 / x
    size = torch.hypot(x.real, x.imag)  # The sum of the squares could overflow.
    return Pair(x.real / size / size, -x.imag / size / size)


def _polar(size: Tensor, angle: Tensor) -> Pair:
    return Pair(size * angle.cos(), size * angle.sin())


ARITHMETIC: dict[str, Callable[..., Any]] = {
    "view_as_complex": lambda x: Pair(x[..., 0], x[..., 1]),
    "view_as_real": packed,
    "complex": Pair,
    "polar": _polar,
    "exp": lambda x: _polar(x.real.exp(), x.imag),
    "abs": lambda x: torch.hypot(x.real, x.imag),
    "angle": lambda x: torch.atan2(x.imag, x.real),
    "add": functools.partial(_sum, 1),
    "sub": functools.partial(_sum, -1),
    "rsub": lambda x, y, alpha=1: _sum(-1, y, x, alpha),
    "mul": functools.partial(_product, operator.mul),
    "div": lambda x, y: _product(operator.mul, x, _reciprocal(y)),
    "reciprocal": _reciprocal,
}
ARITHMETIC |= dict.fromkeys(("_conj", "_conj_physical"), lambda x: Pair(x.real, -x.imag))
ARITHMETIC |= dict.fromkeys(("matmul", "mm", "bmm"), functools.partial(_product, torch.matmul))
# These do the same to both parts.
LINEAR = """
    view _unsafe_view reshape flatten unflatten unsqueeze squeeze permute transpose t expand repeat
    slice select index index_select gather embedding split split_with_sizes chunk unbind cat concat
    stack flip roll clone contiguous detach alias lift_fresh_copy copy slice_scatter select_scatter
    index_put where neg sum mean cumsum zeros zeros_like new_zeros empty empty_like stop_gradient
    fill masked_fill full full_like new_full
""".split()  # noqa: SIM905
# Their arguments that hold elements of the result, in whichever type. The others are places.
ELEMENTS = ("self", "other", "tensors", "weight", "src", "values", "value", "fill_value")
CASTS = ("to", "_to_copy", "type_as")


def applies_to(node: Node) -> bool:
    """Whether the node has a complex operand or result, and `on_pairs` can compute it."""
    op = node.target
    if not isinstance(op, OpOverload) or op.namespace not in ("aten", "shardc"):
        return False
    name = op.overloadpacket.__name__
    if name not in ARITHMETIC and name not in LINEAR and name not in CASTS:
        return False
    values = _pytree.tree_leaves([x.meta.get("val") for x in (node, *node.all_input_nodes)])
    is_complex = any(torch.is_tensor(x) and x.is_complex() for x in values)
    return is_complex and op is not torch.ops.aten.view.dtype and values[0].dtype != torch.bool


def on_pairs(op: OpOverload, dtype: torch.dtype) -> Callable[..., Any]:
    """The op as a function that takes and gives a Pair for each complex tensor.

    `dtype` is that of its result.
    """
    name, real = op.overloadpacket.__name__, dtype.to_real()

    def cast(x: Any) -> Any:
        if isinstance(x, Pair):
            return Pair(x.real.to(real), x.imag.to(real))
        return x.to(real) if isinstance(x, Tensor) else x

    def part(which: str, key: str, x: Any) -> Any:
        if key in ELEMENTS or isinstance(x, Pair):
            return _pytree.tree_map(lambda y: getattr(cast(_pair(y)), which), x)
        return real if isinstance(x, torch.dtype) else x

    def linear(*args: Any, **kwargs: Any) -> list[Pair]:
        keys = [argument.name for argument in op._schema.arguments]
        parts = (
            op(
                *(part(which, key, x) for key, x in zip(keys, args, strict=False)),
                **{key: part(which, key, x) for key, x in kwargs.items()},
            )
            for which in ("real", "imag")
        )
        return list(map(Pair, *map(_pytree.tree_leaves, parts)))

    if name in CASTS:
        return lambda x, *_, **_options: _pair(cast(x)) if dtype.is_complex else cast(x).real
    if name in LINEAR:
        return linear
    return lambda *args, **kwargs: ARITHMETIC[name](*map(cast, args), **kwargs)
