"""Products and exchanges whose sizes are data. They are ops, so that they can be traced."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

__all__ = ["ragged_all_to_all", "ragged_dot"]

ALIGNMENT = 16  # in bytes, of the addresses and strides that PyTorch's grouped product takes


def _dot_shape(x: Tensor, y: Tensor, sizes: Tensor) -> tuple[int, ...]:
    return (len(x), y.shape[2]) if y.ndim == 3 else (len(sizes), x.shape[1], y.shape[1])


def _has_kernel(x: Tensor, y: Tensor, dtype: torch.dtype) -> bool:
    """Elsewhere, PyTorch's own product is a loop over the groups too, with further demands."""
    if not x.is_cuda or not x.dtype == dtype == torch.bfloat16:
        return False
    widths = [*x.shape[1:], *y.shape[1:]]
    offsets = [x.data_ptr(), y.data_ptr(), *(width * x.element_size() for width in widths)]
    is_dense = y.is_contiguous() or y.mT.is_contiguous()
    return is_dense and all(offset % ALIGNMENT == 0 for offset in offsets)


@torch.library.custom_op("shardc::ragged_dot", mutates_args=())
def _ragged_dot(x: Tensor, y: Tensor, sizes: Tensor, dtype: torch.dtype) -> Tensor:
    x = x.contiguous()
    if _has_kernel(x, y, dtype):
        ends = sizes.cumsum(0, dtype=torch.int32)
        return torch._grouped_mm(x if y.ndim == 3 else x.T, y, ends).contiguous()
    product = x.new_empty(_dot_shape(x, y, sizes), dtype=dtype)
    bounds = itertools.accumulate(sizes.tolist(), initial=0)
    for group, (start, end) in enumerate(itertools.pairwise(bounds)):
        rows = x[start:end].to(dtype)
        if y.ndim == 2:
            torch.mm(rows.T, y[start:end].to(dtype), out=product[group])
        elif end > start:
            torch.mm(rows, y[group].to(dtype), out=product[start:end])
    return product


@_ragged_dot.register_fake
def _(x: Tensor, y: Tensor, sizes: Tensor, dtype: torch.dtype) -> Tensor:
    return x.new_empty(_dot_shape(x, y, sizes), dtype=dtype)


def ragged_dot(x: Tensor, y: Tensor, sizes: Tensor, dtype: torch.dtype) -> Tensor:
    """Runs of the rows of `x`, times a matrix each, or summed against the same rows of `y`."""
    product: Tensor = _ragged_dot(x, y, sizes, dtype)
    return product


def _regrouped(x: Tensor, sizes: Sequence[int], order: Sequence[int]) -> Tensor:
    runs = x.split(list(sizes))
    return torch.cat([runs[i] for i in order])


@torch.library.custom_op("shardc::ragged_all_to_all", mutates_args=())
def _ragged_all_to_all(
    x: Tensor, sizes: Tensor, rows: int, order: Sequence[int] | None, group: str
) -> Tensor:
    process_group = torch.distributed.distributed_c10d._resolve_process_group(group)
    members = list(order or range(process_group.size()))
    own = members[process_group.rank()]
    matrix = sizes.reshape(len(members), -1).cpu()
    sent, received = matrix[own].tolist(), matrix[:, own].tolist()
    result = x.new_empty(rows, *x.shape[1:])
    source, target = x[: sum(sent)].contiguous(), result[: sum(received)]
    if order:
        source = _regrouped(source, sent, order)
    sent, received = [sent[i] for i in members], [received[i] for i in members]
    # As bytes, since the back ends lack some element types.
    source_bytes, target_bytes = (t.flatten().view(torch.uint8) for t in (source, target))
    width = x[:1].numel() * x.element_size()
    splits = [[width * n for n in counts] for counts in (received, sent)]
    torch.distributed.all_to_all_single(target_bytes, source_bytes, *splits, group=process_group)
    if order:
        target.copy_(_regrouped(target, received, [members.index(i) for i in sorted(members)]))
    return result


@_ragged_all_to_all.register_fake
def _(x: Tensor, _sizes: Tensor, rows: int, _order: Sequence[int] | None, _group: str) -> Tensor:
    return x.new_empty(rows, *x.shape[1:])


def ragged_all_to_all(
    x: Tensor, sizes: Tensor, rows: int, order: Sequence[int] | None, group: str
) -> Tensor:
    """Member i sends `sizes[i, j]` rows to member j. The result has room for `rows`."""
    received: Tensor = _ragged_all_to_all(x, sizes, rows, order, group)
    return received
