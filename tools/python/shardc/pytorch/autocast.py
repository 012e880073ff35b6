"""Honours autocast, around export or within the model, by writing its casts into the graph."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
from torch.fx import GraphModule, Node, map_arg
from torch.utils import _pytree

from . import graph

DISPATCH_KEYS = {"cpu": "AutocastCPU", "cuda": "AutocastCUDA"}

Casts = Mapping[str, torch.dtype]  # the type of each device for which autocast is on


def enabled() -> Casts:
    return {d: torch.get_autocast_dtype(d) for d in DISPATCH_KEYS if torch.is_autocast_enabled(d)}


@contextmanager
def suspended() -> Iterator[Casts]:
    """Turns the caller's autocast off, which is meant for the model and not for export."""
    casts = enabled()
    with switched(casts, False):
        yield casts


@contextmanager
def switched(casts: Casts, enabled: bool) -> Iterator[None]:
    """`torch.export` records only the autocast blocks that are entered within the traced call."""
    with ExitStack() as stack:
        for device, dtype in casts.items():
            # The cache of cast weights would keep traced tensors until the caller's block ends.
            stack.enter_context(torch.autocast(device, dtype, enabled, cache_enabled=False))
        yield


def insert_casts(module: GraphModule, devices: frozenset[str] = frozenset()) -> None:
    """Casts the operands that autocast would, and turns its blocks off. It is on for `devices`.

    The trace has each op's operands before autocast, and its result after. Each of autocast's
    policies amounts to casting the floating-point operands to the type of that result.
    """
    for node in list(module.graph.nodes):
        if block := graph.with_block(node):
            within = devices
            if graph.op_name(node) == "wrap_with_autocast":
                device, _, enabled, *_ = node.args
                within = devices | {device} if enabled else devices - {device}
                node.update_arg(2, False)
            insert_casts(block[0], within)
        elif bodies := graph.control_bodies(node):
            for body in bodies:
                insert_casts(body, devices)
        elif devices and isinstance(node.target, torch._ops.OpOverload) and not graph.mutates(node):
            _cast_operands(node, devices)
    module.recompile()


def _first_float(value: Any) -> Any:
    tensors = (x for x in _pytree.tree_leaves(value) if isinstance(x, torch.Tensor))
    return next((x for x in tensors if x.is_floating_point()), None)


def _cast_operands(node: Node, devices: frozenset[str]) -> None:
    result = _first_float(node.meta.get("val"))
    if result is None or result.device.type not in devices:
        return
    floats = {x: _first_float(x.meta.get("val")) for x in node.all_input_nodes}
    others = {x: y for x, y in floats.items() if y is not None and y.dtype != result.dtype}
    if others and _is_autocast(node, result):
        for x, example in others.items():
            with node.graph.inserting_before(node):
                cast = node.graph.call_function(torch.ops.aten.to.dtype, (x, result.dtype))
            cast.meta = node.meta | {"val": example.to(result.dtype)}
            node.replace_input_with(x, cast)


def _is_autocast(node: Node, result: torch.Tensor) -> bool:
    """Whether autocast has a policy for the op, or for one that it is made of, as `einsum` is."""
    if node.target.has_kernel_for_dispatch_key(
        getattr(torch._C.DispatchKey, DISPATCH_KEYS[result.device.type])
    ):
        return True
    args, kwargs = map_arg((node.args, node.kwargs), lambda x: x.meta["val"])
    with mock.patch.object(logging.getLogger("torch._subclasses.fake_tensor"), "disabled", True):
        try:
            return _first_float(node.target(*args, **kwargs)).dtype != result.dtype
        except RuntimeError:  # Only autocast made the operands' types agree.
            return True
