"""Changes a module in place: its parameters become DTensors, and its `forward` runs a plan."""

import atexit
import copy
import inspect
import time
import types
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch._C._dynamo.eval_frame import get_eval_frame_callback
from torch.distributed.fsdp import FSDPModule
from torch.distributed.tensor import DTensor

from ...errors import Error
from ...explanation import Explanation
from ...huggingface import conventions
from .. import attributes
from ..stand_ins import PARALLEL_STATE
from ..tracing import refuse_lazy
from . import agreement, placing, step
from .call import ModuleCall
from .isolation import refuse_global_hooks, refuse_hooked_norms
from .plans import Plans
from .replaced import Originals
from .settings import Settings
from .traced import TracedCall

# The module's own hooks run around the planned call, as Python, so they are not traced.
OWN_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
UNTRACED = {*OWN_HOOKS, PARALLEL_STATE, "forward", "explain", "to_empty", "_compiled_call_impl"}
# The least recently used trace is dropped beyond this number.
MOST_TRACES = 64
TRACES_BEFORE_WARNING = 16

# A thread of gloo needs the GIL to free the tensors of its last collective, and aborts the process
# if Python is shutting down by then. This pause hands it the GIL first.
atexit.register(time.sleep, 0.1)


@dataclass(eq=False)
class CachedTrace:
    key: Any
    snapshot: attributes.Snapshot
    plans: Plans

    def changes(self, module: torch.nn.Module) -> list[str]:
        """What differs from when it was traced. The key describes parameters and buffers."""
        changes = self.snapshot.changes()
        return self.snapshot.advanced() + [
            change.slot.path
            for change in changes
            if not change.slot.is_stored
            and not (change.slot.container is vars(module) and change.slot.key in UNTRACED)
        ]


class ParallelState:
    """What a parallelized module holds: its settings, its first `forward`, and its traces."""

    def __init__(
        self, settings: Settings, forward: Callable[..., Any], originals: Originals
    ) -> None:
        self.settings, self.forward, self.originals = settings, forward, originals
        self.signature = inspect.signature(forward)
        self._traces: list[CachedTrace] = []  # the most recently used first
        self._count = 0
        self.ranks_agree = False

    def __deepcopy__(self, memo: Any) -> "ParallelState":
        return ParallelState(self.settings, copy.deepcopy(self.forward, memo), self.originals)

    def call(
        self, module: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> ModuleCall:
        refuse_global_hooks()
        return ModuleCall(module, self.signature, args, kwargs, self.settings.mesh)

    def plans(self, module: torch.nn.Module, call: ModuleCall) -> Plans:
        key, changes = call.key(), []
        for cached in self._traces:
            if cached.key == key:
                changes.append(cached.changes(module))
                if not changes[-1]:
                    self._traces.remove(cached)
                    self._traces.insert(0, cached)
                    return cached.plans
        self._count += 1
        if self._count == TRACES_BEFORE_WARNING:
            cause = (
                changes[0][0] if changes else "the shapes, or the arguments that are not tensors,"
            )
            warnings.warn(
                f"shardc has traced the model {self._count} times, since {cause} changed: pad"
                " inputs to a few shapes, and keep numbers that change in tensors",
                stacklevel=1,
            )
        for name, x in module.named_parameters():
            if not isinstance(x, DTensor) or x.device_mesh != self.settings.mesh:
                raise Error(
                    f"{name} is not a DTensor on the model's mesh:"
                    " add or replace parameters before parallelize"
                )
        with self.untouched(module):
            traced = TracedCall(
                module, call, self.settings, self.originals, places_parameters=False
            )
            plans = Plans(traced)
            self.remember(module, call, plans)
        return plans

    def remember(self, module: torch.nn.Module, call: ModuleCall, plans: Plans) -> None:
        self._traces.insert(0, CachedTrace(call.key(), attributes.Snapshot(module), plans))
        del self._traces[MOST_TRACES:]

    def last_plans(self) -> Plans | None:
        return self._traces[0].plans if self._traces else None

    @contextmanager
    def untouched(self, module: torch.nn.Module) -> Iterator[None]:
        """Gives the module its first `forward` back, and takes away what is not to be traced."""
        own = vars(module)
        hidden = {name: own.pop(name) for name in UNTRACED if name in own}
        own |= {name: OrderedDict() for name in OWN_HOOKS} | {"forward": self.forward}
        try:
            yield
        finally:
            del own["forward"]
            own |= hidden


@torch.compiler.disable
def parallelize_module(
    module: Any, args: Sequence[Any], kwargs: Mapping[str, Any], settings: Settings
) -> None:
    if not isinstance(module, torch.nn.Module):
        raise Error(f"cannot parallelize a {type(module).__name__}: it is not a torch.nn.Module")
    if isinstance(args, Mapping):
        raise Error("the example arguments must be a tuple: pass a dictionary as kwargs=")
    if not isinstance(args, tuple | list):
        raise Error(f"the example arguments must be a tuple, not a {type(args).__name__}")
    for name, part in module.named_modules():
        if PARALLEL_STATE in vars(part) or isinstance(part, FSDPModule):
            raise Error(f"{name or 'the model'} is already parallelized")
        if isinstance(part, torch._dynamo.OptimizedModule):
            raise Error(f"{name or 'the model'} is compiled: call torch.compile after parallelize")
    refuse_lazy(module)
    refuse_hooked_norms(module)
    state = ParallelState(settings, module.forward, Originals(module))
    with state.untouched(module):
        call = state.call(module, args, kwargs)
        traced = TracedCall(module, call, settings, state.originals, places_parameters=True)
        del call  # It holds the whole parameters, which are freed one by one.
        annotations = placing.annotations(module, traced)
        plans = Plans(traced)
        placing.distribute(module, plans, annotations)
        state.remember(module, state.call(module, args, kwargs), plans)
    # Methods, since `copy.deepcopy` binds those to the copy.
    vars(module)[PARALLEL_STATE] = state
    module.forward = types.MethodType(_forward_with(state.signature), module)
    if not hasattr(module, "explain"):
        module.explain = types.MethodType(explain, module)
    module.to_empty = types.MethodType(to_empty, module)


def _forward_with(signature: inspect.Signature) -> Callable[..., Any]:
    """Libraries read the signature of `forward` to decide what to pass."""

    @torch.compiler.disable(recursive=False)
    def forward(self: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        return _run(self, args, kwargs, get_eval_frame_callback())

    own = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    forward.__signature__ = signature.replace(parameters=[own, *signature.parameters.values()])
    return forward


@torch.compiler.disable
def _run(module: torch.nn.Module, args: Any, kwargs: Any, compiler: Any) -> Any:
    state = vars(module)[PARALLEL_STATE]
    call = state.call(module, args, kwargs)
    plans = state.plans(module, call)
    state.ranks_agree = state.ranks_agree or agreement.establish(plans, call)
    return step.run(plans, call, compiler)


def explain(module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Explanation:
    """The plan of a call with these arguments, or without any, that of the last call."""
    state = vars(module)[PARALLEL_STATE]
    plans = None if args or kwargs else state.last_plans()
    return (plans or state.plans(module, state.call(module, args, kwargs))).explanation()


def to_empty(module: torch.nn.Module, *, device: Any, recurse: bool = True) -> torch.nn.Module:
    """It also fills the buffers that transformers computes, since no checkpoint holds them."""
    vars(module)[PARALLEL_STATE].ranks_agree = False
    derived = conventions.derived_buffers(module)
    type(module).to_empty(module, device=device, recurse=recurse)
    for name, values in derived.items():
        module.get_buffer(name).copy_(values)
    return module
