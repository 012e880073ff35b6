"""The table of decompositions: PyTorch's own, and a few for ops that it has none for.

A decomposition computes values. The gradient is autograd's formula for the op, if that can be
translated.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

aten = torch.ops.aten

# PyTorch has decompositions of these too, which it leaves out by default.
LEFT_OUT = """
    native_group_norm native_layer_norm upsample_bilinear2d upsample_nearest2d addmv dist ldexp
    narrow_copy permute_copy unbind_copy view_copy tril_indices triu_indices
"""
SIGNED_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}  # by bytes

OWN: dict[Any, Callable[..., Any]] = {}

T = TypeVar("T", bound=Callable[..., Any])


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    table = torch.export.default_decompositions().materialize()
    known = torch._decomp.decomposition_table
    table |= {op: known[op] for op in known if "backward" in str(op)}
    left_out = [getattr(aten, name) for name in LEFT_OUT.split()]
    return table | torch._decomp.get_decompositions(left_out) | OWN


def decomposes(*ops: Any) -> Callable[[T], T]:
    def register(decomposition: T) -> T:
        OWN.update(dict.fromkeys(ops, decomposition))
        return decomposition

    return register


def _widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


@decomposes(aten.signbit.default)
def signbit(x: Tensor) -> Tensor:
    return (x.view(SIGNED_INTEGERS[x.itemsize]) if x.is_floating_point() else x) < 0


@decomposes(aten.copysign.Tensor, aten.copysign.Scalar)
def copysign(x: Tensor, sign: Tensor | float) -> Tensor:
    size = (x if x.is_floating_point() else x.double()).abs()
    if isinstance(sign, Tensor):
        return torch.where(signbit(sign), -size, size)
    return size * math.copysign(1, sign)


@decomposes(aten.angle.default)
def angle(x: Tensor) -> Tensor:
    if x.is_complex():
        return torch.atan2(x.imag, x.real)
    return torch.where(x.isnan(), x, _widened(x).new_full((), math.pi) * (x < 0))


@decomposes(aten.fmax.default)
def fmax(x: Tensor, y: Tensor) -> Tensor:
    return torch.where((x >= y) | y.isnan(), x, y)


@decomposes(aten.fmin.default)
def fmin(x: Tensor, y: Tensor) -> Tensor:
    return torch.where((x <= y) | y.isnan(), x, y)


@decomposes(aten.hypot.default)
def hypot(x: Tensor, y: Tensor) -> Tensor:
    """It squares only a ratio, which cannot overflow."""
    x, y = _widened(x).abs(), _widened(y).abs()
    long, short = x.maximum(y), x.minimum(y)
    length = long * torch.where(long == 0, 1, 1 + (short / long).square()).sqrt()
    return length.masked_fill(x.isinf() | y.isinf(), math.inf)


@decomposes(aten.frexp.Tensor)
def frexp(x: Tensor) -> tuple[Tensor, Tensor]:
    """Reads the fields of an f64. Scaling makes a subnormal one normal."""
    x = x.double()
    is_tiny, is_plain = x.abs() < 2.0**-1000, x.isfinite() & (x != 0)
    bits = torch.where(is_tiny, x * 2.0**64, x).view(torch.int64)
    mantissa = (bits & ~(0x7FF << 52) | 1022 << 52).view(torch.float64)
    exponent = (bits >> 52 & 0x7FF) - 1022 - 64 * is_tiny
    return torch.where(is_plain, mantissa, x), exponent * is_plain


@decomposes(aten.round.decimals)
def round_to_decimals(x: Tensor, decimals: int) -> Tensor:
    x, scale = _widened(x), 10.0 ** abs(decimals)
    return (x * scale).round() / scale if decimals >= 0 else (x / scale).round() * scale


@decomposes(aten.addbmm.default)
def addbmm(bias: Tensor, x: Tensor, y: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    return torch.addmm(bias, x.transpose(0, 1).flatten(1), y.flatten(0, 1), beta=beta, alpha=alpha)


@decomposes(aten._cdist_forward.default)
def distances(x: Tensor, y: Tensor, order: float, _mode: int | None) -> Tensor:
    """The differences are not stored: the kernel that reduces them computes them."""
    return torch.linalg.vector_norm(x.unsqueeze(-2) - y.unsqueeze(-3), order, -1)


@decomposes(aten._pdist_forward.default)
def distances_within(x: Tensor, order: float = 2) -> Tensor:
    first, second = torch.triu_indices(len(x), len(x), 1)
    return torch.linalg.vector_norm(x.index_select(0, first) - x.index_select(0, second), order, -1)


@decomposes(aten.take.default)
def take(x: Tensor, index: Tensor) -> Tensor:
    return x.reshape(-1)[index.reshape(-1)].view(index.shape)


@decomposes(aten.put.default)
def put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    return (
        x.reshape(-1).index_put([index.reshape(-1)], source.reshape(-1), accumulate).view(x.shape)
    )


@decomposes(aten.repeat_interleave.Tensor)
def repeated_indices(counts: Tensor, output_size: int | None = None) -> Any:
    if output_size is None:
        raise ValueError("a size that depends on the data: give it an output_size")
    return torch.searchsorted(counts.cumsum(0), torch.arange(output_size), right=True)


@decomposes(aten.nonzero_static.default)
def nonzero_static(x: Tensor, size: int, fill_value: int = -1) -> Tensor:
    places = repeated_indices((x != 0).reshape(-1), size)[:, None]
    strides = (max(math.prod(x.shape[dim + 1 :]), 1) for dim in range(x.ndim))
    columns = [places // stride % length for stride, length in zip(strides, x.shape, strict=True)]
    return torch.cat([places[:, :0], *columns], 1).masked_fill(places >= x.numel(), fill_value)
