"""One function of a compiled library."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Entry:
    """A call of a PyTorch module, with example arguments.

    `dynamic_shapes` is that of `torch.export`; each `Dim` needs a `max`. `outputs` names the
    results to keep. With an `optimizer`, a `torch.optim.AdamW`, the function is a training step:
    it minimises the output `loss` (or the first one), after clipping the gradients' global norm to
    `max_grad_norm`. `scheduled` adds an input `lr_scale`, which multiplies the learning rates.
    """

    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    method: str = "forward"
    dynamic_shapes: Any = None
    outputs: Sequence[str] | None = None
    optimizer: Any = None
    max_grad_norm: float | None = None
    scheduled: bool = False
