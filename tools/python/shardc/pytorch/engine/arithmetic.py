"""The elementwise ops that PyTorch lacks, or defines otherwise on some values.

With `is_unsigned`, a signed tensor holds the bits of an unsigned one.
"""

import torch
from torch import Tensor

__all__ = [
    "cbrt",
    "clz",
    "fma",
    "fp8_bits",
    "of_fp8_bits",
    "popcount",
    "quotient",
    "remainder",
    "saturate",
    "shift_right",
    "shift_right_signed",
    "sign",
    "unsigned_pow",
]


def fp8_bits(x: Tensor, dtype: torch.dtype) -> Tensor:
    """8-bit floats are held as bytes, since few of PyTorch's kernels take them."""
    if dtype == torch.float8_e4m3fn:  # Some releases saturate what rounds to more than 448.
        x = torch.where(x.abs() > 464, torch.full_like(x, torch.nan).copysign(x), x)
    return x.to(dtype).view(torch.uint8)


def of_fp8_bits(bits: Tensor, held: torch.dtype, dtype: torch.dtype) -> Tensor:
    return bits.view(held).to(dtype)


def sign(x: Tensor) -> Tensor:
    return torch.where(x.abs() > 0, x.sign(), x)


def cbrt(x: Tensor) -> Tensor:
    wide = x.double()
    root = wide.abs().pow(1 / 3).copysign(wide)
    # A step of Newton's method makes up for the rounding of 1 / 3.
    better = root - (root - wide / (root * root)) / 3
    return torch.where(better.isfinite(), better, root).to(x.dtype)


def fma(x: Tensor, y: Tensor, addend: Tensor) -> Tensor:
    return torch.addcmul(addend.double(), x.double(), y.double()).to(x.dtype)


def _bits(x: Tensor) -> Tensor:
    """Appends a dimension with each element's bits, the highest first."""
    places = torch.arange(8 * x.element_size() - 1, -1, -1, dtype=x.dtype, device=x.device)
    return (x.unsqueeze(-1) >> places) & 1


def popcount(x: Tensor) -> Tensor:
    return _bits(x).sum(-1, dtype=x.dtype)


def clz(x: Tensor) -> Tensor:
    return (_bits(x).cumsum(-1) == 0).sum(-1, dtype=x.dtype)


def shift_right(x: Tensor, places: Tensor) -> Tensor:
    """Logical, of a signed type. Clearing the top bit after the first step keeps out the sign."""
    halved = (x >> 1) & torch.iinfo(x.dtype).max
    return torch.where(places == 0, x, halved >> (places - 1))


def shift_right_signed(x: Tensor, places: Tensor) -> Tensor:
    """Arithmetic, of unsigned bytes."""
    return (x.to(torch.int8) >> places.to(torch.int8)).to(torch.uint8)


def _unsigned_quotient(x: Tensor, y: Tensor) -> Tensor:
    """Half of x is not negative, and dividing it gives the quotient or one less."""
    limits = torch.iinfo(x.dtype)
    estimate = torch.where(y < 0, 0, ((x >> 1) & limits.max) // y.clamp_min(1) << 1)
    return estimate + ((x - estimate * y) ^ limits.min >= y ^ limits.min)


def quotient(x: Tensor, y: Tensor, is_unsigned: bool) -> Tensor:
    """The machine's division traps on 0, and on the smallest number by -1."""
    if is_unsigned:
        found = _unsigned_quotient(x, y)
    else:
        negates = (y < 0) & (y + 1 == 0)
        found = x.div(y.masked_fill((y == 0) | negates, 1), rounding_mode="trunc")
        found = torch.where(negates, -x, found)
    return torch.where(y == 0, ~torch.zeros_like(found), found)


def remainder(x: Tensor, y: Tensor, is_unsigned: bool) -> Tensor:
    return x - quotient(x, y, is_unsigned) * y


def unsigned_pow(x: Tensor, exponent: Tensor) -> Tensor:
    """The exponent's top bit multiplies by 1 if x is odd, and by 0 if it is even."""
    power = x.pow(exponent & torch.iinfo(x.dtype).max)
    return torch.where(exponent < 0, power * (x & 1), power)


def saturate(x: Tensor, dtype: torch.dtype, is_unsigned: bool) -> Tensor:
    """Truncates floats to integers. Those out of range give the nearest, and NaN gives 0."""
    limits = torch.iinfo(dtype)
    x = x.to(torch.promote_types(x.dtype, torch.float32))
    end = float(2**limits.bits if is_unsigned else limits.max + 1)
    inside = x.nan_to_num(0.0).clamp_min(0 if is_unsigned else float(limits.min))
    inside = inside.masked_fill(x >= end, 0).trunc()
    if is_unsigned:
        inside = torch.where(inside >= end / 2, inside - end, inside)
    return inside.to(dtype).masked_fill(x >= end, -1 if is_unsigned else limits.max)
