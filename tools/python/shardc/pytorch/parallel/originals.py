"""The parameters that `parallelize` replaces by DTensors.

A model may also hold one in a list, in a closure or as a view. That reference would keep the first
values while the DTensor is trained, so a call that reads it is refused.
"""

import torch
from torch.utils.weak import WeakIdKeyDictionary

from ...errors import Error
from .. import trace
from . import tensors
from .call import ModuleCall


class Originals:
    """It knows them by their memory, which it does not keep alive."""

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
