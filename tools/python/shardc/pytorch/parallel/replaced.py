"""Refuses to use the parameters from before `parallelize`, which DTensors have replaced.

An optimizer that holds them would skip them all, since they get no gradients. A model that holds
one in a list, in a closure or as a view would go on reading its first values.
"""

import functools
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.weak import WeakIdKeyDictionary

from ...errors import Error
from .. import trace
from . import tensors
from .call import ModuleCall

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


class Originals:
    """One module's parameters, known by their memory so that views of them are found too."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._names = WeakIdKeyDictionary()
        for name, x in module.named_parameters():
            self._names[tensors.local(x).untyped_storage()] = name

    def refuse_reads(self, traced: trace.Trace, call: ModuleCall) -> None:
        for path in (traced.stored[node] for node in traced.used):
            x = traced.program.constants.get(path)
            if path in call.stored or not torch.is_tensor(x) or x.layout != torch.strided:
                continue
            if name := self._names.get(tensors.local(x).untyped_storage()):
                raise Error(
                    f"the model reads {name} through another reference or a view, which would"
                    " keep the values from before parallelize: read it from its module in each call"
                )
