"""The update of Adam and AdamW, with each of their options.

Other optimizers are traced. These two are written out, because tracing thousands of parameters
takes many seconds, and because their parameters can then share one step count.
"""

import math
from collections.abc import Mapping
from typing import Any

import torch

from ..errors import Error
from ..spmd.graph import Operand, Value
from ..spmd.types import ELEMENT_TYPES, wide_float
from .draft import Draft
from .optimizers import Settings
from .store import Stored

HONOURED = {"lr", "betas", "eps", "weight_decay", "amsgrad", "maximize", "decoupled_weight_decay"}
# These choose among PyTorch's implementations of the same update.
IMMATERIAL = {"foreach", "fused", "capturable", "differentiable"}


def is_adam(optimizer: Any) -> bool:
    """Refuses one with an option that a later PyTorch has added."""
    if type(optimizer) not in (torch.optim.AdamW, torch.optim.Adam):
        return False
    # A group may also hold the user's own labels, which PyTorch does not read either.
    if unknown := optimizer.defaults.keys() - HONOURED - IMMATERIAL:
        raise Error(f"the optimizer's option {min(unknown)} is not supported")
    return True


def update(
    draft: Draft,
    stored: Stored,
    gradient: Value,
    settings: Settings,
    state: Mapping[str, torch.Tensor],
    counter: Stored,
) -> None:
    """Writes one parameter and its moments."""
    b, group = draft.b, settings.group
    wide = wide_float(stored.type.dtype)
    step, rate = b.cast(draft.read(counter) + 1, wide), b.cast(settings.rate, wide)
    beta1 = b.cast(settings.momentum, wide) if settings.momentum else float(group["betas"][0])

    def moment(key: str) -> Stored:
        zeros = torch.empty(
            stored.tensor.shape, dtype=getattr(torch, ELEMENT_TYPES[wide]), device="meta"
        )
        found = draft.store.state(f"{stored.name}.{key}", state.get(key, zeros).to(zeros.dtype))
        found.follows, found.counter = stored, counter
        return found

    def average(key: str, sample: Value, beta: Operand) -> Value:
        new = draft.read(moment(key)) * beta + sample * (1 - beta)
        draft.write(moment(key), new)
        return new

    def unbiased(x: Value, beta: Operand) -> Value:
        """Divides by 1 - beta ** step, without the cancellation that 0.999 suffers in f32."""
        if isinstance(beta, Value):
            return x * (-1 / b.apply("expm1", step * b.apply("log", beta)))
        return x * (-1 / b.apply("expm1", step * (math.log(beta) if beta else -math.inf)))

    weight, decay = b.widen(draft.read(stored)), float(group["weight_decay"])
    if group["maximize"]:
        gradient = b.apply("neg", gradient)
    if group["decoupled_weight_decay"]:
        weight = weight * (1 - rate * decay)
    elif decay:
        gradient = gradient + weight * decay

    beta2 = float(group["betas"][1])
    mean = unbiased(average("exp_avg", gradient, beta1), beta1)
    square = average("exp_avg_sq", gradient * gradient, beta2)
    if group["amsgrad"]:
        square = b.apply("max", draft.read(moment("max_exp_avg_sq")), square)
        draft.write(moment("max_exp_avg_sq"), square)
    scale = b.apply("sqrt", unbiased(square, beta2)) + float(group["eps"])
    draft.write(stored, b.cast(weight - mean * rate / scale, stored.type.dtype))
