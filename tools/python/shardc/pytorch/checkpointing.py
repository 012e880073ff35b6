"""Marks the ops that `torch.utils.checkpoint` encloses, which become an `spmd.checkpoint`."""

import itertools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
import torch.utils.checkpoint
from torch.fx import Node
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.utils import _pytree

from ..errors import Error
from . import graph
from .attributes import version
from .effects import fits

# A key of `node.meta["custom"]`, which PyTorch's decompositions hand on.
MARK = "shardc.checkpoints"


@torch.library.custom_op("shardc::barrier", mutates_args=())
def barrier(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """An identity that autograd sees as one op: all operands get a gradient, if any does."""
    return [x.clone() for x in tensors]


barrier.register_fake(lambda tensors: [torch.empty_like(x) for x in tensors])
barrier.register_autograd(lambda _context, gradients: gradients)


def around(node: Node) -> tuple[int, ...]:
    """The numbers of the checkpoints that hold a node, outermost first."""
    return node.meta.get("custom", {}).get(MARK, ())


@contextmanager
def marking(module: torch.nn.Module) -> Iterator[None]:
    """Takes the place of both of PyTorch's implementations while a training step is traced."""
    numbers = itertools.count()

    @contextmanager
    def region(_frame: Any = None) -> Iterator[None]:
        traced, number, buffers = get_proxy_mode().tracer.graph, next(numbers), _versions(module)
        last = next(iter(reversed(traced.nodes)))
        yield
        for node in itertools.takewhile(lambda node: node is not last, reversed(traced.nodes)):
            node.meta["custom"] = node.meta.get("custom", {}) | {MARK: (number, *around(node))}
        for name in _changed_state(module, buffers):
            raise Error(
                f"{graph.user_line()}: a checkpointed function changes {name}, which PyTorch"
                " would do again in the backward pass: change it outside the checkpoint"
            )

    def reentrant(function: Any, _preserve_rng_state: bool, *args: Any) -> Any:
        if not torch.is_grad_enabled() or not any(map(_has_gradient, args)):
            with torch.no_grad():  # Then even the parameters within get no gradient.
                return function(*args)
        with region():
            outputs = function(*args)
        return _as_from_one_function(outputs)

    with (
        mock.patch.object(torch.utils.checkpoint, "_checkpoint_hook", region),
        mock.patch.object(torch.utils.checkpoint.CheckpointFunction, "apply", reentrant),
    ):
        yield


def _versions(module: torch.nn.Module) -> dict[str, tuple[torch.Tensor, int]]:
    return {name: (x, version(x)) for name, x in module.named_buffers()}


def _changed_state(
    module: torch.nn.Module, before: Mapping[str, tuple[torch.Tensor, int]]
) -> Iterator[str]:
    """A buffer that is new, or has a new shape or type, is a cache, which `later_calls` checks."""
    for name, new in module.named_buffers():
        old, count = before.get(name, (None, 0))
        if version(new) != count if new is old else fits(old, new):
            yield name


def _has_gradient(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and x.requires_grad


def _as_from_one_function(outputs: Any) -> Any:
    """Autograd tracks the tensors that a Function returns alone or in a tuple, and no others."""
    parts = list(outputs) if isinstance(outputs, tuple) else [outputs]
    tracked = [index for index, x in enumerate(parts) if _has_gradient(x)]
    if len(tracked) > 1:
        for index, x in zip(tracked, barrier([parts[index] for index in tracked]), strict=True):
            parts[index] = x
    for index in set(range(len(parts))) - set(tracked):
        if any(map(_has_gradient, _pytree.tree_leaves(parts[index]))):
            parts[index] = _pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, parts[index])
    return tuple(parts) if isinstance(outputs, tuple) else parts[0]
