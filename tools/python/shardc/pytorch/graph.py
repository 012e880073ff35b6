"""Queries on an exported graph, and the rewrite that makes it translatable."""

import contextlib
import operator
import os
import re
import traceback
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Interpreter, Node

from ..errors import Error
from ..spmd.graph import Location
from .ops import TRANSLATIONS

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
FRAME = re.compile(r'File "(.*)", line (\d+)')
TRACER_FOLDERS = tuple(os.path.dirname(file) + os.sep for file in (torch.__file__, __file__))
# The ops that stand for `with` blocks, and how many options precede the body.
BLOCK_OPTIONS = {"wrap_with_set_grad_enabled": 1, "wrap_with_autocast": 4}
CONTROL_FLOW = ("cond", "while_loop")


def _short_name(target: Any) -> str:
    name = str(target) if isinstance(target, torch._ops.OpOverload) else target.__name__
    return name.removeprefix("aten.").removesuffix(".default")


def op_name(node: Node) -> str:
    return _short_name(node.target)


def location(node: Node) -> Location | None:
    """The innermost line outside PyTorch and this package."""
    frames = FRAME.findall(node.meta.get("stack_trace") or "")
    frames = [
        frame for frame in frames if not frame[0].startswith((*TRACER_FOLDERS, "<"))
    ] or frames
    scopes = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    return Location(frames[-1][0], int(frames[-1][1]), "".join(scopes[-1:])) if frames else None


def user_line(frames: traceback.StackSummary | None = None) -> str:
    """The user's innermost `file:line` among `frames` or on the stack, or "" without one."""
    for frame in reversed(frames or traceback.extract_stack()):
        if not frame.filename.startswith((*TRACER_FOLDERS, contextlib.__file__, "<")):
            return f"{frame.filename}:{frame.lineno}"
    return ""


def memory(value: Any) -> int | None:
    """A key that a tensor shares with its views. It is None for other values."""
    return value.untyped_storage()._cdata if isinstance(value, torch.Tensor) else None


def is_size(node: Node) -> bool:
    return isinstance(node.meta.get("val"), (int, float, *SYMBOLIC))


def is_check(node: Node) -> bool:
    """Whether the node asserts sizes or types, which `guards` and the IR check instead."""
    return op_name(node).startswith(("_assert_tensor_metadata", "_assert_scalar", "sym_constrain"))


def with_block(node: Node) -> tuple[GraphModule, tuple[Any, ...]] | None:
    """The body and operands, if the node is a `with` block."""
    if node.op != "call_function" or op_name(node) not in BLOCK_OPTIONS:
        return None
    body, *operands = node.args[BLOCK_OPTIONS[op_name(node)] :]
    return node.graph.owning_module.get_submodule(body.target), tuple(operands)


def control_bodies(node: Node) -> list[GraphModule]:
    """The branches of a `torch.cond`, or the condition and body of a `torch.while_loop`."""
    if node.op != "call_function" or op_name(node) not in CONTROL_FLOW:
        return []
    names = (x.target for x in node.args if isinstance(x, Node) and x.op == "get_attr")
    return list(map(node.graph.owning_module.get_submodule, names))


def _calls(module: GraphModule) -> Iterator[Node]:
    for node in module.graph.nodes:
        if node.op == "call_function" and not is_size(node) and not is_check(node):
            yield node
            if block := with_block(node):
                yield from _calls(block[0])
            for body in control_bodies(node):
                yield from _calls(body)


def mutates(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def functional_name(node: Node) -> str:
    """`add.Tensor` for `add_.Tensor`."""
    name = op_name(node)
    return re.sub(r"(?<!_)_(?=\.|$)", "", name) if mutates(node) else name


def overwritten_input(program: ExportedProgram, node: Node) -> Node | None:
    """The graph's input that `node` updates in place, if nothing else reads the old value."""
    target = node.args[0] if mutates(node) and node.graph is program.graph else None
    if not isinstance(target, Node) or target.op != "placeholder":
        return None
    if torch.Tag.inplace_view in node.target.tags:
        return None
    readers = [user for user in target.users if user.op == "output" or not is_check(user)]
    return target if readers == [node] else None


def _is_direct(program: ExportedProgram, node: Node) -> bool:
    if node.target is operator.getitem or with_block(node) or control_bodies(node):
        return True
    if op_name(node) == "batch_norm" and node.args[5]:  # In training it hides that it mutates.
        return False
    if mutates(node):
        return bool(overwritten_input(program, node)) and functional_name(node) in TRANSLATIONS
    return isinstance(node.target, torch._ops.OpOverload) and not _must_be_opened(node.target)


def _must_be_opened(op: torch._ops.OpOverload) -> bool:
    """Whether the op is a composite that has to be decomposed: autograd sees only its parts."""
    return op._can_decompose() and _short_name(op) not in TRANSLATIONS


@contextmanager
def _kept_whole() -> Iterator[None]:
    """Suspends the Python kernels by which PyTorch decomposes some ops, whatever the table says."""
    key = torch.DispatchKey.Autograd
    ops = [op for op in torch._decomp.decomposition_table if key in getattr(op, "py_kernels", ())]
    ops = [op for op in ops if _short_name(op) in TRANSLATIONS and not op._can_decompose()]
    kernels = {op: op.py_kernels.pop(key) for op in ops}
    for op in ops:
        op._dispatch_cache.clear()
    try:
        yield
    finally:
        for op, kernel in kernels.items():
            op.py_impl(key)(kernel)


@contextmanager
def _blocks_interpreted(module: GraphModule) -> Iterator[None]:
    """Runs the bodies of `with` blocks node by node.

    Only then do the ops that are traced from them keep their source lines and checkpoint marks.
    """
    with ExitStack() as stack:
        for body, _ in filter(None, map(with_block, _calls(module))):
            stack.enter_context(mock.patch.object(body, "forward", Interpreter(body).run))
        yield


def translatable(program: ExportedProgram) -> ExportedProgram:
    """Removes mutation and opens composite ops. That traces again, so only where it must."""
    if all(_is_direct(program, node) for node in _calls(program.graph_module)):
        return program
    table = torch.export.default_decompositions()
    for op in list(table.keys()):
        if not _must_be_opened(op):
            del table[op]
    with warnings.catch_warnings(), _kept_whole(), _blocks_interpreted(program.graph_module):
        warnings.filterwarnings("ignore", ".*LeafSpec")  # PyTorch's complaint about its own code
        try:
            return program.run_decompositions(table)
        except Exception as error:
            raise Error(f"PyTorch cannot decompose the traced graph: {error}") from error
