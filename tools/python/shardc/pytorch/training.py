"""Turns a function that computes a loss into a training step: gradients, clipping and AdamW."""

import functools
import math
import operator
from collections.abc import Mapping
from typing import Any

import torch

from ..entry import Entry
from ..errors import Error
from ..spmd.graph import Location, Value, ancestors
from ..spmd.types import FLOATS, Type
from .draft import Draft
from .store import Stored

CLIP_EPSILON = 1e-6  # that of torch.nn.utils.clip_grad_norm_

Group = Mapping[str, Any]


def add_training_step(draft: Draft, entry: Entry, loss: Value, caller: Location) -> None:
    b, optimizer = draft.b, entry.optimizer
    if loss.shape or loss.dtype not in FLOATS:
        raise Error(f"the loss must be a floating-point scalar, not a {loss.type}")
    groups = _trained(draft, optimizer, loss)
    b.location = Location(caller.file, caller.line, "gradients")
    weights = [draft.read(stored) for stored in groups]
    gradients = list(
        map(b.widen, b.results("gradient", [loss, *weights], [w.type for w in weights]))
    )

    if entry.max_grad_norm is not None:
        b.location = Location(caller.file, caller.line, "clipping")
        squares = (b.reduce("sum", g * g, range(g.rank)) for g in gradients)
        norm = draft.outputs["grad_norm"] = b.apply("sqrt", functools.reduce(operator.add, squares))
        factor = b.apply("min", entry.max_grad_norm / (norm + CLIP_EPSILON), 1)
        gradients = [gradient * factor for gradient in gradients]

    b.location = Location(caller.file, caller.line, "AdamW")
    lr_scale = b.scalar(1, "f32")
    if entry.scheduled:
        lr_scale = draft.inputs["lr_scale"] = b.argument(Type("f32", ()))
    taken = max((int(state.get("step", 0)) for state in optimizer.state.values()), default=0)
    counter = draft.store.state("optimizer.step", torch.tensor(taken))
    draft.write(counter, draft.read(counter) + 1)
    step = b.cast(draft.writes[counter], "f32")
    for (stored, group), gradient in zip(groups.items(), gradients, strict=True):
        _adamw(
            draft, stored, gradient, group, optimizer.state.get(stored.tensor, {}), step, lr_scale
        )


def _trained(draft: Draft, optimizer: Any, loss: Value) -> dict[Stored, Group]:
    """As in PyTorch, a parameter that gets no gradient is left alone."""
    if type(optimizer) is not torch.optim.AdamW:
        raise Error(f"the optimizer must be a torch.optim.AdamW, not {type(optimizer).__name__}")
    reached, groups = ancestors([loss], differentiable=True), {}
    for group in optimizer.param_groups:
        if group["amsgrad"] or group["maximize"]:
            raise Error("AdamW's amsgrad and maximize are not supported")
        for parameter in group["params"]:
            stored = draft.store.holding(parameter)
            if not stored:
                raise Error("the optimizer has a parameter that is not the module's")
            if parameter.requires_grad and draft.read(stored).op in reached:
                groups[stored] = group
    if not groups:
        raise Error("the loss depends on none of the optimizer's parameters")
    return groups


def _adamw(
    draft: Draft,
    stored: Stored,
    gradient: Value,
    group: Group,
    state: Mapping[str, torch.Tensor],
    step: Value,
    lr_scale: Value,
) -> None:
    b = draft.b

    def corrected_average(key: str, sample: Value, beta: float) -> Value:
        zeros = torch.empty(stored.tensor.shape, dtype=torch.float32, device="meta")
        moment = draft.store.state(f"{stored.name}.{key}", state.get(key, zeros).float())
        moment.follows = stored
        average = draft.read(moment) * beta + sample * (1 - beta)
        draft.write(moment, average)
        # 1 - beta ** step, without the cancellation that beta = 0.999 suffers in f32.
        return average * (-1 / b.apply("expm1", step * (math.log(beta) if beta else -math.inf)))

    mean = corrected_average("exp_avg", gradient, float(group["betas"][0]))
    square = corrected_average("exp_avg_sq", gradient * gradient, float(group["betas"][1]))
    rate = lr_scale * float(group["lr"])
    weight = draft.writes.get(stored) or draft.read(stored)
    decayed = b.widen(weight) * (1 - rate * group["weight_decay"])
    updated = decayed - mean * rate / (b.apply("sqrt", square) + group["eps"])
    draft.write(stored, b.cast(updated, weight.dtype))
