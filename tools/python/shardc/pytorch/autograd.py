"""Records where autograd passes gradients in a training step, which a trace does not show."""

import operator
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from inspect import unwrap
from typing import Any
from unittest import mock

import torch
from torch.autograd.graph import save_on_cpu, saved_tensors_hooks
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node, map_arg
from torch.utils import _pytree

from ..errors import Error
from . import graph

# Where PyTorch keeps the backward hooks of a module or a tensor.
HOOK_TABLES = ("_backward_hooks", "_backward_pre_hooks", "_post_accumulate_grad_hooks")
# How PyTorch names the autograd functions of custom ops, whose backward code does run, and those of
# control flow, which the compiler differentiates.
KNOWN_FUNCTIONS = ("GeneratedBackwardFor_", "CondAutogradOp", "WhileLoopAutogradOp")
DROPOUTS = {
    getattr(torch.ops.aten, f"{kind}dropout").default
    for kind in ("", "alpha_", "feature_", "feature_alpha_")
}


@torch.library.custom_op("shardc::stop_gradient", mutates_args=())
def stop_gradient(x: torch.Tensor) -> torch.Tensor:
    """A marker that survives PyTorch's decompositions, which drop `detach` and `no_grad`."""
    return x.clone()


stop_gradient.register_fake(torch.empty_like)


def refuse_backward_hooks(parts: Iterable[tuple[str, Any]]) -> None:
    """`parts` are named modules and parameters."""
    for name, part in parts:
        if any(getattr(part, table, None) for table in HOOK_TABLES):
            raise _would_not_run(f"the backward hook of {name or 'the module'}")


def _would_not_run(code: str) -> Error:
    return Error(f"the training step would not run {code}")


@contextmanager
def recording(module: torch.nn.Module) -> Iterator[None]:
    """Turns autograd on, and refuses a call that leaves backward code, which no trace would see."""
    unseen: list[str] = []

    def inspect(_module: Any, _args: Any, outputs: Any) -> None:
        unseen.extend(_backward_code(outputs))

    def enter(hooks: saved_tensors_hooks) -> None:
        if not isinstance(hooks, save_on_cpu):  # Others may change what the backward pass reads.
            unseen.append("the hooks of saved tensors")
        enter_hooks(hooks)

    enter_hooks = saved_tensors_hooks.__enter__
    with (
        mock.patch.object(saved_tensors_hooks, "__enter__", enter),
        torch.inference_mode(False),
        torch.enable_grad(),
        module.register_forward_hook(inspect),
        mock.patch.object(torch.Tensor, "register_hook", autospec=True) as register_hook,
    ):
        yield
    unseen += ["a tensor's hook"] if register_hook.called else []
    if unseen:
        raise _would_not_run(unseen[0])


def has_saved_tensor_hooks() -> bool:
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None


def _backward_functions(outputs: Any) -> Iterator[Any]:
    stack = [x.grad_fn for x in _pytree.tree_leaves(outputs) if isinstance(x, torch.Tensor)]
    seen = {None}
    while stack:
        if (function := stack.pop()) not in seen:
            seen.add(function)
            stack += (earlier for earlier, _ in function.next_functions)
            yield function


def reached_by_gradient(loss: torch.Tensor, tensors: Mapping[Node, torch.Tensor]) -> list[Node]:
    """The nodes of the tensors that `loss.backward()` would give a gradient, if only of zeros."""
    leaves = {id(f.variable) for f in _backward_functions(loss) if hasattr(f, "variable")}
    return [node for node, x in tensors.items() if id(x) in leaves or x is loss]


def _backward_code(outputs: Any) -> Iterator[str]:
    for function in _backward_functions(outputs):
        if isinstance(function, torch.autograd.function.BackwardCFunction):
            if not (name := function._forward_cls.__name__).startswith(KNOWN_FUNCTIONS):
                code = unwrap(function._forward_cls.backward).__code__
                place = f"{code.co_filename}:{code.co_firstlineno}"
                yield f"the torch.autograd.Function {name}, whose backward is at {place}"
        elif _has_hooks(function):
            yield f"the hook of {function.name()}"


def refuse_stale_reads(outputs: Any) -> None:
    """After a write through `.data`, PyTorch's backward pass would read the new values."""
    for function in _backward_functions(outputs):
        for name in (name for name in dir(function) if name.startswith("_saved_")):
            try:
                getattr(function, name)  # This checks that the tensor is as it was saved.
            except RuntimeError:
                raise Error(
                    f"the model changes a tensor that {function.name()} reads in the backward"
                    " pass: compute with a clone, or change it before it is used"
                ) from None


def _has_hooks(function: Any) -> bool:
    """PyTorch exposes its table of hooks only through the handle of a new hook."""
    with function.register_prehook(print) as before, function.register_hook(print) as after:
        return len(before.hooks_dict_ref()) > 1 or len(after.hooks_dict_ref()) > 1


def mark_stops(program: ExportedProgram) -> None:
    """Puts `stop_gradient` on each read through which autograd would pass no gradient.

    The marker copies its operand. Putting it at the read, and not at the `detach`, keeps views
    and in-place writes working as they did.
    """
    _bypass_identities(program, program.graph_module)
    tracked: set[int] = set()  # the memory of tensors that have a gradient
    detached: set[Node] = set()  # views of that memory which have none
    for node, enabled in list(_nodes(program.graph_module, True)):
        memory = _float_memory(node)
        records = enabled and _requires_grad(node)
        if memory & tracked:
            if graph.mutates(node) and (not records or node.args[0] in detached):
                raise Error(
                    f"{graph.location(node)}: {graph.op_name(node)} changes a tensor that has a"
                    " gradient, unseen by autograd: change a clone"
                )
            if not records:
                detached.add(node)
                continue
        for x in node.all_input_nodes if memory and node.target is not operator.getitem else ():
            if x in detached or (not records and _float_memory(x) & tracked):
                _stop(x, node)
        if records:
            tracked |= memory
    for part in program.graph_module.modules():
        part.recompile()


def _bypass_identities(program: ExportedProgram, module: GraphModule) -> None:
    """Even under `no_grad`, `x.float()` may be `x` itself, which keeps its gradient.

    The trace takes all later reads of `x` from that call, and so from the result of its block.
    """
    signed = program.graph.output_node()  # The signature lists its operands by name.
    for node in module.graph.nodes:
        same = {node: node.args[0]} if _returns_its_operand(node) else {}
        if block := graph.with_block(node):
            body, operands = block
            _bypass_identities(program, body)
            outside = dict(zip(body.graph.find_nodes(op="placeholder"), operands, strict=True))
            returned = body.graph.output_node().args[0]
            same = {x: outside[y] for x in node.users if (y := returned[x.args[1]]) in outside}
        for alias, source in same.items():
            alias.replace_all_uses_with(source, lambda user: user is not signed)


def _returns_its_operand(node: Node) -> bool:
    if not isinstance(node.target, torch._ops.OpOverload) or graph.mutates(node):
        return False
    if node.target in DROPOUTS:  # The trace shows a copy even where PyTorch makes none.
        _, probability, is_training = node.args
        return probability == 0 or not is_training
    inputs = node.all_input_nodes
    if not isinstance(node.meta.get("val"), torch.Tensor):
        return False
    if not inputs or not _float_memory(node) & _float_memory(inputs[0]):
        return False
    args, kwargs = map_arg((node.args, node.kwargs), lambda x: x.meta["val"])
    return node.target(*args, **kwargs) is args[0]


def _nodes(module: GraphModule, enabled: bool) -> Iterator[tuple[Node, bool]]:
    """Each value, with `with` blocks opened, and whether autograd is on where it is made."""
    for node in module.graph.nodes:
        if block := graph.with_block(node):
            yield from _nodes(block[0], _enabled_within(node, enabled))
        elif node.target is operator.getitem:
            yield node, _enabled_within(node.args[0], enabled)
        elif node.op != "output":
            for body in graph.control_bodies(node):
                yield from _nodes(body, enabled)
            yield node, enabled


def _enabled_within(node: Node, outside: bool) -> bool:
    return node.args[0] if graph.op_name(node) == "wrap_with_set_grad_enabled" else outside


def _float_memory(node: Node) -> set[int]:
    values = _pytree.tree_leaves(node.meta.get("val"))
    floats = (x for x in values if torch.is_tensor(x) and x.dtype.to_real().is_floating_point)
    return {x.untyped_storage()._cdata for x in floats}


def _requires_grad(node: Node) -> bool:
    if isinstance(node.meta.get("val"), tuple | list):
        return any(map(_requires_grad, node.users))
    if "tensor_meta" not in node.meta:  # A constant, or no tensor.
        return node.op == "call_function"
    return node.meta["tensor_meta"].requires_grad


def _stop(x: Node, reader: Node) -> None:
    with reader.graph.inserting_before(reader):
        marker = reader.graph.call_function(torch.ops.shardc.stop_gradient.default, (x,))
    marker.meta = reader.meta | {key: x.meta[key] for key in ("val", "tensor_meta")}
    reader.replace_input_with(x, marker)
