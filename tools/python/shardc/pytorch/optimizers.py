"""What holds for any optimizer: its schedule, and the refusal of code that a step would not run."""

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
from ..spmd.graph import Value
from ..spmd.types import Type
from .draft import Draft

PER_GROUP = "per_group"

Group = Mapping[str, Any]


@dataclass
class Settings:
    """A parameter group, with the values that a schedule may change from call to call."""

    group: Group
    rate: Value
    momentum: Value | None  # or the first beta; None unless the schedule cycles it


def check(entry: Entry) -> None:
    """Refuses optimizers for which `step()` would do more than the compiled update."""
    if not entry.optimizers:
        raise Error("the list of optimizers is empty")
    for optimizer in entry.optimizers:
        if not isinstance(optimizer, torch.optim.Optimizer):
            raise Error(f"expected a torch.optim.Optimizer, not a {type(optimizer).__name__}")
        _check_step(optimizer)
    _check_schedule(entry)


def _check_step(optimizer: Any) -> None:
    hooks = (
        *_global_optimizer_pre_hooks.values(),
        # A wrapper of another optimizer may not have called Optimizer.__init__.
        *getattr(optimizer, "_optimizer_step_pre_hooks", {}).values(),
        *getattr(optimizer, "_optimizer_step_post_hooks", {}).values(),
        *_global_optimizer_post_hooks.values(),
    )
    for hook in hooks:
        if getattr(hook, "__module__", "").startswith("shardc."):
            continue  # It only checks what `parallelize` replaced.
        name = getattr(hook, "__qualname__", repr(hook))
        raise Error(f"the training step would not run the optimizer's hook {name}")
    if "step" in vars(optimizer) and not _scheduler_wraps_step(optimizer):
        raise Error("the training step would not run the function that replaces optimizer.step")
    for key in ("grad_scale", "found_inf"):
        if vars(optimizer).get(key) is not None:
            raise Error(f"the optimizer's option {key} is not supported")


def _scheduler_wraps_step(optimizer: Any) -> bool:
    """A scheduler wraps `step`, and marks the wrapper. Any further wrapper may copy that mark."""
    wrapped = getattr(optimizer.step, "__wrapped__", None)
    marked = hasattr(optimizer.step, "_wrapped_by_lr_sched")
    return marked and wrapped is inspect.getattr_static(type(optimizer), "step")


def _has_scheduler(optimizer: Any) -> bool:
    """ReduceLROnPlateau leaves no mark on its optimizer, so it is sought among all objects.

    A scheduler may also have the optimizer that this one wraps, with the same groups.
    """
    schedulers = (x for x in gc.get_objects() if LRScheduler in type(x).__mro__)
    groups = (getattr(vars(x).get("optimizer"), "param_groups", None) for x in schedulers)
    return _scheduler_wraps_step(optimizer) or any(x is optimizer.param_groups for x in groups)


def _rate(group: Group) -> float:
    """An optimizer that finds its own rate may have none."""
    return float(group.get("lr") or 0)


def _momentum_name(group: Group) -> str:
    return "beta1" if "betas" in group else "momentum"


def _base_rate(group: Group) -> float:
    """A scheduler overwrites `lr` as soon as it is made, and keeps the old one as `initial_lr`."""
    return float(group.get("initial_lr", _rate(group)))


def _check_schedule(entry: Entry) -> None:
    groups = entry.param_groups
    if entry.scheduled not in (False, True, PER_GROUP):
        raise Error(f"scheduled must be True, False or {PER_GROUP!r}, not {entry.scheduled!r}")
    rates = [(_rate(group), _base_rate(group)) for group in groups]
    if not entry.scheduled:
        if any(map(_has_scheduler, entry.optimizers)) or any(now != base for now, base in rates):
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
    b, groups = draft.b, entry.param_groups
    dtype = "f64" if any(p.dtype == torch.float64 for g in groups for p in g["params"]) else "f32"

    def scheduled(name: str, index: int) -> Value:
        per_group = entry.scheduled == PER_GROUP
        x = draft.inputs.get(name) or b.argument(Type(dtype, (len(groups),) if per_group else ()))
        draft.inputs[name] = x
        return b.reshape(b.slice(x, 0, index, 1), ()) if per_group else x

    # OneCycleLR and CyclicLR leave these bounds in the groups whose momentum they change.
    cycles = [
        (g["base_momentum"], g["max_momentum"]) if "max_momentum" in g else () for g in groups
    ]
    added = ["lr_scale", *(_momentum_name(g) for g in groups if "max_momentum" in g)]
    if entry.scheduled and (taken := draft.inputs.keys() & added):
        raise Error(f"scheduled adds an input {min(taken)}, but the model has one of that name")
    if entry.scheduled != PER_GROUP and len(set(cycles) - {()}) > 1:
        raise Error(f"the parameter groups cycle different betas: use scheduled={PER_GROUP!r}")
    found = []
    for index, group in enumerate(groups):
        scale = scheduled("lr_scale", index) if entry.scheduled else b.scalar(1, dtype)
        cycled = entry.scheduled and cycles[index]
        momentum = scheduled(_momentum_name(group), index) if cycled else None
        found.append(Settings(group, scale * _base_rate(group), momentum))
    return found
