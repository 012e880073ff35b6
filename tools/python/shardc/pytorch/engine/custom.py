"""Makes the graph of an `spmd.custom`: one call of a PyTorch op, or PyTorch's derivative of it.

Tracing the call at the local shapes checks the op's rule, and gives torch.compile plain ops.
"""

import functools
import json
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import compress
from typing import Any

import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses import FakeTensorMode
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils import _pytree

from ...errors import Error
from .ports import DTYPES

__all__ = ["call_custom"]


def call_custom(graph: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor]) -> Any:
    return graph(*inputs)


class Tracer:
    """The layers of a model repeat their ops, so each graph is traced once."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._graphs: dict[str, GraphModule] = {}

    def graph(self, description: Mapping[str, Any]) -> GraphModule:
        key = json.dumps({**description, "location": None})
        if key not in self._graphs:
            try:
                self._graphs[key] = self._trace(description)
            except Exception as error:
                shapes = ", ".join(str(shape) for _, shape in description["operands"])
                raise Error(
                    f"{description['location']}: cannot run {description['name']} on a rank's"
                    f" tensors of the shapes {shapes}: {error}"
                ) from error
        return self._graphs[key]

    def _trace(self, description: Mapping[str, Any]) -> GraphModule:
        function = functools.partial(self._call, json.loads(description["call"]))
        if description["wanted"]:
            function = functools.partial(
                _gradients, function, description["wanted"], description["cotangents"]
            )

        def checked(*xs: Tensor) -> list[Tensor]:
            ys = _with_own_memory(function(*xs), xs)
            types = description["results"]
            return [_as_planned(y, *type) for y, type in zip(ys, types, strict=True)]

        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.autocast(self._device.type, enabled=False),
            FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True),
            enable_python_dispatcher(),
        ):
            inputs = [
                torch.empty(shape, dtype=DTYPES[dtype], device=self._device)
                for dtype, shape in description["operands"]
            ]
            module = make_fx(checked)(*inputs)
        # This drops the op itself from a derivative that does not read its results.
        module.graph.eliminate_dead_code()
        # The trace had contiguous inputs, and so left out what would make them so.
        for node in module.graph.find_nodes(op="placeholder"):
            with module.graph.inserting_before(_first_call(module)):
                dense = module.graph.call_method("contiguous", (node,))
            node.replace_all_uses_with(dense, dense.__ne__)
        module.recompile()
        return module

    def _call(self, call: Mapping[str, Any], *carriers: Tensor) -> list[Tensor]:
        decode = functools.partial(self._decoded, iter(carriers))
        args, kwargs = decode(call["args"]), {k: decode(x) for k, x in call["kwargs"].items()}
        pairs = zip(
            _pytree.tree_leaves(decode(call["op"])(*args, **kwargs)), call["results"], strict=True
        )
        return [_packed(y) for y, dtype in pairs if dtype]

    def _decoded(self, carriers: Iterator[Tensor], x: Any) -> Any:
        if isinstance(x, list):
            return [self._decoded(carriers, item) for item in x]
        if not isinstance(x, dict):
            return x
        ((kind, value),) = x.items()
        if kind == "tensor":
            return _unpacked(next(carriers), self._decoded(carriers, value))
        if kind == "complex":
            return complex(*value)
        if kind == "device":
            return self._device
        return operator.attrgetter(value)(torch.ops if kind == "op" else torch)


def _first_call(module: GraphModule) -> torch.fx.Node:
    return next(node for node in module.graph.nodes if node.op != "placeholder")


def _unpacked(carrier: Tensor, dtype: torch.dtype) -> Tensor:
    if dtype.is_complex:  # A view would need an even offset in memory.
        return torch.complex(*carrier.unbind(-1))
    return carrier if carrier.dtype == dtype else carrier.view(dtype)


def _packed(x: Tensor) -> Tensor:
    return torch.view_as_real(x.resolve_conj()) if x.is_complex() else x


def _gradients(
    function: Callable[..., list[Tensor]],
    wanted: Sequence[bool],
    has_cotangent: Sequence[bool],
    *inputs: Tensor,
) -> list[Tensor]:
    xs = [x.detach().requires_grad_(flag) for x, flag in zip(inputs, wanted, strict=False)]
    pairs = zip(compress(function(*xs), has_cotangent), inputs[len(xs) :], strict=True)
    reached, varying = [(y, dy) for y, dy in pairs if y.requires_grad], list(compress(xs, wanted))
    if not reached:
        return [torch.zeros_like(x) for x in varying]
    ys, dys = zip(*reached, strict=True)
    return list(torch.autograd.grad(ys, varying, dys, materialize_grads=True))


def _with_own_memory(ys: Sequence[Tensor], xs: Sequence[Tensor]) -> list[Tensor]:
    """The caller may overwrite a result, so it is no view of an operand or of another result."""
    taken, owners = {x.untyped_storage()._cdata for x in xs}, []
    for y in ys:
        y = y.detach()
        if y.untyped_storage()._cdata in taken or not y.is_contiguous() or y.is_neg():
            y = y.clone(memory_format=torch.contiguous_format)
        taken.add(y.untyped_storage()._cdata)
        owners.append(y)
    return owners


def _as_planned(y: Tensor, dtype: str, shape: Sequence[int]) -> Tensor:
    held = DTYPES[dtype]
    if list(y.shape) != list(shape):
        raise ValueError(f"it returns the shape {list(y.shape)}, where its rule implies {shape}")
    if y.dtype != held and (held.is_floating_point or y.itemsize != held.itemsize):
        raise ValueError(f"it returns {y.dtype}, but was traced to return {held}")
    return y if y.dtype == held else y.view(held)
