"""Keeps an op that has no translation, as an `spmd.custom` whose `pytorch` describes the call.

That description is JSON, and `engine.custom` makes the call from it. A tensor of a type that shardc
lacks travels in a carrier: a complex one as pairs of reals, and an E8M0 scale as its bits.
"""

import json
import re
from typing import Any

import torch
from torch._higher_order_ops.effects import has_effects
from torch._ops import OpOverload
from torch.fx import Node
from torch.utils import _pytree

from .. import rules
from ..spmd.builder import Builder
from ..spmd.graph import Value
from ..spmd.types import Type
from . import autograd, graph
from .formulas import operands
from .ops.custom_rules import known_rule
from .sizes import DTYPES, Sizes, Unsupported, dtype_name, expression

aten = torch.ops.aten

# Ops that read a tensor's strides, or write to one although their schema does not say so.
IMPURE = re.compile(
    r"aten::.*(as_strided|_reshape_alias|batch_norm|instance_norm|embedding_renorm)"
)
NAMED_CONSTANTS = (torch.dtype, torch.layout, torch.memory_format)


def is_carried(x: Any) -> bool:
    if not isinstance(x, torch.Tensor):
        return False
    return x.is_complex() or (
        x.is_floating_point() and x.dtype.itemsize == 1 and x.dtype not in DTYPES
    )


def _type(sizes: Sizes, x: torch.Tensor) -> Type:
    shape = tuple(map(sizes.size, x.shape))
    if x.is_complex():
        return Type(dtype_name(x.dtype.to_real()), (*shape, 2))
    return Type("ui8" if is_carried(x) else dtype_name(x.dtype), shape)


def _is_functionalized(node: Node) -> bool:
    """Whether it calls a custom op on copies of the tensors that it changes, and returns those."""
    return node.op == "call_function" and graph.op_name(node).startswith("auto_functionalized")


def _op(node: Node) -> Any:
    return node.args[0] if _is_functionalized(node) else node.target


def has_effect(node: Node) -> bool:
    """Whether it calls an op from outside ATen that was declared to have a side effect."""
    op = _op(node)
    if not isinstance(op, OpOverload) or op.namespace in ("aten", "profiler"):
        return False
    return bool(has_effects(op)) or op in torch.fx.node._side_effectful_functions


def can_call(node: Node, is_hosted: bool) -> bool:
    """A native library calls only C functions, which the user can write for their own ops."""
    op = _op(node)
    if not isinstance(op, OpOverload) or IMPURE.match(op._schema.name) or graph.mutates(node):
        return False
    return is_hosted or not _needs_pytorch(node)


def _needs_pytorch(node: Node) -> bool:
    examples = _pytree.tree_leaves([x.meta["val"] for x in [*operands(node), node]])
    is_own = _op(node).namespace in ("aten", "prims")
    return is_own or _is_functionalized(node) or any(map(is_carried, examples))


def translate(b: Builder, sizes: Sizes, node: Node, xs: list[Any]) -> list[Value | None]:
    """`xs` are the values of the node's `operands`. A result that is left out is None."""
    op, examples = _op(node), _pytree.tree_leaves(node.meta.get("val"))
    if op in (aten.view_as_real.default, aten.view_as_complex.default):
        return xs
    if op is autograd.stop_gradient._opoverload:
        return [b.op("stop_gradient", xs, xs[0].type)]
    inputs = [x.meta["val"] for x in operands(node) if isinstance(x.meta["val"], torch.Tensor)]
    outputs = [y for y in examples if y is not None]
    _check(node, inputs, outputs)
    kwargs = dict(node.kwargs) | ({"check_errors": True} if _is_checked_later(node) else {})
    call = {
        "op": _encoded(node.target),
        "args": _encoded(node.args),
        "kwargs": {key: _encoded(x) for key, x in kwargs.items()},
        "results": [y if y is None else _encoded(y.dtype) for y in examples],
    }
    found = b.results(
        "custom",
        [x for x in xs if isinstance(x, Value)],
        [_type(sizes, y) for y in outputs],
        target=str(op).removesuffix(".default"),
        rule=_rule(node, inputs, outputs),
        options=None if _needs_pytorch(node) else _options(node) or None,
        pytorch=json.dumps(call),
        needs_framework=_needs_pytorch(node),
        differentiable=not _is_functionalized(node),
    )
    results = iter(found)
    return [y if y is None else next(results) for y in examples]


def _check(node: Node, inputs: list[torch.Tensor], outputs: list[Any]) -> None:
    if not outputs or not all(isinstance(y, torch.Tensor) for y in outputs):
        raise Unsupported("a result that is not a tensor")
    if torch.Tag.nondeterministic_seeded in _op(node).tags:
        raise Unsupported("it draws random numbers, on which the ranks would not agree")
    if any(x.layout != torch.strided for x in inputs + outputs):
        raise Unsupported("a sparse tensor")
    # The call names what it changes by strides, and the engine passes contiguous tensors.
    bases = node.kwargs.get("_all_bases", ()) if _is_functionalized(node) else ()
    if not all(x.meta["val"].is_contiguous() and not x.meta["val"].storage_offset() for x in bases):
        raise Unsupported("it changes a tensor that is not contiguous")


def _is_checked_later(node: Node) -> bool:
    """`cholesky` is traced as `cholesky_ex` and a check, which has no result and is dropped."""
    checks = (user for item in node.users for user in item.users if user.op == "call_function")
    names = [] if _is_functionalized(node) else [x.name for x in node.target._schema.arguments]
    return "check_errors" in names and any("check_errors" in graph.op_name(x) for x in checks)


def _encoded(x: Any) -> Any:
    """JSON for an argument. An object of one entry stands for what JSON lacks."""
    if isinstance(x, Node):
        x = expression(x.meta["val"])
    if isinstance(x, torch.Tensor):
        return {"tensor": _encoded(x.dtype)}
    if isinstance(x, list | tuple):
        return list(map(_encoded, x))
    if isinstance(x, NAMED_CONSTANTS):
        return {"torch": str(x).removeprefix("torch.")}
    if isinstance(x, torch.device):
        return {"device": None}
    if isinstance(x, OpOverload):
        return {"op": str(x)}
    if isinstance(x, torch._ops.HigherOrderOperator):
        return {"op": f"higher_order.{x.name()}"}
    if isinstance(x, complex):
        return {"complex": [x.real, x.imag]}
    if x is None or isinstance(x, bool | int | float | str):
        return x
    if hasattr(x, "free_symbols"):
        raise Unsupported("an argument that varies from call to call")
    raise Unsupported(f"an argument of type {type(x).__name__}")


def _options(node: Node) -> dict[str, Any]:
    """For a C function: the arguments that are no tensors, with their defaults."""
    options = {}
    for index, argument in enumerate(node.target._schema.arguments):
        x = node.kwargs.get(argument.name, argument.default_value)
        x = _encoded(node.args[index] if index < len(node.args) else x)
        if x is not None and '"tensor"' not in json.dumps(x):
            x = x.get("torch", "") if isinstance(x, dict) else x
            options[argument.name] = int(x) if isinstance(x, bool) else x
            if isinstance(x, list):
                options[argument.name] = json.dumps(x)
    return options


def _rule(node: Node, inputs: list[torch.Tensor], outputs: list[torch.Tensor]) -> str | None:
    """The rule for the carriers, which have one more dimension where a tensor is complex."""
    registered = rules.of_pytorch_op(_op(node))
    if _is_functionalized(node):
        if registered:
            raise Unsupported("an op that changes its operands can have no sharding rule")
        return None
    rule = registered or known_rule(node, inputs, outputs)
    if rule is None:
        return None
    for y in filter(is_carried, outputs):  # Combining carriers is right only for a sum of pairs.
        others = "" if y.is_complex() else r"|sum\b|linear\(.*?\)"
        rule = re.sub(rf" ((product|max|min)\b{others})", "", rule)
    if not any(x.is_complex() for x in inputs + outputs):
        return rule
    tensors = iter(inputs + outputs)

    def carried(term: re.Match[str]) -> str:
        x = next(tensors, None)
        return term[0] + "_" * (x is not None and x.is_complex())

    return re.sub(r"(?:^|(?<=[,>])) *(?!sum\b)[\w().]*", carried, rule)
