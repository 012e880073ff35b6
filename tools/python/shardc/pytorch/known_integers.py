"""Lets a model compute shapes from integers that it keeps in buffers, as EnCodec keeps its strides.

The tracer takes a buffer for data, but knows the value of a tensor that the call makes from a
number. So for the length of a call, such a tensor takes the buffer's place.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from ..errors import Error


class KnownInteger(NamedTuple):
    owner: torch.nn.Module
    name: str
    value: int
    dtype: torch.dtype


def find(module: torch.nn.Module) -> list[KnownInteger]:
    """The scalar integer buffers that checkpoints lack, and so cannot give other values."""
    saved = set(map(id, module.state_dict(keep_vars=True).values()))
    return [
        KnownInteger(part, name, int(x), x.dtype)
        for part in module.modules()
        for name, x in part._buffers.items()
        if type(x) is torch.Tensor and id(x) not in saved
        if x.ndim == 0 and x.dtype in (torch.int32, torch.int64) and not x.is_meta
    ]


@contextmanager
def as_constants(module: torch.nn.Module, integers: Sequence[KnownInteger]) -> Iterator[None]:
    """Refuses a call that changes one of them."""
    swapped: list[tuple[KnownInteger, Any, torch.Tensor]] = []

    def swap(*_: Any) -> None:
        for known in integers:
            buffer = known.owner._buffers[known.name]
            with torch.inference_mode(False):  # Only then are writes counted.
                constant = torch.tensor(known.value, dtype=known.dtype, device=buffer.device)
            known.owner._buffers[known.name] = constant
            swapped.append((known, buffer, constant))

    def restore(*_: Any) -> None:
        while swapped:
            known, buffer, constant = swapped.pop()
            if known.owner._buffers.get(known.name) is not constant or constant._version:
                raise Error(
                    "the model's shapes or branches depend on its integer buffers, but it changes"
                    f" {known.name}: keep the numbers that never change as Python integers"
                )
            known.owner._buffers[known.name] = buffer

    with (
        module.register_forward_pre_hook(swap, prepend=True),
        module.register_forward_hook(restore),
    ):
        yield
