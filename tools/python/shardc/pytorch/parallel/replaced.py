"""Refuses to step an optimizer that holds parameters from before `parallelize`.

They get no gradients, so the optimizer would skip them all, and the model would never learn.
"""

import functools
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.weak import WeakIdKeyDictionary

from ...errors import Error

_names = WeakIdKeyDictionary()  # of the replaced parameters that are still alive


def mark(old: torch.nn.Parameter, name: str) -> None:
    old.grad = None
    _names[old] = name
    _watch_optimizers()


@functools.cache
def _watch_optimizers() -> None:
    register_optimizer_step_pre_hook(_refuse_replaced)


def _refuse_replaced(optimizer: torch.optim.Optimizer, _args: Any, _kwargs: Any) -> None:
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            # With a gradient, it belongs to another module too, which is being trained.
            if parameter.grad is None and parameter in _names:
                raise Error(
                    f"the optimizer holds {_names[parameter]} from before parallelize,"
                    " which replaced it: make the optimizer after parallelize"
                )
