"""Makes `ctc_loss` traceable. PyTorch's op has a hidden result whose size depends on the data."""

from collections.abc import Sequence
from typing import Any
from unittest import mock

import torch
from torch import Tensor


@torch.library.custom_op("shardc::ctc_loss", mutates_args=())
def sample_losses(x: Tensor, targets: Tensor, frames: Tensor, labels: Tensor, blank: int) -> Tensor:
    return torch.ops.aten.ctc_loss(x, targets, frames, labels, blank, 0)


sample_losses.register_fake(lambda x, *_: x.new_empty(x.shape[1]))


def traceable() -> Any:
    """A context in which `ctc_loss` is traced as `sample_losses` and plain ops."""
    return mock.patch.object(torch, "ctc_loss", _ctc_loss)


def _ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[int],
    target_lengths: Tensor | Sequence[int],
    blank: int = 0,
    reduction: int = 0,
    zero_infinity: bool = False,
) -> Tensor:
    x, device = log_probs if log_probs.ndim == 3 else log_probs[:, None], log_probs.device
    if torch.is_autocast_enabled(device.type):
        x = x.to(torch.promote_types(x.dtype, torch.float32))
    frames, labels = (
        torch.as_tensor(lengths).to(device, torch.int64).reshape(-1)
        for lengths in (input_lengths, target_lengths)
    )
    targets, fitting = targets.to(device, torch.int64), labels
    if targets.ndim == 1:
        # The samples' labels follow one another. Labels that outnumber the frames have no path,
        # and so give the same infinite loss if they are cut short.
        total = len(targets)
        width = min(total, x.shape[0] + 1) if isinstance(x.shape[0], int) else total
        places = (labels.cumsum(0) - labels)[:, None] + torch.arange(width, device=device)
        targets = targets[places.clamp(max=total - 1)]
        fitting = labels.clamp(max=width) if width < total else labels
    losses = sample_losses(x, targets, frames, fitting, blank)
    if zero_infinity:
        losses = losses.masked_fill(losses == torch.inf, 0)
    if not reduction:
        return losses if log_probs.ndim == 3 else losses[0]
    return (losses / labels.clamp(min=1)).mean() if reduction == 1 else losses.sum()
