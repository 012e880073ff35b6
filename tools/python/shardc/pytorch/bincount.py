"""Makes `bincount` traceable, by taking its `minlength` for the size of its result."""

from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

import torch
from torch import Tensor

from ..errors import Error


@torch.library.custom_op("shardc::bincount", mutates_args=())
def _fixed_bincount(x: Tensor, weights: Tensor | None, length: int) -> Tensor:
    counts: Tensor = torch.ops.aten.bincount(x, weights, length)
    if len(counts) > length:
        raise Error(f"bincount: the element {len(counts) - 1} is not below minlength, {length}")
    return counts


@_fixed_bincount.register_fake
def _(x: Tensor, weights: Tensor | None, length: int) -> Tensor:
    if x.ndim != 1 or x.is_floating_point() or (weights is not None and weights.shape != x.shape):
        raise ValueError("bincount takes a vector of integers, and as many weights")
    if weights is None:
        return x.new_empty(length, dtype=torch.int64)
    return weights.new_empty(
        length, dtype=None if weights.dtype == torch.float32 else torch.float64
    )


def _bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    if minlength <= 0:
        raise ValueError("the size of bincount's result depends on the data: give it a minlength")
    counts: Tensor = _fixed_bincount(input, weights, minlength)
    return counts


@contextmanager
def traceable() -> Iterator[None]:
    with (
        mock.patch.object(torch, "bincount", _bincount),
        mock.patch.object(torch.Tensor, "bincount", _bincount),
    ):
        yield
