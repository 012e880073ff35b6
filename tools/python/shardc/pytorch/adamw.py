"""AdamW's update with each of its options, and the refusal of what an update cannot do."""

import gc
import inspect
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.optim.lr_scheduler import LRScheduler
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from ..entry import Entry
from ..errors import Error
from ..spmd.graph import Operand, Value
from ..spmd.types import ELEMENT_TYPES, Type, wide_float
from .draft import Draft
from .store import Stored

HONOURED = {"lr", "betas", "eps", "weight_decay", "amsgrad", "maximize", "decoupled_weight_decay"}
# These choose among PyTorch's implementations of the same update.
IMMATERIAL = {"foreach", "fused", "capturable", "differentiable"}
PER_GROUP = "per_group"

Group = Mapping[str, Any]


@dataclass
class Settings:
    """A parameter group, with the values that a schedule may change from call to call."""

    group: Group
    rate: Value
    beta1: Operand


def check(entry: Entry) -> None:
    """Refuses an optimizer whose `step` would do something other than the compiled update."""
    optimizer = entry.optimizer
    if type(optimizer) not in (torch.optim.AdamW, torch.optim.Adam):
        name = type(optimizer).__name__
        raise Error(f"the optimizer must be a torch.optim.AdamW, not {name}; Adam works too")
    hooks = (
        *_global_optimizer_pre_hooks.values(),
        *optimizer._optimizer_step_pre_hooks.values(),
        *optimizer._optimizer_step_post_hooks.values(),
        *_global_optimizer_post_hooks.values(),
    )
    for hook in hooks:
        if getattr(hook, "__module__", "").startswith("shardc."):
            continue  # It only checks what `parallelize` replaced.
        name = getattr(hook, "__qualname__", repr(hook))
        raise Error(f"the training step would not run the optimizer's hook {name}")
    if "step" in vars(optimizer) and not _scheduler_wraps_step(optimizer):
        raise Error("the training step would not run the function that replaces optimizer.step")
    # A group may also hold the user's own labels, which PyTorch does not read either.
    unknown = optimizer.defaults.keys() - HONOURED - IMMATERIAL
    unknown |= {key for key in ("grad_scale", "found_inf") if vars(optimizer).get(key) is not None}
    if unknown:
        raise Error(f"the optimizer's option {min(unknown)} is not supported")
    _check_schedule(entry)


def _scheduler_wraps_step(optimizer: Any) -> bool:
    """A scheduler wraps `step`, and marks the wrapper. Any further wrapper may copy that mark."""
    wrapped = getattr(optimizer.step, "__wrapped__", None)
    marked = hasattr(optimizer.step, "_wrapped_by_lr_sched")
    return marked and wrapped is inspect.getattr_static(type(optimizer), "step")


def _has_scheduler(optimizer: Any) -> bool:
    """ReduceLROnPlateau leaves no mark on its optimizer, so it is sought among all objects."""
    schedulers = (x for x in gc.get_objects() if LRScheduler in type(x).__mro__)
    return _scheduler_wraps_step(optimizer) or any(
        vars(scheduler).get("optimizer") is optimizer for scheduler in schedulers
    )


def _base_rate(group: Group) -> float:
    """A scheduler overwrites `lr` as soon as it is made, and keeps the old one as `initial_lr`."""
    return float(group.get("initial_lr", group["lr"]))


def _check_schedule(entry: Entry) -> None:
    groups = entry.optimizer.param_groups
    if entry.scheduled not in (False, True, PER_GROUP):
        raise Error(f"scheduled must be True, False or {PER_GROUP!r}, not {entry.scheduled!r}")
    rates = [(float(group["lr"]), _base_rate(group)) for group in groups]
    if not entry.scheduled:
        if _has_scheduler(entry.optimizer) or any(now != base for now, base in rates):
            raise Error(
                "a scheduler sets the optimizer's learning rate, which export would freeze at"
                f" {rates[0][0]:g}: export with scheduled=True, and give each call its lr_scale"
            )
        return
    if not any(base for _, base in rates) or any(now and not base for now, base in rates):
        raise Error(
            "lr_scale would multiply a learning rate of 0: set the parameter group's initial_lr to"
            " the rate that a scale of 1 stands for"
        )
    scales = [now / base for now, base in rates if base]
    if entry.scheduled != PER_GROUP and not math.isclose(min(scales), max(scales), rel_tol=1e-6):
        raise Error(
            f"the scheduler scales one parameter group by {min(scales):g} and another by"
            f" {max(scales):g}: export with scheduled={PER_GROUP!r}"
        )


def settings(draft: Draft, entry: Entry) -> list[Settings]:
    """Returns each parameter group's settings, and adds a schedule's inputs to the function."""
    b, groups = draft.b, entry.optimizer.param_groups
    dtype = "f64" if any(p.dtype == torch.float64 for g in groups for p in g["params"]) else "f32"

    def scheduled(name: str, index: int) -> Value:
        per_group = entry.scheduled == PER_GROUP
        x = draft.inputs.get(name) or b.argument(Type(dtype, (len(groups),) if per_group else ()))
        draft.inputs[name] = x
        return b.reshape(b.slice(x, 0, index, 1), ()) if per_group else x

    # OneCycleLR and CyclicLR leave these bounds in the groups whose first beta they change.
    cycles = [
        (g["base_momentum"], g["max_momentum"]) if "max_momentum" in g else () for g in groups
    ]
    added = ["lr_scale", "beta1"] if any(cycles) else ["lr_scale"]
    if entry.scheduled and (taken := draft.inputs.keys() & added):
        raise Error(f"scheduled adds an input {min(taken)}, but the model has one of that name")
    if entry.scheduled != PER_GROUP and len(set(cycles) - {()}) > 1:
        raise Error(f"the parameter groups cycle different betas: use scheduled={PER_GROUP!r}")
    found = []
    for index, group in enumerate(groups):
        scale = scheduled("lr_scale", index) if entry.scheduled else b.scalar(1, dtype)
        cycled = entry.scheduled and cycles[index]
        beta1 = scheduled("beta1", index) if cycled else float(group["betas"][0])
        found.append(Settings(group, scale * _base_rate(group), beta1))
    return found


def update(
    draft: Draft,
    stored: Stored,
    gradient: Value,
    settings: Settings,
    state: Mapping[str, torch.Tensor],
    counter: Stored,
) -> None:
    """Writes one parameter, its moments, and the counter of its steps."""
    b, group = draft.b, settings.group
    draft.write(counter, steps := draft.read(counter) + 1)
    wide = wide_float(stored.type.dtype)
    step, rate = b.cast(steps, wide), b.cast(settings.rate, wide)
    beta1 = b.cast(settings.beta1, wide) if isinstance(settings.beta1, Value) else settings.beta1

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
