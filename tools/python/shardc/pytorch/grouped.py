"""Lets `F.grouped_mm` be traced in any type and layout. PyTorch's tracer wants aligned bf16."""

from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from ..errors import Error


@torch.library.custom_op("shardc::grouped_mm", mutates_args=())
def _grouped_mm(x: Tensor, y: Tensor, offs: Tensor | None, dtype: torch.dtype) -> Tensor:
    product: Tensor = torch.ops.aten._grouped_mm(x, y, offs, None, dtype)
    return product


@_grouped_mm.register_fake
def _(x: Tensor, y: Tensor, offs: Tensor | None, dtype: torch.dtype) -> Tensor:
    counts = [len(z) for z in (x, y) if z.ndim == 3] + ([] if offs is None else [len(offs)])
    if (
        not {x.ndim, y.ndim} <= {2, 3}
        or (offs is not None and (offs.ndim, offs.dtype) != (1, torch.int32))
        or (offs is None) != (x.ndim == y.ndim == 3)
        or (x.dtype, x.shape[-1], counts[0]) != (y.dtype, y.shape[-2], counts[-1])
    ):
        raise Error(
            f"grouped_mm: {list(x.shape)} and {list(y.shape)} do not fit each other or offs"
        )
    groups = counts[:1] if x.ndim == y.ndim else []
    return x.new_empty([*groups, x.shape[-2], y.shape[-1]], dtype=dtype)


def _traced(
    x: Tensor, y: Tensor, offs: Tensor | None = None, bias: Any = None, out_dtype: Any = None
) -> Tensor:
    if bias is not None:
        raise Error("grouped_mm takes no bias: add it to the result")
    product: Tensor = _grouped_mm(x, y, offs, out_dtype or x.dtype)
    return product


def traceable() -> AbstractContextManager[Any]:
    return mock.patch.object(torch, "_grouped_mm", _traced)
