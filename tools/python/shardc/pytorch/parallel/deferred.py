"""Outputs that are computed only if they are read.

A language model returns its logits beside its loss, and a training step reads only the loss. If the
planned function returned the logits, they would have to exist all at once, and the loss could not
be computed in chunks. So it returns what they are made of, and a second function makes them:

    hidden [8192, 4096] ---+-- einsum -- cast -- logits [8192, 128256] -- cross_entropy -- loss
    weight [128256, 4096] -+

Here `hidden` and a copy of `weight` are kept, since they are smaller than `logits`. The copy is
there because users often read the logits after the optimizer has changed the weight.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree

from ...errors import Error
from ...spmd.graph import Value

VIEWS = ("cast", "reshape", "transpose")


def ingredients(output: Value) -> list[Value] | None:
    """Values that are smaller together than `output`, and one matrix product away from it."""
    kept: dict[Value, None] = {}
    seen, stack, products = {output}, [output], 0
    while stack:
        x = stack.pop()
        if x.op.name == "constant":
            continue
        if _elements(x) < _elements(output) or x.op.name in ("argument", "custom"):
            kept[_viewed_argument(x)] = None
        elif x.op.name == "einsum":
            kept |= dict.fromkeys(map(_viewed_argument, x.op.operands))
            products += 1
        else:
            stack += (y for y in dict.fromkeys(x.op.operands) if y not in seen)
            seen.update(x.op.operands)
    is_smaller = sum(map(_elements, kept)) < _elements(output)
    return list(kept) if products == 1 and is_smaller else None


def _elements(x: Value) -> int:
    return math.prod(size for size in x.shape if isinstance(size, int))


def _viewed_argument(x: Value) -> Value:
    """The argument of which `x` is another form, or else `x`. An argument is already at hand."""
    source = x
    while source.op.name in VIEWS:
        source = source.op.operands[0]
    return source if source.op.name == "argument" else x


class DeferredTensor(torch.Tensor):
    """A local tensor whose values are computed by the first op that uses it."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    _contents: torch.Tensor | Callable[[], torch.Tensor]

    @staticmethod
    def __new__(
        cls: Any,
        compute: Callable[[], torch.Tensor],
        shape: tuple[int, ...],
        dtype: torch.dtype,
        device: torch.device,
    ) -> "DeferredTensor":
        self = torch.Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=device)
        self._contents = compute
        return self

    def _computed(self) -> torch.Tensor:
        if not isinstance(self._contents, torch.Tensor):
            with torch.inference_mode(self.is_inference()), torch.no_grad():
                self._contents = self._contents()
        return self._contents

    @classmethod
    def __torch_dispatch__(cls, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.Tag.inplace_view in func.tags:
            raise Error(f"{func} cannot change the shape of a deferred output: use a clone")
        args, kwargs = _pytree.tree_map_only(cls, cls._computed, (args, kwargs or {}))
        return func(*args, **kwargs)

    # These read memory without an op.

    def _plain(self) -> torch.Tensor:
        return self.view_as(self)

    def __repr__(self) -> str:
        return repr(self._plain())

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._plain().detach().__reduce_ex__(protocol)

    def __deepcopy__(self, _memo: Any) -> torch.Tensor:
        return self.detach().clone()

    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any:
        return self._plain().__dlpack__(*args, **kwargs)

    def data_ptr(self) -> int:
        return self._computed().data_ptr()

    def untyped_storage(self) -> torch.UntypedStorage:
        return self._computed().untyped_storage()

    def numpy(self, *, force: bool = False) -> Any:
        return self._plain().numpy(force=force)

    def tolist(self) -> Any:
        return self._computed().tolist()
