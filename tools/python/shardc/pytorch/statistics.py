"""Spells the norms whose running statistics `torch.export` would miss, or could not trace."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import SyncBatchNorm, _BatchNorm

_layer_forward, _instance_norm = _BatchNorm.forward, torch.instance_norm


def _batch_norm_forward(self: Any, input: Tensor) -> Tensor:
    """Without a momentum, PyTorch's layer reads the number of batches as a Python number."""
    if self.momentum is not None or not self.training or not self.track_running_stats:
        return _layer_forward(self, input)
    self._check_input_dim(input)
    running = (self.running_mean, self.running_var)
    mean, variance = map(torch.zeros_like, running)  # A momentum of 1 leaves the batch's own here.
    output = torch.nn.functional.batch_norm(
        input, mean, variance, self.weight, self.bias, True, 1.0, self.eps
    )
    self.num_batches_tracked.add_(1)
    for old, new in zip(running, (mean, variance), strict=True):
        old.add_((new - old) / self.num_batches_tracked)
    return output


def _updating_instance_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    use_input_stats: bool,
    momentum: float,
    *rest: Any,
) -> Tensor:
    """PyTorch's op changes the running statistics, although its schema does not say so."""
    if use_input_stats and running_mean is not None and running_var is not None:
        wide = input.detach().to(torch.promote_types(input.dtype, running_mean.dtype))
        variance, mean = torch.var_mean(wide, list(range(2, input.ndim)))
        for old, new in ((running_mean, mean), (running_var, variance)):
            old.copy_(old * (1 - momentum) + new.mean(0) * momentum)
        running_mean = running_var = None
    return _instance_norm(
        input, weight, bias, running_mean, running_var, use_input_stats, momentum, *rest
    )


@contextmanager
def made_visible() -> Iterator[None]:
    """A program sees the whole batch, so every batch norm is a synchronised one."""
    with (
        mock.patch.object(_BatchNorm, "forward", _batch_norm_forward),
        mock.patch.object(SyncBatchNorm, "forward", _batch_norm_forward),
        mock.patch.object(torch, "instance_norm", _updating_instance_norm),
    ):
        yield
