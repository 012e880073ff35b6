"""Lets models with a LayerDrop of 0 be traced in training.

Speech models and encoder-decoders ask `if torch.rand([]) < self.layerdrop`, which transformers 5.17
does even where the chance is 0. The tracer cannot branch on a random number, but that one is known.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode


class _ZeroChances(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._drawn: Any = None  # the result of the call before, if that was `torch.rand`
        self._never: Any = None  # the same, if that call compared such a number with 0

    def __torch_function__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, drawn = getattr(func, "__name__", ""), self._drawn
        if name == "__bool__" and args[0] is self._never:
            return False
        result = func(*args, **kwargs or {})
        match args:
            case (x, int() | float() as chance) if name in ("lt", "__lt__") and x is drawn:
                self._never = result if chance <= 0 else None
            case _:
                self._never = None
        self._drawn = result if func is torch.rand else None
        return result


def traceable(module: torch.nn.Module) -> AbstractContextManager[Any]:
    owners = (x for part in module.modules() for x in (part, getattr(part, "config", None)))
    return _ZeroChances() if any(hasattr(x, "layerdrop") for x in owners) else nullcontext()
